//! The rollback.

use std::collections::BTreeSet;

use alloy_primitives::map::B256Set;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, BlockRef, Epoch, Position, Reorg, RollbackCause, TxHash,
    ports::{ReorgCascadeDeleter, StoreError},
};
use sqlx::AssertSqlSafe;

use super::{PgChain, repository::block_ref};
use crate::{
    registry::lock_network,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

/// The tables whose rows name a transaction, in the order that they are emptied.
const TABLES: [&str; 5] =
    ["token_transfers", "large_transfers", "failed_transactions", "transactions", "logs"];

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
            let mut tx = self.database.write().await?;
            let network = lock_network(&mut tx, self.chain_id).await?;
            if !permits(&network.position, fork_block, cause) {
                return Err(StoreError::Conflict.into());
            }
            let fork_block = match cause {
                RollbackCause::Manual => fork_block,
                RollbackCause::Detected { .. } => {
                    self.widen_fork(&mut tx, &network.position, fork_block).await?
                }
            };
            if network.spec.index.accounts {
                self.uncount_accounts(&mut tx, fork_block).await?;
            }
            let (mut invalidated, mut deleted_rows) = (Invalidated::new(), 0);
            let contract_tables = self.rewind_contracts(&mut tx, fork_block).await?;
            for table in TABLES.map(String::from).into_iter().chain(contract_tables) {
                deleted_rows +=
                    self.delete_rows(&mut tx, &table, fork_block, &mut invalidated).await?;
            }
            let orphaned_blocks = self.delete_blocks(&mut tx, fork_block).await?;
            let tip = self.newest_up_to(&mut tx, fork_block).await?;
            self.move_tip(&mut tx, tip).await?;

            let mut seen = B256Set::default();
            let hashes = invalidated.into_iter().map(|(_, _, hash)| hash);
            let mut reorg =
                Reorg::new(Epoch(network.position.epoch.0 + 1), fork_block, cause.source());
            (reorg.orphaned_blocks, reorg.deleted_rows) = (orphaned_blocks, deleted_rows);
            reorg.invalidated_tx_hashes = hashes.filter(|hash| seen.insert(*hash)).collect();
            self.record(&mut tx, &reorg).await?;
            tx.commit().await?;
            Ok(reorg)
        })
        .await
    }
}

fn permits(position: &Position, fork_block: BlockNumber, cause: RollbackCause) -> bool {
    let checked = match cause {
        RollbackCause::Manual => true,
        RollbackCause::Detected { tip, .. } => {
            position.tip == Some(tip) && position.finalized <= Some(fork_block)
        }
    };
    checked && position.tip.is_some_and(|tip| tip.number > fork_block)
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
            invalidated.insert((
                row.read("block_number")?,
                row.read("tx_index")?,
                row.read("tx_hash")?,
            ));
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

    async fn record(&self, tx: &mut Tx, reorg: &Reorg) -> Result<()> {
        let blocks = &reorg.orphaned_blocks;
        query(
            "WITH recorded AS (
                 INSERT INTO reorgs (chain_id, epoch, fork_block, depth, source, orphaned_block_numbers,
                                     orphaned_block_hashes, invalidated_tx_hashes, deleted_rows)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             )
             UPDATE networks
             SET epoch = $2,
                 finalized_block = CASE WHEN finalized_block > $3 THEN least($3, tip_block) ELSE finalized_block END
             WHERE chain_id = $1",
        )
        .bind(self.id())
        .bind(int(reorg.epoch.0))
        .bind(int(reorg.fork_block))
        .bind(int(reorg.depth()))
        .bind(reorg.source.as_str())
        .bind(blocks.iter().map(|block| int(block.number)).collect::<Vec<_>>())
        .bind(blocks.iter().map(|block| block.hash.0).collect::<Vec<_>>())
        .bind(reorg.invalidated_tx_hashes.iter().map(|hash| hash.0).collect::<Vec<_>>())
        .bind(int(reorg.deleted_rows))
        .execute(&mut **tx)
        .await?;
        Ok(())
    }
}
