//! The read API's queries.

use std::sync::Arc;

use async_trait::async_trait;
use prism_domain::{
    ChainId,
    internal::{FoundReorg, Queries, ReorgQuery, Snapshot, Table},
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use crate::{
    Database,
    derived::Layout,
    registry::reorg_summary,
    search::PgSnapshot,
    sql::{ReadColumn, int, port, query},
};

/// Use it on [`Database::for_readers`], whose pool and timeout are its own.
#[async_trait]
impl Queries for Database {
    async fn open(&self, derived: &[Arc<Table>]) -> Result<Box<dyn Snapshot>, StoreError> {
        Ok(Box::new(PgSnapshot::open(self, derived).await?))
    }

    async fn derived_tables(&self) -> Result<Vec<Arc<Table>>, StoreError> {
        Ok(self.live_layouts().await?.iter().map(Layout::table).collect())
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
