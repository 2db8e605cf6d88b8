//! Stream cursors: how far each stream has sent each network's stored rows.

mod address_replays;
mod backlog;
mod control;
mod dead_letters;
mod live;
mod next_rows;
mod page_size;
mod view;

use std::{collections::HashSet, ops::Range, sync::Arc};

use async_trait::async_trait;
use prism_domain::{
    Address, BlockNumber, ChainId, Message, Name, Position,
    internal::{
        Backlog, Cursor, Debt, Delivery, Outbox, Page, Ready, ReplayId, StoreIdentity,
        StreamControl, StreamRegistry, StreamStart, StreamStatus, Subscription, Watchlists,
        refuse_pruned,
    },
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, SqlSafeStr, postgres::PgRow};

use self::{backlog::Pages, dead_letters::IS_ORPHANED, view::View};
use crate::{
    Database,
    sql::{ReadColumn, Result, Statement, int, port, query},
};

struct PgOutbox {
    database: Database,
    stream: Name,
    chain_id: ChainId,
}

fn cursor(row: &PgRow) -> Result<Cursor> {
    Ok(Cursor {
        epoch: row.read("epoch")?,
        next_block: row.read("next_block")?,
        first_block: row.read("first_block")?,
        next_final: row.read("next_final")?,
        store_from: row.read("store_from")?,
        replays: row.read("replays")?,
    })
}

impl PgOutbox {
    fn pages(&self) -> Pages<'_> {
        Pages { database: &self.database, chain_id: self.chain_id }
    }

    /// A statement whose first two parameters are the cursor's key.
    fn keyed(&self, sql: impl SqlSafeStr) -> Statement<'_> {
        query(sql).bind(self.stream.as_str()).bind(int(self.chain_id.0))
    }

    /// Only a stream that was out of the config can have been left behind by pruning.
    fn refuse_pruned(&self, ready: &Ready, block: BlockNumber) -> Result<()> {
        let (stream, kept) = (&self.stream, ready.pruned_before);
        let advice = format_args!(
            "to go on without them, run `prism replay --stream {stream} --from {kept}`"
        );
        Ok(refuse_pruned(block, kept, advice)?)
    }

    /// Creates the cursor, or notes another kind of delivery. Returns whether there is a cursor.
    async fn open(&self, subscription: &Subscription, position: &Position) -> Result<bool> {
        let (next_block, first_block) = match (subscription.start, position.head) {
            (StreamStart::Earliest, _) => (position.pruned_before, position.pruned_before),
            (StreamStart::At(block), _) => (block, block),
            (StreamStart::Latest, Some(head)) if subscription.delivery == Delivery::Finalized => {
                (head.max(position.next_block()), head.max(position.next_block()))
            }
            // A reorg may move a transaction from above this start to below it.
            (StreamStart::Latest, Some(head)) => {
                (
                    head.max(position.next_block()),
                    head.min(position.finalized.map_or(
                        head.saturating_sub(self.chain_id.usual_safe_distance()),
                        |block| block + 1,
                    )),
                )
            }
            (StreamStart::Latest, None) => return Ok(false),
        };
        let insert = self.keyed(
            "INSERT INTO stream_cursors (stream, chain_id, delivery, epoch, next_block, first_block, next_final, store_from, notifies_finality, last_gap)
             VALUES ($1, $2, $3, $4, $5, $6, $5, $5, $7, (SELECT coalesce(max(id), 0) FROM gaps WHERE chain_id = $2))
             ON CONFLICT (stream, chain_id) DO UPDATE SET delivery = $3, notifies_finality = $7",
        );
        let insert = insert.bind(subscription.delivery.as_str()).bind(int(position.epoch.0));
        let insert = insert.bind(int(next_block)).bind(int(first_block));
        self.database.execute(insert.bind(subscription.notify_finalized)).await?;
        Ok(true)
    }
}

