use async_trait::async_trait;
use prism_domain::{
    BlockNumber, BlockRef, Segment,
    ports::{BlockWriter, StoreError},
};

use super::{PgChain, load, partitions::Due};
use crate::{
    registry::lock_network,
    sql::{Result, Tx, int, port, query},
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
}

#[async_trait]
impl BlockWriter for PgChain {
    async fn append(&self, segment: &Segment) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.database.write().await?;
            let network = lock_network(&mut tx, self.chain_id).await?;
            let fits = match network.position.tip {
                Some(tip) => segment.first().extends(tip),
                None => segment.first().number == network.position.start_block,
            };
            if !fits {
                return Err(StoreError::Conflict.into());
            }
            let tip = segment.tip();
            let backfilling =
                network.position.head.is_some_and(|head| head > tip.number + NEAR_HEAD);
            let unindexed = self.cover(&mut tx, segment, backfilling).await?;
            load::rows(&mut tx, self.chain_id, segment.blocks()).await?;
            if network.spec.index.accounts {
                load::accounts(&mut tx, self.chain_id, segment.blocks()).await?;
            }
            self.move_tip(&mut tx, Some(tip)).await?;
            tx.commit().await?;

            if unindexed {
                self.build_indexes(if backfilling { Due::Settled } else { Due::All }).await?;
            }
            Ok(())
        })
        .await
    }

    async fn finalize(&self, number: BlockNumber, tip: BlockRef) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.database.write().await?;
            let update = query(
                "UPDATE networks SET finalized_block = greatest(finalized_block, $2)
                 WHERE chain_id = $1 AND tip_hash = $3",
            );
            let update = update.bind(self.id()).bind(int(number)).bind(tip.hash.0);
            if update.execute(&mut *tx).await?.rows_affected() == 0 {
                return Err(StoreError::Conflict.into());
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn note_tag_served(&self) -> Result<(), StoreError> {
        let update = query("UPDATE networks SET finality_tag_served = true WHERE chain_id = $1");
        Ok(self.database.execute(update.bind(self.id())).await?)
    }

    async fn note_head(&self, head: BlockNumber) -> Result<(), StoreError> {
        port(async {
            // The next poll would repair its loss, so a new block needn't wait for this to be synced.
            let unsynced = "SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = '15s'";
            let mut tx = self.database.begin("READ COMMITTED", unsynced).await?;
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
