//! When to try again, and when to say so again.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const FREE_SETBACKS: u32 = 3;
/// A fetch is two calls.
const FETCH_PRICE: Duration = Duration::from_millis(1_500);
const LONGEST_SETBACK: Duration = Duration::from_secs(90);

/// When to take the next step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NextStep {
    Now,
    /// At the next poll or signal.
    Poll,
    /// Likewise, but within a second however seldom it polls.
    Soon,
    /// Soon, but not on a signal: a doubt is settled by time passing.
    Doubt,
    /// After a pause that grows with each failure.
    Retry,
}

/// Pauses that double, up to a limit.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: FIRST_RETRY, longest }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        pause
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(LONGEST_RETRY)
    }
}

/// Repeats `attempt` until it succeeds, or has failed for `patience`.
pub async fn patiently<T, E>(
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, E> {
    let (mut failing_since, mut backoff) = (None, Backoff::default());
    loop {
        match attempt().await {
            Err(_) if failing_since.get_or_insert_with(Instant::now).elapsed() < patience => {
                tokio::time::sleep(backoff.pause()).await;
            }
            outcome => return outcome,
        }
    }
}

/// The pauses of a follower that gets nowhere. Where it fetches blocks only to drop them, as when
/// it can't write, it waits long enough to make less than two calls a second.
#[derive(Default)]
pub(crate) struct Setbacks {
    backoff: Backoff,
    count: u32,
}

impl Setbacks {
    pub(crate) fn pause(&mut self, fetches: u32) -> Duration {
        self.count += 1;
        let wasted = if self.count > FREE_SETBACKS { fetches } else { 0 };
        self.backoff.pause().max(FETCH_PRICE.saturating_mul(wasted).min(LONGEST_SETBACK))
    }
}

/// Lets a new block go before history, with which it shares the processor and the database.
#[derive(Clone, Default)]
pub struct RightOfWay(watch::Sender<Option<Instant>>);

impl RightOfWay {
    /// About as long as storing a block and sending it takes.
    const TERM: Duration = Duration::from_millis(40);

    pub(crate) fn claim(&self) {
        self.0.send_replace(Some(Instant::now() + Self::TERM));
    }

    /// For two claims at most, so that history moves on the fastest chain too.
    pub(crate) async fn give_way(&self) {
        for _ in 0..2 {
            let Some(end) = self.0.borrow().filter(|end| *end > Instant::now()) else { return };
            sleep_until(end).await;
        }
    }
}

/// Keeps a lasting trouble from flooding the log.
#[derive(Default)]
pub struct Complaints(Option<(String, Instant)>);

impl Complaints {
    /// True at first, then every few seconds if the wording changes, or else once a minute.
    pub fn is_due(&mut self, complaint: &str) -> bool {
        let due = self.0.as_ref().is_none_or(|(last, at)| {
            at.elapsed().as_secs() >= if last == complaint { 60 } else { 5 }
        });
        if due {
            self.0 = Some((complaint.to_owned(), Instant::now()));
        }
        due
    }
}
