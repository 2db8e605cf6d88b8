use std::sync::Arc;

use prism_domain::{
    BlockNumber, Checkpoint, Children, Contract, Emitters, Epoch,
    ports::{ChainStore, Generation, StoreError},
};

/// A factory's children, mirrored from the store. It only ever learns what has been committed.
#[derive(Default)]
pub(super) struct ChildCache {
    children: Arc<Children>,
    /// The history, and the checkpoint in it, that it is complete for. Within one epoch and one
    /// generation, children are only ever added, above the checkpoint.
    loaded: Option<((Epoch, Generation), BlockNumber)>,
}

impl ChildCache {
    /// The children created below `checkpoint`.
    pub(super) async fn at(
        &mut self,
        store: &dyn ChainStore,
        contract: &Contract,
        history: (Epoch, Generation),
        checkpoint: &Checkpoint,
    ) -> Result<Arc<Children>, StoreError> {
        let next = checkpoint.next_block;
        if matches!(contract.emitters, Emitters::Children(_))
            && self.loaded != Some((history, next))
        {
            let from = match self.loaded.take() {
                Some((known, from)) if known == history && from < next => from,
                _ => {
                    self.children = Arc::default();
                    0
                }
            };
            if let Some(last) = next.checked_sub(1) {
                let more = store.children(&contract.name, from..=last).await?;
                Arc::make_mut(&mut self.children).extend(more);
            }
            self.loaded = Some((history, next));
        }
        Ok(self.children.clone())
    }
}
