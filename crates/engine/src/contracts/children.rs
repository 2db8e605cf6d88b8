use std::sync::Arc;

use prism_domain::{
    BlockNumber, Epoch, ReorgSource,
    internal::{Checkpoint, Children, Contract, Emitters, Generation, NetworkStore},
    ports::StoreError,
};

/// A factory's children, mirrored from the store. It only ever learns what has been committed.
#[derive(Default)]
pub(crate) struct ChildCache {
    pub children: Arc<Children>,
    /// The history, and the block in it, up to which it is complete. Within one epoch and one
    /// generation, children are only ever added, above the checkpoint.
    loaded: (Epoch, Generation, BlockNumber),
}

impl ChildCache {
    /// Makes it hold the children created below `checkpoint`. It reads only those that are new to
    /// it, or that a reorg may have replaced.
    pub(crate) async fn update(
        &mut self,
        store: &NetworkStore,
        contract: &Contract,
        epoch: Epoch,
        checkpoint: &Checkpoint,
    ) -> Result<(), StoreError> {
        let (next, wanted) =
            (checkpoint.next_block, (epoch, checkpoint.generation, checkpoint.next_block));
        if !matches!(contract.emitters, Emitters::Children(_)) || self.loaded == wanted {
            return Ok(());
        }
        let (mut seen, generation, complete_below) = self.loaded;
        let is_comparable = generation == checkpoint.generation && seen <= epoch;
        let mut from = if is_comparable { complete_below.min(next) } else { 0 };
        while seen < epoch && from > 0 {
            let reorg = store.reorgs.reorg_after(seen).await?.ok_or(StoreError::Conflict)?;
            let kept = if reorg.source == ReorgSource::Restore { 0 } else { reorg.fork_block + 1 };
            (seen, from) = (reorg.epoch, from.min(kept));
        }
        let more = match next.checked_sub(1).filter(|last| from <= *last) {
            Some(last) => store.coverage.children(&contract.name, from..=last).await?,
            None => Children::default(),
        };
        if from < complete_below {
            Arc::make_mut(&mut self.children).retain(|_, created| *created < from);
        }
        if !more.is_empty() {
            Arc::make_mut(&mut self.children).extend(more);
        }
        self.loaded = wanted;
        Ok(())
    }
}
