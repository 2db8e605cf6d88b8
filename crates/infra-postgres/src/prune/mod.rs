//! Pruning. One short transaction declares blocks gone, and their rows are swept away afterwards.

mod holds;
mod sweep;

use std::time::Duration;

use async_trait::async_trait;
use prism_domain::{
    BlockNumber, ChainId,
    internal::{Hold, Pruner, Readers},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use crate::{
    Database,
    networks::{lock_history, lock_network},
    rows::KNOWN_BLOCKS,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

pub(crate) struct PgPruner {
    pub database: Database,
    pub chain_id: ChainId,
}

impl PgPruner {
    /// The value of the `chain_id` column.
    fn id(&self) -> i64 {
        int(self.chain_id.0)
    }

    /// That of the first stored block from `block` on, in seconds.
    async fn time_from(&self, tx: &mut Tx, block: BlockNumber) -> Result<Option<u64>> {
        let select = query(AssertSqlSafe(format!(
            "SELECT (SELECT extract(epoch FROM block_time)::bigint FROM {KNOWN_BLOCKS}
                     WHERE chain_id = $1 AND block_number >= $2 ORDER BY block_number LIMIT 1)"
        )));
        select.bind(self.id()).bind(int(block)).fetch_one(&mut **tx).await?.read_at(0)
    }
}

#[async_trait]
impl Pruner for PgPruner {
    async fn holds(&self, readers: Option<&Readers>) -> Result<Vec<Hold>, StoreError> {
        Ok(self.read_holds(&mut self.database.snapshot().await?, readers).await?)
    }

    async fn first_block_within(&self, age: Duration) -> Result<Option<BlockNumber>, StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let coverage = self.database.read_coverage(&mut tx, self.chain_id).await?;
            let Some(tip) = coverage.network.position.tip else { return Ok(None) };
            let Some(now) = self.time_from(&mut tx, tip.number).await? else { return Ok(None) };
            // Times have no index, and never fall.
            let (mut low, mut high) = (coverage.first_kept_block(), tip.number);
            while low < high {
                let middle = low + (high - low) / 2;
                match self.time_from(&mut tx, middle).await? {
                    Some(time) if time.saturating_add(age.as_secs()) < now => low = middle + 1,
                    _ => high = middle,
                }
            }
            Ok(Some(low))
        })
        .await
    }

    async fn partition_start(&self, block: BlockNumber) -> Result<BlockNumber, StoreError> {
        let select = query(
            "SELECT coalesce(max(first_block), 0) FROM partitions WHERE chain_id = $1 AND first_block <= $2",
        );
        let select = select.bind(self.id()).bind(int(block));
        port(async { select.fetch_one(&mut *self.database.snapshot().await?).await?.read_at(0) })
            .await
    }

    async fn prune(
        &self,
        end: BlockNumber,
        readers: Option<&Readers>,
    ) -> Result<Vec<Hold>, StoreError> {
        port(async {
            // A restore's reorg sends the streams back.
            self.database.notice_restore().await?;
            // Whatever gives a reader older blocks to read takes one of these locks.
            let mut tx = self.database.write().await?;
            lock_history(&mut tx, self.chain_id).await?;
            lock_network(&mut tx, self.chain_id).await?;
            if end <= self.database.read_coverage(&mut tx, self.chain_id).await?.first_kept_block() {
                return Ok(Vec::new());
            }
            let mut holds = self.read_holds(&mut tx, readers).await?;
            holds.retain(|hold| hold.block < end);
            if !holds.is_empty() {
                return Ok(holds);
            }
            // The gaps that are cut are those of contracts which have left the config.
            // A network that leaves headers out keeps one below `end`, for a rollback to land on.
            let mark = query(
                "WITH forgiven AS (
                     UPDATE stream_debts SET next_block = $2
                     WHERE end_block IS NULL AND next_block < $2 AND gap IN (SELECT id FROM gaps WHERE chain_id = $1)
                 ), given_up AS (
                     UPDATE gaps SET first_block = $2, unfilled_end = greatest(unfilled_end, $2), end_block = greatest(end_block, $2)
                     WHERE chain_id = $1 AND first_block < least(unfilled_end, $2) AND lack ->> 'kind' <> 'children'
                 )
                 UPDATE networks
                 SET pruned_before = $2,
                     start_block = greatest(start_block, (SELECT max(block_number) FROM blocks WHERE chain_id = $1 AND block_number <= $2))
                 WHERE chain_id = $1",
            );
            mark.bind(self.id()).bind(int(end)).execute(&mut *tx).await?;
            tx.commit().await?;
            Ok(holds)
        })
        .await
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        Ok(self.delete_pruned().await?)
    }
}
