//! Slowing down for an endpoint that fails much of what it is sent, in whatever words.

use std::{num::NonZeroU32, pin::pin, sync::Mutex, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout},
};

use super::{Failure, Kind, learnt_rate::LearntRate};
use crate::lock;

/// How long a request waits on a failing endpoint before it says so, and another is tried.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

const FIRST_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Failures that outlast this many pauses, and so a second, are no limit on calls a second.
const OUTAGE_PAUSES: u32 = 5;
/// A longer `Retry-After` is more likely a mistake than a plan.
const MAX_WAIT: Duration = Duration::from_secs(300);
/// With this weight for the newest request, four failures in a row are an overload, or two that
/// speak of a rate limit. A lone one is none.
const NEWEST_WEIGHT: f64 = 0.2;
const OVERLOAD: f64 = 0.5;
const RATE_LIMIT_EMPHASIS: f64 = 1.5;

/// `max_requests_per_second`, which holds for all that is sent to an endpoint.
pub(super) struct RateCap(Option<(Duration, tokio::sync::Mutex<Instant>)>);

impl RateCap {
    pub(super) fn new(rate: Option<NonZeroU32>) -> Self {
        Self(rate.map(|rate| (Duration::from_secs(1) / rate.get(), Instant::now().into())))
    }

    pub(super) async fn admit(&self, calls: u32) {
        if let Some((spacing, next_slot)) = &self.0 {
            let mut next_slot = next_slot.lock().await;
            sleep_until(*next_slot).await;
            *next_slot = Instant::now() + *spacing * calls;
        }
    }
}

/// On an overload it pauses, halves the concurrency and learns a rate. Answers undo all three.
pub(super) struct Throttle {
    permits: Semaphore,
    /// Keeps the requests that wait for their time in order.
    queue: Semaphore,
    state: Mutex<State>,
}

struct State {
    concurrency: usize,
    /// Permits in use that are to be withdrawn when they come back.
    owed: usize,
    successes: usize,
    overloaded_before: bool,
    /// A moving average of the share of calls that fail.
    strain: f64,
    /// The pauses since the last answer.
    pauses: u32,
    paused_until: Instant,
    learnt_rate: LearntRate,
    next_slot: Instant,
    answered_at: Instant,
    /// What the last overload was.
    objection: Option<Failure>,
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
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            permits: Semaphore::new(FIRST_CONCURRENCY),
            queue: Semaphore::new(1),
            state: Mutex::new(State {
                concurrency: FIRST_CONCURRENCY,
                owed: 0,
                successes: 0,
                overloaded_before: false,
                strain: 0.0,
                pauses: 0,
                paused_until: now,
                learnt_rate: LearntRate::default(),
                next_slot: now,
                answered_at: now,
                objection: None,
            }),
        }
    }

    /// Waits for the turn of a request with `calls` calls. It gives up if the endpoint has asked
    /// for a longer pause than `patience`, or answers nothing for that long.
    pub(super) async fn admit(
        &self,
        calls: u32,
        patience: Duration,
    ) -> Result<Permit<'_>, Failure> {
        let (mut turn, since) = (pin!(self.turn(calls)), Instant::now());
        loop {
            lock(&self.state).is_worth_waiting(since, patience)?;
            if let Ok(permit) = timeout(PATIENCE / 4, &mut turn).await {
                return Ok(permit);
            }
        }
    }

    async fn turn(&self, calls: u32) -> Permit<'_> {
        let _first_in_line = self.queue.acquire().await;
        loop {
            let permit = Permit(self.permits.acquire().await.ok(), self);
            let ready = {
                let (mut state, now) = (lock(&self.state), Instant::now());
                let ready = state.paused_until.max(state.next_slot);
                if ready <= now {
                    let seconds =
                        state.learnt_rate.rate().map_or(0.0, |rate| f64::from(calls) / rate);
                    state.next_slot = now + Duration::from_secs_f64(seconds).min(PATIENCE);
                    return permit;
                }
                ready
            };
            drop(permit);
            sleep_until(ready).await;
        }
    }

    /// The most calls that one request should have at the present rate.
    pub(super) fn largest_batch(&self) -> u64 {
        lock(&self.state).learnt_rate.rate().map_or(u64::MAX, |rate| (rate as u64 / 2).max(1))
    }

    /// The calls a second that it last slowed down to.
    pub(super) fn rate_met(&self) -> Option<u32> {
        lock(&self.state).learnt_rate.met
    }

    pub(super) fn answered(&self, calls: u32, share: f64) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        state.learnt_rate.answered(calls);
        (state.strain, state.answered_at) = (state.strain * (1.0 - NEWEST_WEIGHT * share), now);
        if state.paused_until > now {
            return;
        }
        (state.pauses, state.objection) = (0, None);
        state.successes += usize::from(state.next_slot <= now);
        // Until the first overload, every success earns a permit; then a whole round does.
        let earned = !state.overloaded_before || state.successes >= state.concurrency;
        if earned && state.concurrency < MAX_CONCURRENCY {
            (state.concurrency, state.successes) = (state.concurrency + 1, 0);
            match state.owed {
                0 => self.permits.add_permits(1),
                _ => state.owed -= 1,
            }
        }
    }

    /// `share` is how much of a request failed that was expected to be answered.
    pub(super) fn failed(&self, failure: &Failure, share: f64) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        // The requests that were in flight together count as one overload.
        if state.paused_until <= now {
            let emphasis = if failure.kind == Kind::Throttled { RATE_LIMIT_EMPHASIS } else { 1.0 };
            state.strain += NEWEST_WEIGHT * share * (emphasis - state.strain);
            if share > 0.0 && state.pauses == 0 {
                state.learnt_rate.failed();
            }
            let is_told = failure.wait.is_some() || failure.kind == Kind::TimedOut;
            if is_told || (share > 0.0 && state.strain > OVERLOAD) {
                self.slow_down(&mut state, failure);
            }
        }
        if let Some(wait) = failure.wait {
            state.paused_until = state.paused_until.max(now + wait.min(MAX_WAIT));
            state.objection = Some(failure.clone());
        }
    }

    fn slow_down(&self, state: &mut State, failure: &Failure) {
        let withdrawn = state.concurrency / 2;
        state.concurrency -= withdrawn;
        state.owed += withdrawn - self.permits.forget_permits(withdrawn);
        (state.successes, state.overloaded_before) = (0, true);
        match state.pauses {
            0 if failure.kind != Kind::TimedOut => state.learnt_rate.learn(),
            OUTAGE_PAUSES => state.learnt_rate.forget(),
            _ => {}
        }
        let pause = (FIRST_PAUSE * 2u32.pow(state.pauses.min(8))).min(LONGEST_PAUSE);
        state.paused_until = Instant::now() + pause.mul_f64(0.75 + fastrand::f64() / 2.0);
        (state.pauses, state.objection) = (state.pauses + 1, Some(failure.clone()));
    }
}

