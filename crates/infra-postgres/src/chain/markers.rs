use async_trait::async_trait;
use prism_domain::{
    BlockNumber, BlockRef, BlockRows, Epoch, Header, Reorg,
    internal::{FinalityMarker, HeadMarker, ReorgLog, Segment},
    ports::StoreError,
};

use super::{PgChain, coverage, partitions::Due};
use crate::{
    database::UNSYNCED,
    networks::lock_network,
    reorg_log,
    sql::{Statement, int, port, query},
};

#[async_trait]
impl FinalityMarker for PgChain {
    async fn skip_to(&self, from: Option<BlockRef>, header: &Header) -> Result<(), StoreError> {
        port(async {
            let segment =
                Segment::link(vec![BlockRows::new(header.clone())]).ok_or(StoreError::Conflict)?;
            self.database.notice_restore().await?;
            let mut tx = self.database.write().await?;
            let network = lock_network(&mut tx, self.chain_id).await?;
            if network.position.tip != from
                || header.number < network.position.next_block()
                || network.spec.index.needs_bodies()
            {
                return Err(StoreError::Conflict.into());
            }
            self.cover(&mut tx, &segment, &network.spec, false).await?;
            self.load(&mut tx, &segment, &network.spec.index).await?;
            coverage::restart_at(&mut tx, self.chain_id, header.number, false).await?;
            self.move_tip(&mut tx, Some(header.id())).await?;
            self.raise_finalized(header.number, header.id()).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn finalize(&self, number: BlockNumber, tip: BlockRef) -> Result<(), StoreError> {
        // A restore's reorg forks at the finalized block as it was restored.
        self.database.notice_restore().await?;
        Ok(self.database.execute_or_conflict(self.raise_finalized(number, tip)).await?)
    }

    async fn note_tag_served(&self) -> Result<(), StoreError> {
        let update = query("UPDATE networks SET finality_tag_served = true WHERE chain_id = $1");
        Ok(self.database.execute(update.bind(self.id())).await?)
    }
}

#[async_trait]
impl HeadMarker for PgChain {
    async fn note_head(&self, head: BlockNumber) -> Result<(), StoreError> {
        port(async {
            // The next poll would repair its loss, so a new block needn't wait for this to be synced.
            let mut tx = self.database.write_with(UNSYNCED).await?;
            let update = query("UPDATE networks SET head_block = $2 WHERE chain_id = $1");
            update.bind(self.id()).bind(int(head)).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn finish_backfill(&self) -> Result<(), StoreError> {
        Ok(self.build_indexes(Due::All).await?)
    }
}

impl PgChain {
    fn raise_finalized(&self, number: BlockNumber, tip: BlockRef) -> Statement<'static> {
        query("UPDATE networks SET finalized_block = greatest(finalized_block, $2) WHERE chain_id = $1 AND tip_hash = $3")
            .bind(self.id())
            .bind(int(number))
            .bind(tip.hash.0)
    }
}

#[async_trait]
impl ReorgLog for PgChain {
    async fn reorg_after(&self, epoch: Epoch) -> Result<Option<Reorg>, StoreError> {
        let mut tx = self.database.snapshot().await?;
        Ok(reorg_log::read_after(&mut tx, self.chain_id, epoch).await?.map(|(reorg, _)| reorg))
    }

    async fn settle(&self, epoch: Epoch) -> Result<(), StoreError> {
        let update = query(
            "UPDATE networks SET settled_epoch = greatest(settled_epoch, $2) WHERE chain_id = $1",
        );
        Ok(self.database.execute(update.bind(self.id()).bind(int(epoch.0))).await?)
    }
}
