use std::sync::Arc;

use async_trait::async_trait;
use prism_domain::{
    internal::{BatchPart, BlockWriter, ContractBatch, IndexSettings, NetworkStore, Segment},
    ports::StoreError,
};
use tokio::sync::{Mutex, watch};

use super::{Tracked, children::ChildCache};
use crate::NetworkMetrics;

/// The follower's writer. To each segment it adds the rows of the contracts that are level with it.
pub(crate) struct Writer {
    pub store: NetworkStore,
    pub index: IndexSettings,
    pub live_contracts: Vec<(Tracked, Mutex<ChildCache>)>,
    pub metrics: Arc<NetworkMetrics>,
    pub committed: watch::Sender<()>,
}

#[async_trait]
impl BlockWriter for Writer {
    async fn append(&self, segment: &Segment) -> Result<(), StoreError> {
        if self.live_contracts.is_empty() {
            self.store.writer.append(segment).await?;
        } else {
            let batch = self.batch_for(segment).await?;
            self.store.contracts.append_with(segment, &batch).await?;
            self.metrics.events(&batch);
        }
        self.metrics.blocks(segment, &self.index);
        self.committed.send_replace(());
        Ok(())
    }
}

impl Writer {
    async fn batch_for(&self, segment: &Segment) -> Result<ContractBatch, StoreError> {
        let (position, checkpoints) = self.store.coverage.checkpoints().await?;
        let mut batch = ContractBatch::new(position.epoch, Vec::new());
        for (tracked, cache) in &self.live_contracts {
            let safe = match tracked.distance {
                0 => Some(u64::MAX),
                distance => position.head.and_then(|head| head.checked_sub(distance)),
            };
            let Some((checkpoint, safe)) = tracked.checkpoint(&checkpoints).zip(safe) else {
                continue;
            };
            let range = checkpoint.next_block..=safe.min(segment.tip().number);
            if !range.is_empty() && checkpoint.next_block >= segment.first().number {
                let (mut cache, contract) = (cache.lock().await, tracked.contract.clone());
                cache.update(&self.store, &contract, position.epoch, checkpoint).await?;
                let known = cache.children.clone();
                batch.parts.push(BatchPart::new(contract, checkpoint.generation, range, known));
            }
        }
        for block in segment.blocks() {
            batch.discover(block.header.number, &block.logs);
            batch.add(block.header.id(), block.header.timestamp, &block.logs);
        }
        Ok(batch)
    }
}
