//! Asking for the head, at the configured interval or at the chain's own pace.

use std::time::{Duration, SystemTime};

use prism_domain::{
    Header,
    ports::{ChainSource, SourceError},
};
use tokio::time::Instant;

use super::cadence::{Cadence, SHORTEST_PAUSE};

/// How many blocks before the first head are read for their times.
const HISTORY: u64 = 4;

pub(crate) enum Polling {
    Every(Duration),
    Paced(Box<Cadence>),
}

impl Polling {
    pub(crate) fn new(interval: Option<Duration>) -> Self {
        interval.map_or_else(|| Self::Paced(Box::default()), Self::Every)
    }

    pub(crate) async fn head(&mut self, source: &dyn ChainSource) -> Result<Header, SourceError> {
        let head = source.head().await?;
        let (now, clock) = (Instant::now(), SystemTime::now());
        if let Self::Paced(cadence) = self {
            if let Some(parent) = head.number.checked_sub(1).filter(|_| cadence.is_new()) {
                // Without them it only takes a few blocks longer to find the pace.
                let history = source.headers(head.number.saturating_sub(HISTORY)..=parent).await;
                cadence.learn_from(&[history.unwrap_or_default(), vec![head.clone()]].concat());
            }
            cadence.polled(&head, now, clock);
        }
        Ok(head)
    }

    pub(crate) fn signalled(&mut self) {
        if let Self::Paced(cadence) = self {
            cadence.signalled(Instant::now());
        }
    }

    /// How long to wait for a signal before the next poll.
    pub(crate) fn pause(&self) -> Duration {
        match self {
            Self::Every(interval) => *interval,
            Self::Paced(cadence) => cadence.pause(Instant::now()),
        }
    }

    /// The pause where something is to be looked at again soon, though within `longest`.
    pub(crate) fn short_pause(&self, longest: Duration) -> Duration {
        longest.min(if let Self::Every(interval) = self { *interval } else { SHORTEST_PAUSE })
    }

    /// The time from block to block, where polls go by it.
    pub(crate) fn block_time(&self) -> Option<Duration> {
        if let Self::Paced(cadence) = self { cadence.block_time() } else { None }
    }
}
