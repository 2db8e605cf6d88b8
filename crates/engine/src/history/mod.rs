//! Filling one network's gaps, from the top down, beside its follower.

mod events;
mod tables;

use prism_domain::{ChainError, internal::Condition, ports::StoreError};
use tokio::time::Instant;

pub use self::{events::EventHistory, tables::TableHistory};
use crate::{Backoff, progress::failure_condition};

/// What has gone wrong with a gap since its last success.
#[derive(Default)]
struct Setback {
    count: u32,
    backoff: Backoff,
    retry_at: Option<Instant>,
    trouble: Option<Condition>,
}

impl Setback {
    fn note(&mut self, name: &str, block: u64, error: &ChainError) {
        self.retry_at = Some(Instant::now() + self.backoff.pause());
        // A reorg or another addition has come between, which is no trouble.
        if *error != ChainError::Store(StoreError::Conflict) {
            let mut trouble = failure_condition(error.clone(), Some(block));
            trouble.reason = trouble.reason.map(|why| format!("the history of `{name}`: {why}"));
            (self.count, self.trouble) = (self.count + 1, Some(trouble));
        }
    }

    fn is_over(&self) -> bool {
        self.retry_at <= Some(Instant::now())
    }
}
