use std::pin::pin;

use async_trait::async_trait;
use futures_util::future::poll_immediate;
use prism_domain::{
    Address, BlockRef, ContractBatch, Epoch, IndexSettings, Segment, StoredNetwork,
    ports::{BlockWriter, Generation, StoreError},
};
use tokio::{sync::MutexGuard, task::coop::unconstrained};

use super::{PgChain, accounts::Additions, load, partitions::Due};
use crate::{
    registry::{lock_network, read_network},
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

    /// The part of an append that needs no lock: nobody sees the rows unless the tip, checked
    /// afterwards, is their parent.
    async fn load(
        &self,
        tx: &mut Tx,
        segment: &Segment,
        index: &IndexSettings,
    ) -> Result<Additions> {
        load::rows(tx, self.chain_id, segment.blocks(), index.logs).await?;
        Additions::find(tx, self.chain_id, if index.accounts { segment.blocks() } else { &[] })
            .await
    }

    /// Begins a transaction, and waits for the append before this one. Meanwhile it
    /// [loads](Self::load), if it can.
    async fn take_turn(
        &self,
        segment: &Segment,
    ) -> Result<(Tx, MutexGuard<'_, Vec<Address>>, Option<Additions>)> {
        // It joins the queue before anything else, so that turns come in the order of calling.
        let mut turn = pin!(unconstrained(self.turn.lock()));
        if let Some(turn) = poll_immediate(&mut turn).await {
            return Ok((self.database.write().await?, turn, None));
        }
        let mut tx = self.database.write().await?;
        let load = async {
            let partition =
                query("SELECT FROM partitions WHERE chain_id = $1 AND end_block > $2 LIMIT 1");
            let partition = partition.bind(self.id()).bind(int(segment.tip().number));
            if partition.fetch_optional(&mut *tx).await?.is_none() {
                return Ok(None);
            }
            let index = read_network(&mut tx, self.chain_id).await?.spec.index;
            self.load(&mut tx, segment, &index).await.map(Some)
        };
        let (turn, loaded) = tokio::join!(turn, load);
        Ok((tx, turn, loaded?))
    }

    pub(crate) async fn write_segment(
        &self,
        segment: &Segment,
        contracts: &[ContractBatch],
        epoch: Option<Epoch>,
        generations: &[Generation],
    ) -> Result<()> {
        let (mut tx, mut turn, loaded) = self.take_turn(segment).await?;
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
        let additions = match loaded {
            Some(mut early) => early.find_again(&mut tx, &turn).await.map(|()| early)?,
            None => self.load(&mut tx, segment, &spec.index).await?,
        };
        additions.write(&mut tx).await?;
        *turn = additions.addresses();
        for (at, batch) in contracts.iter().enumerate() {
            self.store_batch(&mut tx, batch, generations.get(at).copied()).await?;
        }
        self.move_tip(&mut tx, Some(tip)).await?;
        tx.commit().await?;
        drop(turn);

        if unindexed {
            self.build_indexes(if backfilling { Due::Settled } else { Due::All }).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl BlockWriter for PgChain {
    async fn append(&self, segment: &Segment) -> Result<(), StoreError> {
        Ok(self.write_segment(segment, &[], None, &[]).await?)
    }
}
