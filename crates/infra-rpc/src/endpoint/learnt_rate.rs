//! The rate of calls that an endpoint was seen to allow.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);
/// A learnt rate starts a little under what was answered, and passes it after about four seconds.
const MARGIN: f64 = 0.9;
const DOUBLING_SECONDS: f64 = 8.0;
/// A learnt rate that has grown this much was no limit.
const OUTGROWN: f64 = 8.0;
/// A learnt rate ends at this many failures. If they came from a rate limit, more follow and it is
/// learnt anew. If they didn't, slowing down was no cure.
const FAILURES: u32 = 2;
/// As many as a block at the head takes, so fewer say nothing of a limit.
const FEWEST_CALLS: u32 = 5;

#[derive(Default)]
pub(super) struct LearntRate {
    /// When calls were answered in the last second, and how many.
    answered: VecDeque<(Instant, u32)>,
    learnt: Option<Learnt>,
    /// The calls that were answered in the second before it was last learnt.
    pub met: Option<u32>,
}

struct Learnt {
    first_rate: f64,
    /// The time that answered calls have filled since. Idle time proves nothing.
    busy_seconds: f64,
    failures: u32,
}

impl Learnt {
    fn rate(&self) -> f64 {
        self.first_rate * (self.busy_seconds / DOUBLING_SECONDS).powi(3).exp2()
    }
}

impl LearntRate {
    /// Calls a second.
    pub(super) fn rate(&self) -> Option<f64> {
        self.learnt.as_ref().map(Learnt::rate)
    }

    pub(super) fn answered(&mut self, calls: u32) {
        self.forget_old_answers();
        self.answered.push_back((Instant::now(), calls));
        self.learnt.take_if(|learnt| {
            learnt.busy_seconds += f64::from(calls) / learnt.rate();
            learnt.rate() > learnt.first_rate * OUTGROWN
        });
    }

    pub(super) fn failed(&mut self) {
        self.learnt.take_if(|learnt| {
            learnt.failures += 1;
            learnt.failures >= FAILURES
        });
    }

    pub(super) fn forget(&mut self) {
        (self.learnt, self.met) = (None, None);
    }

    /// Takes the last second's answers for the limit.
    pub(super) fn learn(&mut self) {
        self.forget_old_answers();
        let calls: u32 = self.answered.iter().map(|(_, calls)| calls).sum();
        if calls >= FEWEST_CALLS {
            let first_rate = f64::from(calls) * MARGIN;
            self.learnt = Some(Learnt { first_rate, busy_seconds: 0.0, failures: 0 });
            self.met = Some(calls);
        }
    }

    fn forget_old_answers(&mut self) {
        while self.answered.pop_front_if(|(at, _)| at.elapsed() > SECOND).is_some() {}
    }
}
