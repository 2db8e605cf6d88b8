//! When to ask about finality.

use std::time::Duration;

use prism_domain::{
    BlockRef, ChainError, Position,
    internal::{Finality, FinalityOutcome, FinalityTracker},
    ports::StoreError,
};
use tokio::time::Instant;

use super::Polling;

/// The least time between two questions while the chain moves, and the most while it doesn't.
const SPACING: Duration = Duration::from_millis(500);
const LIFETIME: Duration = Duration::from_secs(10);
/// Where finality trails the head by more blocks than this, a question every other block will do.
const SLOW_FINALITY: u64 = 8;

/// A node that can't tell what is final stalls finality, and not ingestion.
pub(super) struct FinalityWatch {
    pub tracker: FinalityTracker,
    /// Whether a refresh costs a call, as it does unless finality is a depth.
    asks_the_node: bool,
    /// The head and the tip at the last refresh, and its time.
    basis: Option<((BlockRef, Option<BlockRef>), Instant)>,
    /// Why the marker can't move.
    pub trouble: Option<String>,
}

#[derive(PartialEq)]
pub(super) enum Refresh {
    Done,
    /// The node's chain differs from the stored one.
    Disputed,
    /// Nothing has changed since the last, or too little to be worth a call.
    Needless,
    /// The chain has moved, but the last was too recent.
    Postponed,
}

impl FinalityWatch {
    pub(super) fn new(tracker: FinalityTracker, rule: Finality) -> Self {
        let asks_the_node = !matches!(rule, Finality::Depth(_));
        Self { tracker, asks_the_node, basis: None, trouble: None }
    }

    /// Makes the next refresh due at once.
    pub(super) fn forget(&mut self) {
        self.basis = None;
    }

    pub(super) async fn refresh(
        &mut self,
        position: &Position,
        head: BlockRef,
        finished: bool,
        polling: &Polling,
    ) -> Result<Refresh, StoreError> {
        let basis = (head, position.tip);
        let lag = head.number.saturating_sub(position.finalized.unwrap_or(0));
        let is_slow = self.asks_the_node && lag > SLOW_FINALITY && !finished;
        let block_time = polling.block_time().filter(|_| is_slow).unwrap_or_default();
        match self.basis {
            Some((_, at)) if at.elapsed() < block_time * 3 / 2 => return Ok(Refresh::Needless),
            Some((known, at))
                if known == basis && self.trouble.is_none() && at.elapsed() < LIFETIME =>
            {
                return Ok(Refresh::Needless);
            }
            Some((_, at)) if !finished && at.elapsed() < polling.short_pause(SPACING) => {
                return Ok(Refresh::Postponed);
            }
            _ => {}
        }
        let (refresh, trouble) = match self.tracker.refresh(position, head.number, finished).await {
            Ok(FinalityOutcome::Current) => (Refresh::Done, None),
            Ok(FinalityOutcome::Stalled(tag)) => {
                (Refresh::Done, Some(format!("the node does not serve the `{}` tag", tag.as_str())))
            }
            Ok(FinalityOutcome::Disputed(number)) => (
                Refresh::Disputed,
                Some(format!("the node's chain at block {number} is not the stored one")),
            ),
            Err(ChainError::Source(error)) => (Refresh::Done, Some(error.to_string())),
            Err(ChainError::Store(error)) => return Err(error),
        };
        self.trouble = trouble.map(|trouble| format!("finality is stalled: {trouble}"));
        self.basis = Some((basis, Instant::now()));
        Ok(refresh)
    }
}
