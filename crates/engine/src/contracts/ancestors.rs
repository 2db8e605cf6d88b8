use prism_domain::{
    BlockRef, ChainError, Position,
    internal::{ContractBatch, NetworkStore, unanchored},
    ports::{ChainSource, StoreError},
};

/// The ancestors of the network's first block, as far down as they have been fetched.
#[derive(Default)]
pub(crate) struct Ancestors(Vec<BlockRef>);

impl Ancestors {
    /// A block below the network's start that isn't final has to be an ancestor of the first.
    pub(crate) async fn tie(
        &mut self,
        batch: &ContractBatch,
        position: &Position,
        source: &dyn ChainSource,
        store: &NetworkStore,
    ) -> Result<(), ChainError> {
        let (start, loose, known) = (position.start_block, unanchored(position), &mut self.0);
        let ids = batch.blocks.iter().map(|block| block.id);
        let blocks: Vec<_> = ids.filter(|id| loose.contains(&id.number)).collect();
        let Some(lowest) = blocks.first() else { return Ok(()) };
        let first = store.blocks.hashes(start..=start).await?.pop();
        if known.last() != first.as_ref()
            || known.first().is_none_or(|it| it.number > lowest.number)
        {
            let headers = source.headers(lowest.number..=start).await?;
            *known = headers.iter().map(|header| header.id()).collect();
        }
        let is_ancestor = |id: &BlockRef| {
            known.binary_search_by_key(&id.number, |it| it.number).is_ok_and(|at| known[at] == *id)
        };
        match known.last() == first.as_ref() && blocks.iter().all(is_ancestor) {
            true => Ok(()),
            false => Err(StoreError::Conflict.into()),
        }
    }
}
