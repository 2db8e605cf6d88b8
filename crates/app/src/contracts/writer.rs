use std::sync::Arc;

use async_trait::async_trait;
use prism_domain::{
    Children, ContractBatch, IndexSettings, Segment,
    ports::{BlockWriter, ChainStore, StoreError},
};
use tokio::sync::{Mutex, watch};

use super::{Tracked, children::ChildCache};
use crate::follow::Tally;

/// The follower's writer. To each segment it adds the rows of the contracts that are level with it.
pub(crate) struct Writer {
    store: Arc<dyn ChainStore>,
    index: IndexSettings,
    riders: Vec<(Tracked, Mutex<ChildCache>)>,
    tally: Arc<Tally>,
    doorbell: watch::Sender<()>,
}

#[async_trait]
impl BlockWriter for Writer {
    async fn append(&self, segment: &Segment) -> Result<(), StoreError> {
        if self.has_riders() {
            self.append_with_riders(segment).await
        } else {
            self.store.append(segment).await
        }?;
        self.tally.blocks(segment, &self.index);
        self.doorbell.send_replace(());
        Ok(())
    }
}

impl Writer {
    pub(crate) fn new(
        store: Arc<dyn ChainStore>,
        index: IndexSettings,
        riders: impl Iterator<Item = Tracked>,
        tally: Arc<Tally>,
        doorbell: watch::Sender<()>,
    ) -> Self {
        Self {
            store,
            index,
            riders: riders.map(|tracked| (tracked, Mutex::default())).collect(),
            tally,
            doorbell,
        }
    }

    pub(crate) fn has_riders(&self) -> bool {
        !self.riders.is_empty()
    }

    async fn append_with_riders(&self, segment: &Segment) -> Result<(), StoreError> {
        let (position, checkpoints) = self.store.checkpoints_with_generations().await?;
        let (mut batches, mut generations) = (Vec::new(), Vec::new());
        for (Tracked { contract, fingerprint, distance }, cache) in &self.riders {
            let checkpoint = checkpoints
                .iter()
                .find(|(it, _)| it.contract == contract.name && *it.fingerprint == **fingerprint);
            let safe = if *distance == 0 {
                Some(u64::MAX)
            } else {
                position.head.and_then(|head| head.checked_sub(*distance))
            };
            let Some(((checkpoint, generation), safe)) = checkpoint.zip(safe) else { continue };
            let range = checkpoint.next_block..=safe.min(segment.tip().number);
            if range.is_empty() || checkpoint.next_block < segment.first().number {
                continue;
            }
            let history = (position.epoch, *generation);
            let known = cache.lock().await.at(&*self.store, contract, history, checkpoint).await?;
            let (mut children, mut blocks) = (Children::default(), Vec::new());
            for rows in segment.blocks().iter().filter(|rows| range.contains(&rows.header.number)) {
                let misfits =
                    contract.discover(rows.header.number, &rows.logs, &known, &mut children);
                blocks.push(
                    contract
                        .extract(
                            rows.header.id(),
                            rows.header.timestamp,
                            &rows.logs,
                            &known,
                            &children,
                        )
                        .keeping(misfits),
                );
            }
            generations.push(*generation);
            batches.push(ContractBatch {
                contract: contract.name.clone(),
                fingerprint: fingerprint.clone(),
                range,
                blocks,
                children,
            });
        }
        self.store.append_in_generations(segment, &batches, position.epoch, &generations).await?;
        batches.iter().for_each(|batch| self.tally.events(batch));
        Ok(())
    }
}
