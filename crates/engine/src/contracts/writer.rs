use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use prism_domain::{
    Name,
    internal::{
        BatchPart, BlockNeeds, BlockWriter, Checkpoint, ContractBatch, NetworkSpec, NetworkStore,
        Segment,
    },
    ports::StoreError,
};
use tokio::sync::{Mutex, watch};

use super::ChildCache;
use crate::NetworkMetrics;

/// The follower's writer. To each segment it adds the rows of the contracts that are level with it.
pub(crate) struct Writer {
    pub store: NetworkStore,
    pub spec: NetworkSpec,
    /// What the segments have for contracts. One that needs more is left to the backfill.
    pub kept: BlockNeeds,
    pub children: Mutex<HashMap<Name, ChildCache>>,
    pub metrics: Arc<NetworkMetrics>,
    pub committed: watch::Sender<()>,
}

#[async_trait]
impl BlockWriter for Writer {
    async fn append(&self, segment: &Segment) -> Result<(), StoreError> {
        let batch = if self.kept.logs { Some(self.batch_for(segment).await?) } else { None };
        self.store.writer.append(segment, &self.spec.index, batch.as_ref()).await?;
        batch.iter().for_each(|batch| self.metrics.events(batch));
        self.metrics.blocks(segment, &self.spec.index, self.spec.index.tables());
        self.committed.send_replace(());
        Ok(())
    }
}

impl Writer {
    async fn batch_for(&self, segment: &Segment) -> Result<ContractBatch, StoreError> {
        let (position, checkpoints) = self.store.coverage.checkpoints().await?;
        let (mut batch, mut children) =
            (ContractBatch::new(position.epoch, Vec::new()), self.children.lock().await);
        for (contract, checkpoint) in Vec::from_iter(Checkpoint::followed(&checkpoints)) {
            let next = checkpoint.next_block;
            let end = contract.goal(self.spec.chain_id, &position).min(segment.tip().number + 1);
            if (segment.first().number..end).contains(&next)
                && (self.kept.senders || !contract.with_sender)
            {
                let cache = children.entry(contract.name.clone()).or_default();
                cache.update(&self.store, contract, position.epoch, checkpoint).await?;
                let (contract, known) = (contract.clone(), cache.children.clone());
                batch.parts.push(BatchPart::new(
                    contract,
                    checkpoint.generation,
                    next..=end - 1,
                    known,
                ));
            }
        }
        segment.blocks().iter().for_each(|block| batch.add_whole(block));
        Ok(batch)
    }
}
