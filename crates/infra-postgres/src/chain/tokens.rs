//! Finding the tokens in `token_transfers`, and storing what they answer.
//!
//! Whoever writes these tables holds the network's history, which a rollback takes too.

use std::ops::Range;

use async_trait::async_trait;
use prism_domain::{
    Address, BlockNumber, ChainId,
    internal::{Token, TokenRegistry},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use super::PgChain;
use crate::{
    database::UNSYNCED,
    networks::lock_history,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

/// A search ends with the block that has this many transfers before it, since a rollback waits for it.
const PAGE_ROWS: i64 = 10_000;
const TOKENS_AT_ONCE: i64 = 16;

/// Forgets the tokens that have no transfer up to `fork_block`.
pub(super) async fn rewind(tx: &mut Tx, chain_id: ChainId, fork_block: BlockNumber) -> Result<()> {
    let delete = query(
        "WITH unread AS (DELETE FROM unread_tokens WHERE chain_id = $1 AND first_block > $2),
              read AS (DELETE FROM tokens WHERE chain_id = $1 AND first_block > $2)
         UPDATE token_searches SET first_block = least(first_block, $2 + 1), end_block = $2 + 1
         WHERE chain_id = $1 AND end_block > $2 + 1",
    );
    delete.bind(int(chain_id.0)).bind(int(fork_block)).execute(&mut **tx).await?;
    Ok(())
}

/// For a network whose `token_transfers` are deleted.
pub(crate) async fn forget(tx: &mut Tx, chain_id: ChainId) -> Result<()> {
    let delete = query(
        "WITH unread AS (DELETE FROM unread_tokens WHERE chain_id = $1),
              read AS (DELETE FROM tokens WHERE chain_id = $1)
         DELETE FROM token_searches WHERE chain_id = $1",
    );
    delete.bind(int(chain_id.0)).execute(&mut **tx).await?;
    Ok(())
}

/// Blocks that adjoin those which were searched.
enum Unsearched {
    Above(Range<BlockNumber>),
    Below(Range<BlockNumber>),
}

impl PgChain {
    async fn unsearched(&self, tx: &mut Tx) -> Result<Option<Unsearched>> {
        let select = query(
            "SELECT greatest(t.first_block, (
                        SELECT max(unfilled_end) FROM gaps g
                        WHERE (g.chain_id, g.name, of_contract) = ($1, t.name, false) AND unfilled_end > g.first_block)),
                    coalesce(s.first_block, tip_block + 1), coalesce(s.end_block, tip_block + 1), tip_block + 1
             FROM table_starts t JOIN networks USING (chain_id) LEFT JOIN token_searches s USING (chain_id)
             WHERE chain_id = $1 AND t.name = 'token_transfers' AND tip_block IS NOT NULL",
        );
        let Some(row) = select.bind(self.id()).fetch_optional(&mut **tx).await? else {
            return Ok(None);
        };
        let (below, above): (Range<u64>, Range<u64>) =
            (row.read_at(0)?..row.read_at(1)?, row.read_at(2)?..row.read_at(3)?);
        Ok(match (above.is_empty(), below.is_empty()) {
            (false, _) => Some(Unsearched::Above(above)),
            (true, false) => Some(Unsearched::Below(below)),
            (true, true) => None,
        })
    }

    async fn page_of(&self, tx: &mut Tx, unsearched: Unsearched) -> Result<Range<BlockNumber>> {
        let (range, order) = match &unsearched {
            Unsearched::Above(range) => (range, "ASC"),
            Unsearched::Below(range) => (range, "DESC"),
        };
        let select = query(AssertSqlSafe(format!(
            "SELECT block_number FROM token_transfers WHERE chain_id = $1 AND block_number >= $2 AND block_number < $3
             ORDER BY block_number {order} OFFSET $4 LIMIT 1"
        )));
        let select = select.bind(self.id()).bind(int(range.start)).bind(int(range.end));
        let Some(row) = select.bind(PAGE_ROWS).fetch_optional(&mut **tx).await? else {
            return Ok(range.clone());
        };
        let last: BlockNumber = row.read_at(0)?;
        Ok(match unsearched {
            Unsearched::Above(range) => range.start..last + 1,
            Unsearched::Below(range) => last..range.end,
        })
    }

    /// What a crash loses of it is done again.
    async fn write_tokens(&self) -> Result<Tx> {
        let mut tx = self.database.write_with(UNSYNCED).await?;
        lock_history(&mut tx, self.chain_id).await?;
        Ok(tx)
    }
}

