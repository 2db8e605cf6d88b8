//! Bringing one contract from its checkpoint up to the stored tip.

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc};

use prism_domain::{
    BlockNumber, BlockRef, ChainError, Children, Condition, ContractBatch, Epoch, Position,
    ports::{ChainSource, ChainStore, Generation, SourceError, SourceFault, StoreError},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Span, Tracked,
    children::ChildCache,
    fetch::{PRELUDE, fetch_batch, witness_from},
    indexing::Indexing,
};
use crate::follow::{Pace, Tally, failure_condition};

const IN_FLIGHT: usize = 4;
/// A contract this close to where it may go has caught up.
const CAUGHT_UP_WITHIN: u64 = 64;

/// Where a contract stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ContractProgress {
    /// Its start, and the first block that its tables don't cover, as of `epoch`.
    pub covered: std::ops::Range<BlockNumber>,
    pub epoch: Epoch,
    /// Whether it has caught up. With an end block, it also has to have its indexes.
    pub level: bool,
    /// Whether its safe distance keeps it from the end block.
    pub short_of_end: bool,
    pub trouble: Option<Condition>,
}

type Fetch = (RangeInclusive<BlockNumber>, AbortOnDropHandle<Result<ContractBatch, SourceError>>);

pub(crate) struct CatchUp {
    tracked: Tracked,
    end_block: Option<BlockNumber>,
    source: Arc<dyn ChainSource>,
    store: Arc<dyn ChainStore>,
    /// What the queue and the indexes belong to.
    generation: Generation,
    children: ChildCache,
    indexing: Indexing,
    span: Span,
    tally: Arc<Tally>,
    /// The ranges being fetched ahead, in order. One that fails or is cut short leaves a gap.
    queue: VecDeque<Fetch>,
    /// The ancestors of the network's first block, as far as they were needed.
    prelude: Vec<BlockRef>,
    progress: ContractProgress,
}

impl CatchUp {
    pub(crate) fn new(
        tracked: Tracked,
        end_block: Option<BlockNumber>,
        source: Arc<dyn ChainSource>,
        store: Arc<dyn ChainStore>,
        tally: Arc<Tally>,
    ) -> Self {
        let (generation, children, indexing, span, queue, prelude, progress) = <_>::default();
        Self {
            tracked,
            end_block,
            source,
            store,
            generation,
            children,
            indexing,
            span,
            tally,
            queue,
            prelude,
            progress,
        }
    }

    /// Commits at most one batch. Dropping it at any point loses nothing.
    pub(crate) async fn step(&mut self) -> (ContractProgress, Pace) {
        let outcome = self.advance().await;
        self.progress.trouble = match &outcome {
            // A reorg that the follower has yet to see, or another instance.
            Ok(_) | Err(ChainError::Store(StoreError::Conflict)) => None,
            Err(error) => Some(failure_condition(error.clone(), Some(self.progress.covered.end))),
        };
        if matches!(outcome, Err(ChainError::Store(_))) {
            self.queue.clear();
        }
        (self.progress.clone(), outcome.unwrap_or(Pace::Retry))
    }

