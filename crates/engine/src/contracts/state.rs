//! What the backfill knows of one contract.

use std::{ops::Range, time::Duration};

use futures_util::future::MaybeDone;
use prism_domain::{
    BlockNumber, ChainError,
    internal::{Checkpoint, Contract, Coverage, Generation},
    ports::StoreError,
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Need, Span, children::ChildCache};
use crate::{
    Backoff,
    progress::{ContractProgress, failure_condition},
};

/// A contract this close to where it may go has caught up.
const CAUGHT_UP_WITHIN: u64 = 64;
/// One that has failed for this long goes on alone, so that it holds up no other. An endpoint's
/// trouble is seldom with one contract.
const SHARED_STORE_TROUBLE: Duration = Duration::from_secs(5);
const SHARED_SOURCE_TROUBLE: Duration = Duration::from_secs(30);

pub(super) type Task<T> = MaybeDone<AbortOnDropHandle<T>>;

/// Its look-up indexes. A build may wait for hours for a backup to end, so it is a task of its own.
#[derive(Default)]
pub(super) enum Indexes {
    #[default]
    Missing,
    Building(Task<Result<(), StoreError>>),
    Built,
}

#[derive(Default)]
pub(super) struct ContractState {
    pub generation: Generation,
    /// The blocks that it lacks, of those that it may have now.
    pub missing: Range<BlockNumber>,
    pub has_caught_up: bool,
    /// Its indexes would slow the filling down, so they wait.
    pub has_gaps: bool,
    pub children: ChildCache,
    pub span: Span,
    pub indexes: Indexes,
    /// Whether a filter that it shared has matched many logs that nobody wanted.
    pub needs_own_topics: bool,
    /// Set from a failure until the next success.
    pub retry_at: Option<Instant>,
    alone_from: Option<Instant>,
    backoff: Backoff,
    pub progress: ContractProgress,
}

impl ContractState {
    /// Compares its coverage with what the config wants. Returns whether what was fetched for it
    /// still holds.
    pub(super) fn update(
        &mut self,
        contract: &Contract,
        checkpoint: &Checkpoint,
        coverage: &Coverage,
        end_block: Option<BlockNumber>,
    ) -> bool {
        let (position, chain_id) = (&coverage.network.position, coverage.network.spec.chain_id);
        self.has_gaps = coverage.gaps_of_contract(contract.name.as_str()).next().is_some();
        let (next, progress) = (checkpoint.next_block, &mut self.progress);
        let is_reindexed =
            std::mem::replace(&mut self.generation, checkpoint.generation) != checkpoint.generation;
        if is_reindexed {
            (self.indexes, progress.level) = (Indexes::Missing, false);
        }
        let holds =
            !is_reindexed && progress.epoch == position.epoch && progress.covered.end <= next;
        (progress.covered, progress.epoch) = (checkpoint.start_block..next, position.epoch);

        // Exclusive: where it may go in the end.
        let last = position.head.unwrap_or(0).min(end_block.unwrap_or(u64::MAX));
        let goal = contract.goal(chain_id, position).min(last + 1);
        self.missing = next..goal.min(position.tip.map_or(0, |tip| tip.number + 1));
        progress.has_ended = checkpoint.has_ended();
        progress.short_of_end = contract.safe_distance.on(chain_id) > 0
            && !progress.has_ended
            && end_block.is_some_and(|end| goal <= end);
        let (is_near, is_indexed) =
            (next + CAUGHT_UP_WITHIN >= goal, matches!(self.indexes, Indexes::Built));
        self.has_caught_up = is_near && self.missing.is_empty() && position.tip.is_some();
        progress.level = match self.has_caught_up {
            true => is_indexed || end_block.is_none(),
            false => progress.level && is_near,
        };
        if !holds
            || self.retry_at.is_none()
            || (self.missing.is_empty() && (is_indexed || self.has_gaps || !self.has_caught_up))
        {
            self.recover();
        }
        holds
    }

    pub(super) fn need(&self, contract: &Contract) -> Need {
        let mut need = Need::new(contract, &self.children.children, self.missing.clone());
        need.kind.take_if(|_| self.is_alone());
        if let (Some((_, topics)), true) = (&mut need.kind, self.needs_own_topics) {
            topics.extend(contract.topics());
        }
        need
    }

    pub(super) fn is_alone(&self) -> bool {
        self.alone_from.is_some_and(|from| from <= Instant::now())
    }

    pub(super) fn report(&mut self, error: &ChainError) {
        // A reorg that the follower has yet to see, or another writer, is no trouble.
        let is_trouble = *error != ChainError::Store(StoreError::Conflict);
        let condition = failure_condition(error.clone(), Some(self.progress.covered.end));
        self.progress.trouble = is_trouble.then_some(condition);
    }

    pub(super) fn fail(&mut self, error: &ChainError) {
        self.report(error);
        self.retry_at = Some(Instant::now() + self.backoff.pause());
        let patience = match error {
            ChainError::Store(StoreError::Conflict) => return,
            ChainError::Store(_) => SHARED_STORE_TROUBLE,
            ChainError::Source(_) => SHARED_SOURCE_TROUBLE,
        };
        self.alone_from.get_or_insert(Instant::now() + patience);
    }

    pub(super) fn recover(&mut self) {
        (self.retry_at, self.alone_from, self.backoff, self.progress.trouble) = <_>::default();
    }
}
