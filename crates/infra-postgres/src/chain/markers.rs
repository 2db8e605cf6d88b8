use async_trait::async_trait;
use prism_domain::{
    BlockNumber, BlockRef, BlockRows, Header, Segment,
    ports::{ChainMarkers, StoreError},
};

use super::{PgChain, load, partitions::Due};
use crate::{
    database::UNSYNCED,
    registry::lock_network,
    sql::{int, port, query},
};

#[async_trait]
impl ChainMarkers for PgChain {
    async fn leap(&self, from: Option<BlockRef>, header: &Header) -> Result<(), StoreError> {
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
            self.cover(&mut tx, &segment, network.spec.start_block, false).await?;
            load::rows(&mut tx, self.chain_id, segment.blocks(), false).await?;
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
    fn raise_finalized(
        &self,
        number: BlockNumber,
        tip: BlockRef,
    ) -> crate::sql::Statement<'static> {
        query("UPDATE networks SET finalized_block = greatest(finalized_block, $2) WHERE chain_id = $1 AND tip_hash = $3")
            .bind(self.id())
            .bind(int(number))
            .bind(tip.hash.0)
    }
}
