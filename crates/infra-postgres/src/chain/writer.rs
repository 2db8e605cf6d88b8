use async_trait::async_trait;
use prism_domain::{
    BlockRef, ContractBatch, Epoch, Segment, StoredNetwork,
    ports::{BlockWriter, StoreError},
};

use super::{PgChain, load, partitions::Due};
use crate::{
    registry::lock_network,
    sql::{Result, Tx, int, query},
};

/// A segment that ends closer to the head than this is no backfill.
const NEAR_HEAD: u64 = 64;

impl PgChain {
    pub(super) async fn move_tip(&self, tx: &mut Tx, tip: Option<BlockRef>) -> Result<()> {
        query("UPDATE networks SET tip_block = $2, tip_hash = $3 WHERE chain_id = $1")
            .bind(self.id())
            .bind(tip.map(|tip| int(tip.number)))
            .bind(tip.map(|tip| tip.hash.0))
            .execute(&mut **tx)
            .await?;
        Ok(())
    }

    pub(crate) async fn write_segment(
        &self,
        segment: &Segment,
        contracts: &[ContractBatch],
        epoch: Option<Epoch>,
    ) -> Result<()> {
        let mut tx = self.database.write().await?;
        let StoredNetwork { spec, position } = lock_network(&mut tx, self.chain_id).await?;
        let fits = match position.tip {
            Some(tip) => segment.first().extends(tip),
            None => segment.first().number == position.start_block,
        };
        if !fits || epoch.is_some_and(|epoch| epoch != position.epoch) {
            return Err(StoreError::Conflict.into());
        }
        let tip = segment.tip();
        let backfilling = position.head.is_some_and(|head| head > tip.number + NEAR_HEAD);
        let unindexed = self.cover(&mut tx, segment, spec.start_block, backfilling).await?;
        load::rows(&mut tx, self.chain_id, segment.blocks(), spec.index.logs).await?;
        if spec.index.accounts {
            load::accounts(&mut tx, self.chain_id, segment.blocks()).await?;
        }
        for batch in contracts {
            self.store_batch(&mut tx, batch).await?;
        }
        self.move_tip(&mut tx, Some(tip)).await?;
        tx.commit().await?;

        if unindexed {
            self.build_indexes(if backfilling { Due::Settled } else { Due::All }).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl BlockWriter for PgChain {
    async fn append(&self, segment: &Segment) -> Result<(), StoreError> {
        Ok(self.write_segment(segment, &[], None).await?)
    }
}