    async fn advance(&mut self) -> Result<Pace, ChainError> {
        let Tracked { contract, fingerprint, distance } = self.tracked.clone();
        let (position, checkpoints) = self.store.checkpoints_with_generations().await?;
        let checkpoint = checkpoints
            .iter()
            .find(|(it, _)| it.contract == contract.name && *it.fingerprint == *fingerprint);
        let &(ref checkpoint, generation) = checkpoint.ok_or_else(|| {
            StoreError::Refused(
                "it was reindexed with another definition; restart prism with that config".into(),
            )
        })?;
        let next = checkpoint.next_block;
        let is_reindexed = std::mem::replace(&mut self.generation, generation) != generation;
        if is_reindexed {
            (self.indexing, self.progress.level) = (Indexing::Due, false);
        }
        if is_reindexed
            || position.epoch != self.progress.epoch
            || self.queue.front().is_some_and(|(range, _)| *range.start() < next)
            || checkpoint.next_block < self.progress.covered.end
        {
            self.queue.clear();
            self.prelude.clear();
        }
        (self.progress.covered, self.progress.epoch) =
            (checkpoint.start_block..next, position.epoch);

        // Both are exclusive: where it may go in the end, and where it may go now.
        let goal = position
            .head
            .map_or(0, |head| (head + 1).saturating_sub(distance))
            .min(self.end_block.map_or(u64::MAX, |end| end + 1));
        let reach = goal.min(position.tip.map_or(0, |tip| tip.number + 1));
        self.progress.short_of_end = distance > 0 && self.end_block.is_some_and(|end| goal <= end);
        self.progress.level &= next + CAUGHT_UP_WITHIN >= goal;
        if next >= reach {
            if position.tip.is_none() || next + CAUGHT_UP_WITHIN < goal {
                return Ok(Pace::Poll);
            }
            let is_indexed = self.indexing.advance(&self.store, &contract).await?;
            self.progress.level = is_indexed || self.end_block.is_none();
            return Ok(if is_indexed { Pace::Poll } else { Pace::Soon });
        }

        let history = (position.epoch, generation);
        let known = self.children.at(&*self.store, &contract, history, checkpoint).await?;
        self.fill_queue(next..reach, &known, witness_from(&position));
        let Some((asked, fetch)) = self.queue.pop_front() else { return Ok(Pace::Poll) };
        let batch = fetch
            .await
            .map_err(|panic| self.fault(SourceFault::Unavailable(panic.to_string())))??;
        self.span.adjust(&asked, &batch);
        self.tie_to_first_block(&batch, &position).await?;
        self.store.commit_in_generation(&batch, position.epoch, generation).await?;
        self.tally.events(&batch);
        self.progress.covered.end = batch.range.end() + 1;
        Ok(Pace::Now)
    }

    fn fill_queue(
        &mut self,
        wanted: std::ops::Range<BlockNumber>,
        known: &Arc<Children>,
        witness_from: BlockNumber,
    ) {
        // What a factory's range asks for depends on the children of the one before.
        let is_factory = self.tracked.contract.factory_filter().is_some();
        let depth = if is_factory || !self.span.is_settled() { 1 } else { IN_FLIGHT };
        let mut first = wanted.start;
        for at in 0..depth {
            let end = self.queue.get(at).map_or(u64::MAX, |(range, _)| *range.start());
            let end = end.min(wanted.end);
            if first < end {
                let range = self.span.range(first, end);
                let (source, tracked, known, asked) =
                    (self.source.clone(), self.tracked.clone(), known.clone(), range.clone());
                let fetch = tokio::spawn(async move {
                    fetch_batch(&*source, &tracked, &known, asked, witness_from).await
                });
                self.queue.insert(at, (range, AbortOnDropHandle::new(fetch)));
            }
            let Some((range, _)) = self.queue.get(at) else { return };
            first = range.end() + 1;
        }
    }

    /// No stored hash vouches for a block below the network's start. One that isn't final has to
    /// be an ancestor of the first stored block.
    async fn tie_to_first_block(
        &mut self,
        batch: &ContractBatch,
        position: &Position,
    ) -> Result<(), ChainError> {
        let start = position.start_block;
        let loose =
            position.finalized.map_or(0, |block| block + 1).max(start.saturating_sub(PRELUDE))
                ..start;
        let blocks: Vec<_> = batch
            .blocks
            .iter()
            .map(|block| block.id)
            .filter(|id| loose.contains(&id.number))
            .collect();
        let Some(lowest) = blocks.first() else { return Ok(()) };
        if self.prelude.first().is_none_or(|known| known.number > lowest.number) {
            self.prelude = self
                .source
                .headers(lowest.number..=start)
                .await?
                .iter()
                .map(|header| header.id())
                .collect();
        }
        let is_ancestor = |id: &BlockRef| {
            self.prelude
                .binary_search_by_key(&id.number, |it| it.number)
                .is_ok_and(|at| self.prelude[at] == *id)
        };
        if self.store.hashes(start..=start).await?.last() != self.prelude.last()
            || !blocks.iter().all(is_ancestor)
        {
            self.prelude.clear();
            return Err(StoreError::Conflict.into());
        }
        Ok(())
    }

    fn fault(&self, fault: SourceFault) -> SourceError {
        SourceError { endpoint: self.source.endpoint(), fault }
    }
}