impl State {
    fn is_worth_waiting(&self, since: Instant, patience: Duration) -> Result<(), Failure> {
        let Some(objection) = &self.objection else { return Ok(()) };
        let pause = self.paused_until.saturating_duration_since(Instant::now());
        let detail = match &objection.detail {
            detail if pause > patience => format!("{detail}, for {} s more", pause.as_secs() + 1),
            detail if since.max(self.answered_at).elapsed() > patience => detail.clone(),
            _ => return Ok(()),
        };
        Err(Failure { detail, sent: false, ..objection.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal() -> Failure {
        Failure::new(Kind::Rejected, "no")
    }

    #[tokio::test(start_paused = true)]
    async fn concurrency_halves_once_per_overload_and_grows_back() {
        let throttle = Throttle::new();
        (0..3).for_each(|_| throttle.failed(&refusal(), 1.0));
        assert_eq!(throttle.permits.available_permits(), 16);
        (0..9).for_each(|_| throttle.failed(&refusal(), 1.0));
        assert_eq!(throttle.permits.available_permits(), 8);

        tokio::time::advance(FIRST_PAUSE * 2).await;
        (0..8 + 9).for_each(|_| throttle.answered(1, 1.0));
        assert_eq!(throttle.permits.available_permits(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn obeys_the_configured_rate() {
        let (cap, start) = (RateCap::new(NonZeroU32::new(10)), Instant::now());
        for calls in [1, 4, 1] {
            cap.admit(calls).await;
        }
        assert_eq!(start.elapsed(), Duration::from_millis(500));
    }

    #[tokio::test(start_paused = true)]
    async fn obeys_the_wait_hint() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        throttle.failed(&Failure { wait: Some(Duration::from_secs(5)), ..refusal() }, 0.0);
        assert!(throttle.admit(1, PATIENCE).await.is_err());
        assert!(throttle.admit(1, Duration::from_secs(9)).await.is_ok());
        assert_eq!(start.elapsed(), Duration::from_secs(5));
    }

    /// The calls that are answered and refused in a minute, when each takes 10 ms.
    async fn a_minute(mut answers: impl FnMut(Duration) -> bool) -> (u32, u32) {
        let (throttle, start, mut counts) = (Throttle::new(), Instant::now(), (0, 0));
        while start.elapsed().as_secs() < 60 {
            let _permit = throttle.admit(1, PATIENCE).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
            match answers(start.elapsed()) {
                true => (counts.0, _) = (counts.0 + 1, throttle.answered(1, 1.0)),
                false => (counts.1, _) = (counts.1 + 1, throttle.failed(&refusal(), 1.0)),
            }
        }
        counts
    }

    #[tokio::test(start_paused = true)]
    async fn uses_most_of_a_rate_that_is_never_named_and_seldom_exceeds_it() {
        for rate in [10, 25, 50] {
            let (mut second, mut used) = (0, 0);
            let (answered, refused) = a_minute(|now| {
                used = if now.as_secs() == second { used + 1 } else { 1 };
                second = now.as_secs();
                used <= rate
            })
            .await;
            assert!(answered > rate * 45 && refused < answered / 4, "{rate}: {answered} {refused}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn failures_at_random_do_not_slow_it_to_a_crawl() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (answered, refused) = a_minute(|_| rng.f64() > 0.15).await;
        assert!(answered + refused > 3_000, "of 6,000 at most: {answered} + {refused}");
    }
}
