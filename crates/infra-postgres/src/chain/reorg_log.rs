use async_trait::async_trait;
use prism_domain::{
    B256, BlockRef, ChainId, Epoch, Reorg,
    ports::{ReorgLog, StoreError},
};

use super::PgChain;
use crate::sql::{ReadColumn, Result, Tx, int, query};

pub(crate) async fn read_after(
    tx: &mut Tx,
    chain_id: ChainId,
    epoch: Epoch,
) -> Result<Option<Reorg>> {
    let select =
        query("SELECT * FROM reorgs WHERE chain_id = $1 AND epoch > $2 ORDER BY epoch LIMIT 1");
    let select = select.bind(int(chain_id.0)).bind(int(epoch.0));
    let Some(row) = select.fetch_optional(&mut **tx).await? else { return Ok(None) };
    let numbers: Vec<u64> = row.read("orphaned_block_numbers")?;
    let hashes: Vec<B256> = row.read("orphaned_block_hashes")?;
    let blocks = numbers.into_iter().zip(hashes).map(|(number, hash)| BlockRef { number, hash });
    let mut reorg = Reorg::new(row.read("epoch")?, row.read("fork_block")?, row.read("source")?);
    reorg.orphaned_blocks = blocks.collect();
    reorg.deleted_rows = row.read("deleted_rows")?;
    reorg.invalidated_tx_hashes = row.read("invalidated_tx_hashes")?;
    Ok(Some(reorg))
}

#[async_trait]
impl ReorgLog for PgChain {
    async fn reorg_after(&self, epoch: Epoch) -> Result<Option<Reorg>, StoreError> {
        Ok(read_after(&mut self.database.snapshot().await?, self.chain_id, epoch).await?)
    }

    async fn settle(&self, epoch: Epoch) -> Result<(), StoreError> {
        let update = query(
            "UPDATE networks SET settled_epoch = greatest(settled_epoch, $2) WHERE chain_id = $1",
        );
        Ok(self.database.execute(update.bind(self.id()).bind(int(epoch.0))).await?)
    }
}
