//! Pacing the requests to one endpoint.

use std::{num::NonZeroU32, sync::Mutex, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use crate::lock;

const FIRST_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 64;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// A longer `Retry-After` is more likely a mistake than a plan.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// Halves the concurrency when the endpoint is overloaded, and grows it back as calls succeed.
pub(super) struct Throttle {
    permits: Semaphore,
    /// The time that each call takes out of a configured rate.
    spacing: Duration,
    state: Mutex<State>,
}

struct State {
    concurrency: usize,
    /// Permits in use that are to be withdrawn when they come back.
    owed: usize,
    successes: usize,
    strikes: u32,
    overloaded_before: bool,
    paused_until: Instant,
    next_slot: Instant,
}

pub(super) struct Permit<'a>(Option<SemaphorePermit<'a>>, &'a Throttle);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.1.state);
        if let Some(permit) = self.0.take().filter(|_| state.owed > 0) {
            state.owed -= 1;
            permit.forget();
        }
    }
}

impl Throttle {
    pub(super) fn new(rate: Option<NonZeroU32>) -> Self {
        let now = Instant::now();
        Self {
            permits: Semaphore::new(FIRST_CONCURRENCY),
            spacing: rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.get()),
            state: Mutex::new(State {
                concurrency: FIRST_CONCURRENCY,
                owed: 0,
                successes: 0,
                strikes: 0,
                overloaded_before: false,
                paused_until: now,
                next_slot: now,
            }),
        }
    }

    /// Waits for the turn of a request with `calls` calls. `None` if a pause outlasts `patience`.
    pub(super) async fn admit(&self, calls: u32, patience: Instant) -> Option<Permit<'_>> {
        let permit = Permit(self.permits.acquire().await.ok(), self);
        loop {
            let now = Instant::now();
            let ready = {
                let mut state = lock(&self.state);
                if state.paused_until > patience.max(now) {
                    return None;
                }
                let ready = state.paused_until.max(state.next_slot);
                if ready <= now {
                    state.next_slot = now + self.spacing * calls;
                    return Some(permit);
                }
                ready
            };
            sleep_until(ready).await;
        }
    }

    pub(super) fn succeeded(&self) {
        let mut state = lock(&self.state);
        if state.paused_until > Instant::now() {
            return;
        }
        state.strikes = 0;
        state.successes += 1;
        // Until the endpoint first objects, every success earns a permit; then a whole round does.
        let earned = !state.overloaded_before || state.successes >= state.concurrency;
        if earned && state.concurrency < MAX_CONCURRENCY {
            (state.concurrency, state.successes) = (state.concurrency + 1, 0);
            match state.owed {
                0 => self.permits.add_permits(1),
                _ => state.owed -= 1,
            }
        }
    }

    /// Pauses for `wait`, or else for a jittered backoff.
    pub(super) fn overloaded(&self, wait: Option<Duration>) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        // The requests that were in flight together count as one objection.
        if state.paused_until <= now {
            let withdrawn = state.concurrency / 2;
            state.concurrency -= withdrawn;
            state.owed += withdrawn - self.permits.forget_permits(withdrawn);
            let backoff = (FIRST_BACKOFF * 2u32.pow(state.strikes.min(10))).min(MAX_BACKOFF);
            state.paused_until = now + backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            (state.strikes, state.successes, state.overloaded_before) =
                (state.strikes + 1, 0, true);
        }
        state.paused_until = state.paused_until.max(now + wait.unwrap_or_default().min(MAX_WAIT));
    }

    pub(super) fn pause_left(&self) -> Duration {
        lock(&self.state).paused_until.saturating_duration_since(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn concurrency_halves_once_per_objection_and_grows_back() {
        let throttle = Throttle::new(None);
        throttle.overloaded(None);
        throttle.overloaded(None);
        assert_eq!(throttle.permits.available_permits(), 8);

        tokio::time::advance(FIRST_BACKOFF).await;
        (0..8 + 9).for_each(|_| throttle.succeeded());
        assert_eq!(throttle.permits.available_permits(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn obeys_the_rate_and_the_wait_hint() {
        let (throttle, start) = (Throttle::new(NonZeroU32::new(10)), Instant::now());
        for calls in [1, 4, 1] {
            throttle.admit(calls, start).await.unwrap();
        }
        assert_eq!(start.elapsed(), Duration::from_millis(500));

        throttle.overloaded(Some(Duration::from_secs(5)));
        assert!(throttle.admit(1, start + Duration::from_secs(2)).await.is_none());
        throttle.admit(1, start + Duration::from_secs(9)).await.unwrap();
        assert_eq!(start.elapsed(), Duration::from_millis(5_500));
    }
}
