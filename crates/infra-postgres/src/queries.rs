//! The read API's queries.

use std::sync::Arc;

use async_trait::async_trait;
use prism_domain::{
    Address, BlockNumber, ChainId, Position,
    internal::{
        AccountActivity, DatedRow, DerivedQuery, FoundReorg, NetworkRegistry, Queries, ReorgQuery,
        Row, RowQuery, StoredNetwork, StoredToken, Table, Token, TokenQuery,
    },
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use crate::{
    Database,
    networks::read_network,
    registry::reorg_summary,
    rows::{decode, select_list},
    sql::{ReadColumn, Result, Tx, int, port, query, quoted},
};

/// The first and the last block that `wanted` can have rows in.
fn bounds(wanted: &RowQuery, position: &Position) -> (i64, i64) {
    let (first, last) = (int(*wanted.blocks.start()), int(*wanted.blocks.end()));
    let first_unfinal = position.finalized.map_or(0, |block| int(block) + 1);
    match wanted.finalized {
        Some(true) => (first, last.min(first_unfinal - 1)),
        Some(false) => (first.max(first_unfinal), last),
        None => (first, last),
    }
}

impl Database {
    async fn list(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
        position: &Position,
        wanted: &RowQuery,
    ) -> Result<Vec<DatedRow>> {
        let (table, key) = (self.sql_name(&wanted.table), wanted.table.key());
        let (first, last) = bounds(wanted, position);
        let before = wanted.before.unwrap_or([u64::MAX; 4]).map(int);
        let list = |spell: &dyn Fn(usize) -> String| {
            (0..key.len()).map(spell).collect::<Vec<_>>().join(", ")
        };
        let equal = wanted
            .equal
            .iter()
            .zip(5..)
            .map(|((column, _), at)| format!(" AND t.{} = ${at}", quoted(column)));
        // The cursor's block is also a plain bound, which every index can use.
        let mut select = query(AssertSqlSafe(format!(
            "SELECT {} FROM {table} t WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3
               AND (block_number < {} OR ({}) < ({})){}
             ORDER BY {} LIMIT $4",
            select_list(&wanted.table),
            before[0],
            key.join(", "),
            list(&|at| before[at].to_string()),
            equal.collect::<String>(),
            list(&|at| format!("t.{} DESC", key[at])),
        )));
        select = select
            .bind(int(chain_id.0))
            .bind(first)
            .bind(last.min(before[0]))
            .bind(int(wanted.limit));
        for (_, bytes) in &wanted.equal {
            select = select.bind(bytes);
        }
        let rows = select.fetch_all(&mut **tx).await?;
        rows.iter().map(|row| decode(&wanted.table, row)).collect()
    }
}

/// Use it on [`Database::for_readers`], whose pool and timeout are its own.
#[async_trait]
impl Queries for Database {
    async fn network(&self, name: &str) -> Result<Option<StoredNetwork>, StoreError> {
        Ok(self.networks().await?.into_iter().find(|network| network.spec.name.as_str() == name))
    }

    async fn rows(
        &self,
        chain_id: ChainId,
        wanted: &RowQuery,
    ) -> Result<(Position, Vec<DatedRow>), StoreError> {
        let mut tx = self.snapshot().await?;
        let position = read_network(&mut tx, chain_id).await?.position;
        Ok((position, self.list(&mut tx, chain_id, &position, wanted).await?))
    }

    async fn account(
        &self,
        chain_id: ChainId,
        address: Address,
    ) -> Result<Option<AccountActivity>, StoreError> {
        port(async {
            let select = query("SELECT * FROM accounts WHERE chain_id = $1 AND address = $2")
                .bind(int(chain_id.0))
                .bind(address.as_slice());
            let Some(row) = select.fetch_optional(&mut *self.snapshot().await?).await? else {
                return Ok(None);
            };
            Ok(Some(AccountActivity {
                address,
                sent: row.read("sent_count")?,
                received: row.read("received_count")?,
                first_block: row.read("first_block")?,
            }))
        })
        .await
    }

    async fn derived_table(&self, name: &str) -> Result<Option<Arc<Table>>, StoreError> {
        Ok(self.live_layout(&mut self.snapshot().await?, name).await?.map(|layout| layout.table()))
    }

    async fn derived_rows(
        &self,
        chain_id: ChainId,
        wanted: &DerivedQuery,
    ) -> Result<(Option<BlockNumber>, Vec<Row>), StoreError> {
        Ok(self.list_derived(chain_id, wanted).await?)
    }

    async fn tokens(
        &self,
        chain_id: ChainId,
        wanted: &TokenQuery,
    ) -> Result<Vec<StoredToken>, StoreError> {
        port(async {
            let (block, address) = wanted.before.unwrap_or((u64::MAX, Address::ZERO));
            let select = query(
                "SELECT * FROM tokens
                 WHERE chain_id = $1 AND ($2::bytea IS NULL OR token_address = $2) AND (first_block, token_address) < ($3, $4)
                 ORDER BY first_block DESC, token_address DESC LIMIT $5",
            )
            .bind(int(chain_id.0))
            .bind(wanted.address.map(Address::into_array))
            .bind(int(block))
            .bind(address.into_array())
            .bind(int(wanted.limit));
            let stored = |row: &PgRow| {
                let (name, symbol) = (row.read("name")?, row.read("symbol")?);
                Ok(StoredToken {
                    address: row.read("token_address")?,
                    first_block: row.read("first_block")?,
                    token: Token { name, symbol, decimals: row.read("decimals")? },
                })
            };
            select.fetch_all(&mut *self.snapshot().await?).await?.iter().map(stored).collect()
        })
        .await
    }

    async fn reorgs(
        &self,
        chain_id: ChainId,
        wanted: &ReorgQuery,
    ) -> Result<Vec<FoundReorg>, StoreError> {
        port(async {
            // Left to itself, the planner would rather read each reorg's list than use their index.
            let removing = match wanted.removed {
                Some(_) => "(SELECT * FROM reorgs WHERE invalidated_tx_hashes @> ARRAY[$7::bytea] OFFSET 0) removing",
                None => "reorgs",
            };
            let select = query(AssertSqlSafe(format!(
                "SELECT epoch, fork_block, depth, source, extract(epoch FROM detected_at)::bigint AS detected_at,
                        orphaned_block_hashes[:$6] AS blocks, invalidated_tx_hashes[:$6] AS transactions,
                        cardinality(invalidated_tx_hashes)::bigint AS count
                 FROM {removing} WHERE chain_id = $1 AND fork_block BETWEEN $2 AND $3 AND epoch < $4
                 ORDER BY epoch DESC LIMIT $5"
            )))
            .bind(int(chain_id.0))
            .bind(int(*wanted.fork_blocks.start()))
            .bind(int(*wanted.fork_blocks.end()))
            .bind(wanted.before.map_or(i64::MAX, |epoch| int(epoch.0)))
            .bind(int(wanted.limit))
            .bind(i32::try_from(wanted.hashes).unwrap_or(i32::MAX))
            .bind(wanted.removed.map(|hash| hash.0));
            let mut tx = self.snapshot().await?;
            query("SET LOCAL enable_seqscan = off").execute(&mut *tx).await?;
            let reorg = |row: &PgRow| {
                Ok(FoundReorg {
                    summary: reorg_summary(row)?,
                    orphaned_block_hashes: row.read("blocks")?,
                    invalidated_tx_hashes: row.read("transactions")?,
                    invalidated_tx_count: row.read("count")?,
                })
            };
            select.fetch_all(&mut *tx).await?.iter().map(reorg).collect()
        })
        .await
    }
}
