//! The rollback.

use std::collections::BTreeSet;

use alloy_primitives::map::B256Set;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, BlockRef, Reorg, RollbackCause, TxHash,
    internal::{ACCOUNTS, BUILT_IN, RAW_LOGS, StoredNetwork, finalized_after, plan_rollback},
    ports::{ReorgCascadeDeleter, StoreError},
};
use sqlx::AssertSqlSafe;

use super::{PgChain, coverage, repository::block_ref, tokens};
use crate::{
    exports::lowest_fork,
    gaps,
    networks::{lock_history, lock_network},
    reorg_log,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

/// The deleted rows' transactions, ordered by block and position.
type Invalidated = BTreeSet<(BlockNumber, u32, TxHash)>;

#[async_trait]
impl ReorgCascadeDeleter for PgChain {
    async fn delete_above_block(
        &self,
        fork_block: BlockNumber,
        cause: RollbackCause,
    ) -> Result<Reorg, StoreError> {
        port(async {
            // It is recorded in the name of the store, which has to be the present one.
            self.database.notice_restore().await?;
            let mut tx = self.database.write().await?;
            lock_history(&mut tx, self.chain_id).await?;
            let StoredNetwork { spec, position, .. } = lock_network(&mut tx, self.chain_id).await?;
            if cause == RollbackCause::Manual && position.pruned_before > 0 {
                let lowest = lowest_fork(&mut tx, self.chain_id, position.pruned_before).await?;
                if fork_block < lowest {
                    return Err(StoreError::Refused(format!(
                        "the blocks before {} are pruned, and a rollback has to keep a block and each exported file \
                         that has one of those; the lowest block to roll back to is {lowest}",
                        position.pruned_before
                    ))
                    .into());
                }
            }
            let lowest = self.contracts.lowest_unfinal_block(&mut tx, &position).await?;
            let mut reorg =
                plan_rollback(&position, fork_block, cause, lowest).ok_or(StoreError::Conflict)?;
            let (fork_block, mut invalidated) = (reorg.fork_block, Invalidated::new());
            if spec.index.has(ACCOUNTS) {
                self.uncount_accounts(&mut tx, fork_block).await?;
            }
            tokens::rewind(&mut tx, self.chain_id, fork_block).await?;
            self.database.rewind_derived(&mut tx, self.chain_id, fork_block).await?;
            let events = self.contracts.rewind(&mut tx, fork_block).await?;
            // The first is `blocks`, which goes last.
            let shared = BUILT_IN[1..].iter().rev().chain([&*RAW_LOGS]);
            let shared: Vec<_> = shared.map(|table| self.database.sql_name(table)).collect();
            for table in shared.iter().chain(&events) {
                reorg.deleted_rows +=
                    self.delete_rows(&mut tx, table, fork_block, &mut invalidated).await?;
            }
            reorg.orphaned_blocks = self.delete_blocks(&mut tx, fork_block).await?;
            let tip = self.newest_up_to(&mut tx, fork_block).await?;
            self.move_tip(&mut tx, tip).await?;
            let tip = tip.map(|tip| tip.number);
            coverage::restart_at(&mut tx, self.chain_id, tip.unwrap_or(spec.start_block), true)
                .await?;
            let next_block = tip.map_or(spec.start_block, |tip| tip + 1);
            gaps::rewind(&mut tx, self.chain_id, fork_block, next_block).await?;

            let (mut seen, hashes) = (B256Set::default(), invalidated.into_iter().map(|it| it.2));
            reorg.invalidated_tx_hashes = hashes.filter(|hash| seen.insert(*hash)).collect();
            let finalized = finalized_after(&position, &reorg, tip);
            reorg_log::record(&mut tx, self.chain_id, &reorg, finalized).await?;
            tx.commit().await?;
            Ok(reorg)
        })
        .await
    }
}

impl PgChain {
    /// `table` is SQL. Returns how many rows it had.
    async fn delete_rows(
        &self,
        tx: &mut Tx,
        table: &str,
        fork_block: BlockNumber,
        invalidated: &mut Invalidated,
    ) -> Result<u64> {
        let delete = query(AssertSqlSafe(format!(
            "DELETE FROM {table} WHERE chain_id = $1 AND block_number > $2
             RETURNING block_number, tx_index, tx_hash"
        )));
        let mut rows = delete.bind(self.id()).bind(int(fork_block)).fetch(&mut **tx);
        let mut count = 0;
        while let Some(row) = rows.try_next().await? {
            count += 1;
            if let Some(tx_hash) = row.read_at(2)? {
                invalidated.insert((row.read_at(0)?, row.read_at(1)?, tx_hash));
            }
        }
        Ok(count)
    }

    async fn delete_blocks(&self, tx: &mut Tx, fork_block: BlockNumber) -> Result<Vec<BlockRef>> {
        let delete = query(
            "WITH deleted AS (
                 DELETE FROM blocks WHERE chain_id = $1 AND block_number > $2
                 RETURNING block_number, block_hash
             ), relied_on AS (
                 DELETE FROM event_blocks WHERE chain_id = $1 AND block_number > $2
                 RETURNING block_number, block_hash
             )
             TABLE deleted UNION TABLE relied_on ORDER BY block_number",
        );
        let rows = delete.bind(self.id()).bind(int(fork_block)).fetch_all(&mut **tx).await?;
        rows.iter().map(block_ref).collect()
    }
}
