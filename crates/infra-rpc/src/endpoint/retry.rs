//! How often a request is repeated as it is.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use super::{Failure, Kind, Terms};

/// Together they outlast the one-second window of a rate limit.
const PAUSES_MS: [u64; 4] = [20, 100, 400, 1_000];

/// With answers to lose, a request outwaits a rate limit that is counted by the minute or, where
/// nothing speaks of one, by ten seconds.
pub(super) const SERIES_PATIENCE: Duration = Duration::from_secs(65);
const UNEXPLAINED_PATIENCE: Duration = Duration::from_secs(12);
const SERIES_PAUSE: Duration = Duration::from_secs(2);

/// How requests like this one have fared at the endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TrackRecord {
    /// Every node answers them, and giving up on one costs little.
    Routine,
    /// They were answered, and what would take their place is dearer.
    Proven,
    /// None was answered yet, so the method or the size may be what is refused.
    Untried,
    /// They failed where another method worked.
    Failing,
}

impl TrackRecord {
    /// Whether a failure suggests that the endpoint has too much to do.
    pub(super) fn expects_answer(self) -> bool {
        matches!(self, Self::Routine | Self::Proven)
    }

    /// How many repeats a request gets that can't be made smaller.
    fn repeats(self, failure: &Failure) -> usize {
        match (self, failure.kind) {
            _ if failure.ends_the_attempt() => 0,
            (_, Kind::Oversized) => 0,
            (Self::Untried | Self::Failing, Kind::NoSuchMethod | Kind::InvalidParams) => 0,
            (Self::Failing, _) => 1,
            // A null may be for a block that is gone, and a reorg shouldn't wait long.
            (Self::Proven, Kind::Null) => 3,
            (Self::Proven, _) | (_, Kind::Throttled) => PAUSES_MS.len(),
            _ => 2,
        }
    }
}

/// The repeats of one request so far.
#[derive(Default)]
pub(super) struct Repeats(usize);

impl Repeats {
    /// Pauses before another, unless there have been `most`.
    pub(super) async fn allow(&mut self, most: usize) -> bool {
        let Some(pause) = PAUSES_MS.get(self.0).filter(|_| self.0 < most) else { return false };
        self.0 += 1;
        tokio::time::sleep(Duration::from_millis(*pause)).await;
        true
    }

    /// As [`allow`](Self::allow), for a request that can't be made smaller.
    pub(super) async fn allow_last(&mut self, failure: &Failure, terms: Terms) -> bool {
        if self.allow(terms.record.repeats(failure)).await {
            return true;
        }
        let patience = match failure.kind {
            _ if !terms.is_part_of_series || failure.ends_the_attempt() => return false,
            Kind::Null | Kind::Oversized => return false,
            Kind::Throttled => SERIES_PATIENCE,
            _ => UNEXPLAINED_PATIENCE,
        };
        self.0 += 1;
        let is_patient = SERIES_PAUSE * self.0.saturating_sub(PAUSES_MS.len()) as u32 <= patience;
        if is_patient {
            tokio::time::sleep(SERIES_PAUSE).await;
        }
        is_patient
    }
}

/// Tells a rate limit's long `Retry-After` from one that a size or a method always gets.
#[derive(Default)]
pub(super) struct LongWaits(AtomicBool);

impl LongWaits {
    /// Whether `failure`, which ends the attempt, counts against the size or the method. A wait
    /// does so only if nothing was answered since the last.
    pub(super) fn blames_request(&self, failure: &Failure) -> bool {
        failure.sent && (failure.wait.is_none() || self.0.swap(true, Ordering::Relaxed))
    }

    pub(super) fn answered(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}