#[async_trait]
impl Outbox for PgOutbox {
    async fn read(
        &self,
        subscription: &Subscription,
        blocks: u64,
    ) -> Result<Option<Page>, StoreError> {
        port(async {
            loop {
                let View { mut tx, store, network, ready } =
                    View::open(&self.database, self.chain_id, subscription).await?;
                let position = network.position;
                let select = self.keyed(
                    "SELECT *, EXISTS (SELECT FROM dead_letters WHERE stream = $1 AND chain_id = $2) AS has_dead_letters,
                            EXISTS (SELECT FROM address_replays WHERE stream = $1 AND chain_id = $2) AS has_replays
                     FROM stream_cursors WHERE stream = $1 AND chain_id = $2 AND delivery = $3 AND notifies_finality = $4",
                );
                let select = select.bind(subscription.delivery.as_str()).bind(subscription.notify_finalized);
                if let Some(row) = select.fetch_optional(&mut *tx).await? {
                    let cursor = cursor(&row)?;
                    let first_stored = ready.as_ref().map_or(cursor.next_block, |it| it.whole_from);
                    let store_from = cursor.store_from.max(first_stored);
                    let has_dead_letters = row.read("has_dead_letters")?;
                    let mut urgent = self.pages().notice(&mut tx, subscription, &position, cursor).await?;
                    if has_dead_letters && cursor.epoch == position.epoch {
                        urgent = self.due_letter(&mut tx, &network.spec.name).await?.or(urgent);
                    }
                    let backlog = match (urgent, ready) {
                        (Some(urgent), _) => urgent,
                        (None, Some(ready)) => {
                            let replay = match row.read("has_replays")? {
                                true => self.address_replay(&mut tx, &subscription.filter).await?,
                                false => None,
                            };
                            self.next_rows(&mut tx, &ready, cursor, row.read("last_gap")?, replay, blocks).await?
                        }
                        (None, None) => Backlog::Empty,
                    };
                    let skipped = match has_dead_letters {
                        true => self.skipped(&mut tx, &backlog).await?,
                        false => HashSet::new(),
                    };
                    return Ok(Some(Page { store, store_from, position, cursor, backlog, skipped }));
                }
                drop(tx);
                if !self.open(subscription, &position).await? {
                    return Ok(None);
                }
            }
        })
        .await
    }

    async fn watched(&self, mut candidates: Watchlists) -> Result<Watchlists, StoreError> {
        port(async {
            // Statistics lag behind a bulk insert, and a scan of the list is never the right plan.
            let mut tx = self.database.snapshot_with("SET LOCAL enable_seqscan = off").await?;
            for (name, addresses) in &mut candidates {
                let select = query(
                    "SELECT address FROM unnest($2::bytea[]) candidate,
                     LATERAL (SELECT address FROM watched_addresses WHERE watchlist = $1 AND address = candidate LIMIT 1) found",
                );
                let asked: Vec<_> = addresses.iter().map(|address| address.into_array()).collect();
                let rows = select.bind(name).bind(asked).fetch_all(&mut *tx).await?;
                *addresses = rows.iter().map(|row| row.read::<Address>("address")).collect::<Result<_>>()?;
            }
            Ok(candidates)
        })
        .await
    }

