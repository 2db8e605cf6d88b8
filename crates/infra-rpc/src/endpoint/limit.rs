//! How large a request an endpoint takes, learnt from what it answers and what it refuses.

use std::sync::Mutex;

use crate::lock;

/// How many answers it takes before a refused size is tried again. Each refusal doubles it.
const FIRST_PATIENCE: u32 = 2;
const MOST_PATIENCE: u32 = 256;

/// The limit on one dimension of a request, such as its calls or its blocks.
///
/// A refusal may have had another cause, so no limit is for good: the gap between what is answered
/// and what was refused is bisected, and then the refused size is tried again, ever more seldom.
pub(super) struct Limit {
    most: u64,
    state: Mutex<State>,
}

struct State {
    allowed: u64,
    /// The largest that was answered, since `allowed` was last lowered.
    proven: u64,
    refused: Option<u64>,
    /// Answers of the allowed size, since a larger one was last tried.
    answers: u32,
    patience: u32,
}

impl State {
    /// The larger size to try next, and how many answers that waits for.
    fn next_trial(&self) -> (u64, u32) {
        let times = |factor| self.allowed.saturating_mul(factor);
        match self.refused {
            None => (times(4), 1),
            Some(refused) if refused.saturating_sub(self.allowed) > (self.allowed / 8).max(1) => {
                (times(2).min(refused.midpoint(self.allowed)), 1)
            }
            Some(refused) => (refused, self.patience),
        }
    }
}

impl Limit {
    pub(super) fn new(first: u64, most: u64) -> Self {
        let allowed = first.min(most);
        let state =
            State { allowed, proven: 0, refused: None, answers: 0, patience: FIRST_PATIENCE };
        Self { most, state: Mutex::new(state) }
    }

    pub(super) fn allowed(&self) -> u64 {
        lock(&self.state).allowed
    }

    /// How much of `wanted` to ask for: what is allowed or, now and then, more.
    pub(super) fn size(&self, wanted: u64) -> u64 {
        let mut state = lock(&self.state);
        let (trial, answers_due) = state.next_trial();
        if wanted > state.allowed && state.answers >= answers_due {
            state.answers = 0;
            return trial.min(wanted).min(self.most);
        }
        wanted.min(state.allowed)
    }

    /// The largest size that is known to work. One is no size to blame.
    pub(super) fn proven(&self) -> u64 {
        lock(&self.state).proven.max(1)
    }

    /// What to try after `size` has failed: a fraction, but no less than a proven size below it.
    pub(super) fn below(&self, size: u64, divisor: u64) -> u64 {
        let proven = self.proven();
        (size / divisor).max(if size > proven { proven } else { 1 })
    }

    pub(super) fn answered(&self, size: u64) {
        let mut state = lock(&self.state);
        state.proven = state.proven.max(size);
        if size >= state.allowed {
            (state.allowed, state.answers) = (size, state.answers.saturating_add(1));
        }
        if state.refused.take_if(|refused| *refused <= size).is_some() {
            state.patience = FIRST_PATIENCE;
        }
    }

    /// Notes that `refused` failed, and that `instead`, which is smaller, is the size to go on with.
    pub(super) fn lower(&self, refused: u64, instead: u64) {
        let mut state = lock(&self.state);
        if refused <= state.proven {
            state.patience = FIRST_PATIENCE;
        } else if state.refused == Some(refused) {
            state.patience = (state.patience * 2).min(MOST_PATIENCE);
        }
        (state.allowed, state.proven) = (instead, state.proven.min(instead));
        (state.refused, state.answers) = (Some(refused), 0);
    }

    /// Notes that `size` worked where a larger request didn't, though another dimension may have
    /// been at fault. So it grows as if no limit had been met.
    pub(super) fn start_over(&self, size: u64) {
        let mut state = lock(&self.state);
        (state.allowed, state.proven) = (size, state.proven.min(size));
        state.refused.take_if(|refused| *refused <= size);
    }

    /// About where the limit is, if one was met.
    pub(super) fn met(&self) -> Option<u64> {
        let state = lock(&self.state);
        state.refused.map(|_| state.allowed)
    }

    /// The limit, if the same size has been refused again and again.
    pub(super) fn confirmed(&self) -> Option<u64> {
        let state = lock(&self.state);
        (state.patience >= FIRST_PATIENCE * 4).then_some(state.allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes `count` requests of an endpoint that takes `cap`, and returns how many it refused.
    fn refusals(limit: &Limit, cap: u64, count: u32) -> u32 {
        let mut refusals = 0;
        for _ in 0..count {
            let mut size = limit.size(u64::MAX);
            while size > cap {
                let smaller = limit.below(size, 2);
                limit.lower(size, smaller);
                (size, refusals) = (smaller, refusals + 1);
            }
            limit.answered(size);
        }
        refusals
    }

    #[test]
    fn comes_close_to_any_cap_and_then_seldom_oversteps_it() {
        for cap in [1, 2, 3, 10, 30, 100, 999, 10_000] {
            let limit = Limit::new(16, u64::MAX);
            assert!(refusals(&limit, cap, 1_000) <= 16, "{cap}");
            assert!((cap - cap / 8..=cap).contains(&limit.allowed()), "{cap}");
            assert_eq!(limit.confirmed(), limit.met());
            assert!(refusals(&limit, cap, 1_000) <= 4, "{cap}");
        }
    }

    #[test]
    fn grows_back_when_a_refusal_does_not_recur() {
        let limit = Limit::new(1_000, 1_000);
        limit.answered(1_000);
        limit.lower(1_000, 1);
        assert_eq!(refusals(&limit, u64::MAX, 16), 0);
        assert_eq!((limit.allowed(), limit.met()), (1_000, None));
    }
}
