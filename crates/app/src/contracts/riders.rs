use std::sync::Arc;

use async_trait::async_trait;
use prism_domain::{
    Children, ContractBatch, Segment,
    ports::{BlockWriter, ChainStore, StoreError},
};
use tokio::sync::Mutex;

use super::{Tracked, children::ChildCache};

/// A writer that adds, to each segment, the rows of the contracts that are level with it.
pub(crate) struct Riders {
    store: Arc<dyn ChainStore>,
    contracts: Mutex<Vec<(Tracked, ChildCache)>>,
}

impl Riders {
    pub(crate) fn new(
        store: Arc<dyn ChainStore>,
        contracts: impl Iterator<Item = Tracked>,
    ) -> Self {
        Self {
            store,
            contracts: Mutex::new(
                contracts.map(|tracked| (tracked, ChildCache::default())).collect(),
            ),
        }
    }
}

#[async_trait]
impl BlockWriter for Riders {
    async fn append(&self, segment: &Segment) -> Result<(), StoreError> {
        let (position, checkpoints) = self.store.checkpoints().await?;
        let mut batches = Vec::new();
        for (Tracked { contract, fingerprint, distance }, cache) in
            self.contracts.lock().await.iter_mut()
        {
            let checkpoint = checkpoints
                .iter()
                .find(|it| it.contract == contract.name && *it.fingerprint == **fingerprint);
            let safe = if *distance == 0 {
                Some(u64::MAX)
            } else {
                position.head.and_then(|head| head.checked_sub(*distance))
            };
            let Some((checkpoint, safe)) = checkpoint.zip(safe) else { continue };
            let range = checkpoint.next_block..=safe.min(segment.tip().number);
            if range.is_empty() || checkpoint.next_block < segment.first().number {
                continue;
            }
            let known = cache.at(&*self.store, contract, position.epoch, checkpoint).await?;
            let (mut children, mut blocks) = (Children::default(), Vec::new());
            for rows in segment.blocks().iter().filter(|rows| range.contains(&rows.header.number)) {
                contract.discover(rows.header.number, &rows.logs, &known, &mut children);
                blocks.push(contract.extract(
                    rows.header.id(),
                    rows.header.timestamp,
                    &rows.logs,
                    &known,
                    &children,
                ));
            }
            batches.push(ContractBatch {
                contract: contract.name.clone(),
                fingerprint: fingerprint.clone(),
                range,
                blocks,
                children,
            });
        }
        self.store.append_with(segment, &batches, position.epoch).await
    }
}