#[async_trait]
impl TokenRegistry for PgChain {
    async fn discover(&self) -> Result<bool, StoreError> {
        port(async {
            if self.unsearched(&mut self.database.snapshot().await?).await?.is_none() {
                return Ok(false);
            }
            let mut tx = self.write_tokens().await?;
            let Some(unsearched) = self.unsearched(&mut tx).await? else { return Ok(false) };
            let page = self.page_of(&mut tx, unsearched).await?;
            let note = query(
                "WITH seen AS MATERIALIZED (
                     SELECT token_address, block, (SELECT first_block FROM tokens t
                                                   WHERE (t.token_address, t.chain_id) = (found.token_address, $1)) AS known_from
                     FROM (SELECT token_address, min(block_number) AS block FROM token_transfers
                           WHERE chain_id = $1 AND block_number >= $2 AND block_number < $3 GROUP BY token_address) found
                 ), older AS (
                     INSERT INTO tokens (chain_id, token_address, first_block)
                     SELECT $1, token_address, block FROM seen WHERE block < known_from
                     ON CONFLICT (token_address, chain_id) DO UPDATE SET first_block = excluded.first_block
                 ), unread AS (
                     INSERT INTO unread_tokens AS u SELECT $1, token_address, block FROM seen WHERE known_from IS NULL
                     ON CONFLICT (token_address, chain_id) DO UPDATE SET first_block = excluded.first_block
                     WHERE excluded.first_block < u.first_block
                 )
                 INSERT INTO token_searches AS s VALUES ($1, $2, $3) ON CONFLICT (chain_id)
                 DO UPDATE SET first_block = least(s.first_block, $2), end_block = greatest(s.end_block, $3)",
            );
            note.bind(self.id()).bind(int(page.start)).bind(int(page.end)).execute(&mut *tx).await?;
            tx.commit().await?;
            Ok(true)
        })
        .await
    }

    async fn unread(&self) -> Result<Vec<(Address, BlockNumber)>, StoreError> {
        port(async {
            let select = query(
                "SELECT token_address, first_block FROM unread_tokens WHERE chain_id = $1 AND due_at <= now()
                 ORDER BY first_block DESC LIMIT $2",
            );
            let select = select.bind(self.id()).bind(TOKENS_AT_ONCE);
            let rows = select.fetch_all(&mut *self.database.snapshot().await?).await?;
            rows.iter().map(|row| Ok((row.read_at(0)?, row.read_at(1)?))).collect()
        })
        .await
    }

    async fn record(&self, address: Address, token: &Token) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.write_tokens().await?;
            query(
                "WITH read AS (DELETE FROM unread_tokens WHERE (chain_id, token_address) = ($1, $2) RETURNING first_block)
                 INSERT INTO tokens SELECT $1, $2, $3, $4, $5, first_block FROM read ON CONFLICT DO NOTHING",
            )
            .bind(self.id())
            .bind(address.as_slice())
            .bind(&token.name)
            .bind(&token.symbol)
            .bind(token.decimals.map(i32::from))
            .execute(&mut *tx)
            .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn postpone(&self, address: Address) -> Result<(), StoreError> {
        let update = query(
            "UPDATE unread_tokens SET failures = failures + 1, due_at = now() + 2 ^ least(failures, 10) * interval '1 second'
             WHERE (chain_id, token_address) = ($1, $2)",
        );
        Ok(self.database.execute(update.bind(self.id()).bind(address.as_slice())).await?)
    }
}