    async fn watchlists(&self) -> Result<Vec<String>, StoreError> {
        port(async {
            // One look-up in the index for each name. `DISTINCT` would read every address.
            let select = query(
                "WITH RECURSIVE names AS (
                     SELECT min(watchlist) AS name FROM watched_addresses
                     UNION ALL
                     SELECT (SELECT min(watchlist) FROM watched_addresses WHERE watchlist > name)
                     FROM names WHERE name IS NOT NULL
                 )
                 SELECT name FROM names WHERE name IS NOT NULL",
            );
            let rows = select.fetch_all(&mut *self.database.snapshot().await?).await?;
            rows.iter().map(|row| row.read("name")).collect()
        })
        .await
    }

    async fn advance(&self, from: Cursor, to: Cursor) -> Result<(), StoreError> {
        let mut update = self.keyed(
            // What the cursor goes back over is sent whole, so it is no longer owed. A reorg may bring
            // rows below those that are owed if included, even where the cursor has yet to come.
            "WITH moved AS (
                 UPDATE stream_cursors SET epoch = $7, next_block = $8, next_final = $9, store_from = $10, failures = 0, error = NULL
                 WHERE stream = $1 AND chain_id = $2 AND (replays, epoch, next_block, next_final) = ($3, $4, $5, $6)
                 RETURNING stream, CASE WHEN $8 < $5 THEN $8 WHEN $7 <> $4 THEN
                     (SELECT greatest(first_block, fork_block + 1) FROM reorgs r WHERE (r.chain_id, r.epoch) = ($2, $7)) END AS resume
             ), debts AS (
                 UPDATE stream_debts d
                 SET next_block = least(next_block, resume), end_block = CASE WHEN end_block > resume THEN resume END
                 FROM moved WHERE d.stream = moved.stream AND coalesce(end_block, next_block) > resume
                   AND gap IN (SELECT id FROM gaps WHERE chain_id = $2)
             )
             TABLE moved",
        );
        for value in [
            from.replays,
            from.epoch.0,
            from.next_block,
            from.next_final,
            to.epoch.0,
            to.next_block,
            to.next_final,
            to.store_from,
        ] {
            update = update.bind(int(value));
        }
        Ok(self.database.execute_or_conflict(update).await?)
    }

    async fn owe(&self, cursor: Cursor, debts: &[Debt]) -> Result<(), StoreError> {
        Ok(self.record_debts(cursor, debts).await?)
    }

    async fn owe_addresses(
        &self,
        replay: ReplayId,
        left: Range<BlockNumber>,
    ) -> Result<(), StoreError> {
        Ok(self.record_replay(replay, left).await?)
    }

    async fn note_failure(
        &self,
        reason: &str,
        refused: Option<&Message>,
    ) -> Result<(), StoreError> {
        Ok(self.record_failure(&reason.replace('\0', ""), refused).await?)
    }

    async fn note_resent(&self, id: &str, failure: Option<&str>) -> Result<(), StoreError> {
        Ok(self.record_resent(id, failure.map(|reason| reason.replace('\0', ""))).await?)
    }
}

#[async_trait]
impl StreamRegistry for Database {
    fn outbox(&self, stream: &Name, chain_id: ChainId) -> Arc<dyn Outbox> {
        Arc::new(PgOutbox { database: self.clone(), stream: stream.clone(), chain_id })
    }

    fn control(&self, stream: &Name, chain_id: ChainId) -> Arc<dyn StreamControl> {
        Arc::new(PgOutbox { database: self.clone(), stream: stream.clone(), chain_id })
    }

    async fn identity(&self) -> Result<StoreIdentity, StoreError> {
        Ok(self.notice_restore().await?)
    }

    async fn stream_statuses(&self) -> Result<Vec<StreamStatus>, StoreError> {
        port(async {
            let select = query(AssertSqlSafe(format!(
                "SELECT c.*, name, greatest(0, CASE delivery WHEN $1 THEN finalized_block ELSE tip_block END
                                               + 1 - greatest(next_block, start_block)) AS lag,
                        greatest(0, (SELECT max(d.end_block - greatest(d.next_block, coalesce(own.start_block, history_from)))
                                     FROM stream_debts d JOIN gaps g ON id = gap
                                     LEFT JOIN contracts own ON of_contract AND (own.chain_id, own.name) = (g.chain_id, g.name)
                                     WHERE (d.stream, g.chain_id) = (c.stream, c.chain_id)),
                                    (SELECT max(coalesce(a.end_block, c.next_block) - a.next_block) FROM address_replays a
                                     WHERE (a.stream, a.chain_id) = (c.stream, c.chain_id))) AS history,
                        (SELECT count(*) FROM dead_letters letter
                         WHERE (letter.stream, letter.chain_id) = (c.stream, c.chain_id) AND NOT {IS_ORPHANED}) AS dead_letters
                 FROM stream_cursors c JOIN networks USING (chain_id) ORDER BY stream, name",
            )));
            let rows = select.bind(Delivery::Finalized.as_str()).fetch_all(&mut *self.snapshot().await?).await?;
            let status = |row: &PgRow| {
                Ok(StreamStatus {
                    stream: row.read("stream")?,
                    network: row.read("name")?,
                    delivery: row.read("delivery")?,
                    cursor: cursor(row)?,
                    lag: row.read("lag")?,
                    history: row.read("history")?,
                    dead_letters: row.read("dead_letters")?,
                    failures: row.read("failures")?,
                    error: row.read("error")?,
                })
            };
            rows.iter().map(status).collect()
        })
        .await
    }
}
