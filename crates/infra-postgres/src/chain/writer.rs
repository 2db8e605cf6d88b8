use std::{pin::pin, sync::Arc};

use async_trait::async_trait;
use futures_util::future::poll_immediate;
use prism_domain::{
    Address, BlockRef, BlockRows,
    internal::{
        ACCOUNTS, ChainWriter, ContractBatch, IndexSettings, Segment, StoredNetwork, Table,
    },
    ports::StoreError,
};
use tokio::{sync::MutexGuard, task::coop::unconstrained};

use super::{PgChain, accounts::Additions, partitions::Due};
use crate::{
    copy::shared,
    networks::lock_network,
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
    pub(super) async fn load(
        &self,
        tx: &mut Tx,
        segment: &Segment,
        index: &IndexSettings,
    ) -> Result<Additions> {
        let blocks = segment.blocks();
        self.copy_rows(tx, blocks, index, index.tables().collect()).await?;
        Additions::find(tx, self.chain_id, if index.has(ACCOUNTS) { blocks } else { &[] }).await
    }

    pub(super) async fn copy_rows(
        &self,
        tx: &mut Tx,
        blocks: &[BlockRows],
        index: &IndexSettings,
        tables: Vec<&Arc<Table>>,
    ) -> Result<()> {
        for table in tables {
            let Some(first) = blocks.iter().position(|it| index.count(table, it) > 0) else {
                continue;
            };
            let mut copy = self.database.copy_into(tx, table).await?;
            for block in &blocks[first..] {
                let shared = shared(self.chain_id, block.header.number, block.header.timestamp);
                index.rows(table, block, &mut |cells| copy.row(&shared, &table.columns, cells));
                copy.send().await?;
            }
            copy.finish().await?;
        }
        Ok(())
    }

    /// Begins a transaction, and waits for the append before this one. Meanwhile it
    /// [loads](Self::load), if it can.
    async fn take_turn(
        &self,
        segment: &Segment,
        index: &IndexSettings,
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
            self.load(&mut tx, segment, index).await.map(Some)
        };
        let (turn, loaded) = tokio::join!(turn, load);
        Ok((tx, turn, loaded?))
    }

    async fn write_segment(
        &self,
        segment: &Segment,
        index: &IndexSettings,
        batch: Option<&ContractBatch>,
    ) -> Result<()> {
        let (mut tx, mut turn, loaded) = self.take_turn(segment, index).await?;
        let StoredNetwork { spec, position, .. } = lock_network(&mut tx, self.chain_id).await?;
        if !segment.continues(&position)
            || spec.index != *index
            || batch.is_some_and(|it| it.epoch != position.epoch)
        {
            return Err(StoreError::Conflict.into());
        }
        let tip = segment.tip();
        let backfilling = position.head.is_some_and(|head| head > tip.number + NEAR_HEAD);
        let unindexed = self.cover(&mut tx, segment, &spec, backfilling).await?;
        let additions = match loaded {
            Some(mut early) => early.find_again(&mut tx, &turn).await.map(|()| early)?,
            None => self.load(&mut tx, segment, &spec.index).await?,
        };
        additions.write(&mut tx).await?;
        *turn = additions.addresses();
        if let Some(batch) = batch {
            self.contracts.store(&mut tx, batch).await?;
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
impl ChainWriter for PgChain {
    async fn append(
        &self,
        segment: &Segment,
        index: &IndexSettings,
        batch: Option<&ContractBatch>,
    ) -> Result<(), StoreError> {
        Ok(self.write_segment(segment, index, batch).await?)
    }
}
