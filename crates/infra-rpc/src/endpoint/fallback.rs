//! Which of several methods that give the same data to start from.

use std::{sync::Mutex, time::Duration};

use tokio::{
    sync::{Mutex as Gate, MutexGuard},
    time::Instant,
};

use super::retry::TrackRecord;
use crate::lock;

/// How often a fallback is used before the better methods are tried again. At first not at all,
/// since they may have failed for one block alone.
const USES: [u32; 6] = [0, 4, 16, 64, 256, 1_024];
/// The backend that lacked the better method may be one of many, or be upgraded.
const LONGEST_FALLBACK: Duration = Duration::from_secs(300);

/// What an endpoint has shown of some methods. A rank is a method's place among them, best first.
#[derive(Default)]
pub(super) struct Fallback {
    /// Held by the one request that finds out what works, so that the others don't pay for it too.
    gate: Gate<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` until a request has ended.
    rank: Option<usize>,
    /// A bit for each rank that has ever been answered.
    answered: u8,
    /// How many times in a row the better methods were tried again, in vain.
    setbacks: usize,
    uses_left: u32,
    since: Option<Instant>,
}

impl State {
    /// The rank to start from, unless it is time to find out.
    fn settled_rank(&mut self) -> Option<usize> {
        let rank = self.rank?;
        if rank > 0 {
            self.since.filter(|since| since.elapsed() < LONGEST_FALLBACK)?;
            self.uses_left = self.uses_left.checked_sub(1)?;
        }
        Some(rank)
    }
}

/// One request's way down the methods.
pub(super) struct MethodAttempt<'a> {
    fallback: &'a Fallback,
    /// The rank to start from.
    pub first: usize,
    /// The methods above this rank failed when they were last tried.
    remembered: usize,
    _gate: Option<MutexGuard<'a, ()>>,
}

impl Fallback {
    pub(super) async fn attempt(&self) -> MethodAttempt<'_> {
        let mut gate = None;
        loop {
            {
                let mut state = lock(&self.state);
                let (settled, remembered) = (state.settled_rank(), state.rank.unwrap_or(0));
                if settled.is_some() || gate.is_some() {
                    let (first, _gate) = (settled.unwrap_or(0), gate.filter(|_| settled.is_none()));
                    return MethodAttempt { fallback: self, first, remembered, _gate };
                }
            }
            gate = Some(self.gate.lock().await);
        }
    }

    /// The rank of the method that worked last.
    pub(super) fn rank(&self) -> usize {
        lock(&self.state).rank.unwrap_or(0)
    }

    pub(super) fn has_answered(&self) -> bool {
        lock(&self.state).answered != 0
    }
}

impl MethodAttempt<'_> {
    pub(super) fn record_of(&self, rank: usize) -> TrackRecord {
        match lock(&self.fallback.state).answered & (1 << rank) {
            _ if rank < self.remembered => TrackRecord::Failing,
            0 => TrackRecord::Untried,
            _ => TrackRecord::Proven,
        }
    }

    /// How many times in a row the better methods were tried again, in vain.
    pub(super) fn setbacks(&self) -> usize {
        lock(&self.fallback.state).setbacks
    }

    /// Methods are given up only when a later one works, or an outage would discredit them all.
    pub(super) fn answered(self, rank: usize) {
        lock(&self.fallback.state).answered |= 1 << rank;
        self.go_on_from(rank, 0);
    }

    /// The method at `rank` took too long to fail, so it is the next request that moves on.
    pub(super) fn stalled(self, rank: usize, methods: usize) {
        if rank < self.remembered {
            // Each such try holds up all requests for a whole deadline, so they are rarer still.
            lock(&self.fallback.state).setbacks += 1;
        }
        let next = if rank < self.remembered { self.remembered } else { (rank + 1) % methods };
        self.go_on_from(next, 1);
    }

    /// Every method from the first failed, so the next request tries them all.
    pub(super) fn failed(self) {
        let mut state = lock(&self.fallback.state);
        (state.rank, state.uses_left) = (state.rank.or(Some(0)), 0);
    }

    /// Makes requests start from `rank`, at least `uses` times.
    pub(super) fn go_on_from(&self, rank: usize, uses: u32) {
        let mut state = lock(&self.fallback.state);
        if rank == self.first && rank > 0 {
            return;
        }
        state.setbacks = match rank {
            0 => 0,
            _ if self.first < self.remembered => (state.setbacks + 1).min(USES.len() - 1),
            _ => state.setbacks.min(USES.len() - 1),
        };
        (state.rank, state.since) = (Some(rank), Some(Instant::now()));
        state.uses_left = USES[state.setbacks].max(uses);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of `count` requests that only `working` answers, how many start from a better method.
    async fn retries(fallback: &Fallback, working: usize, count: u32) -> u32 {
        let mut retries = 0;
        for _ in 0..count {
            let attempt = fallback.attempt().await;
            let first = attempt.first;
            retries += u32::from(first < working);
            attempt.answered(first.max(working));
        }
        retries
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_method_is_tried_ever_more_seldom_and_taken_back_when_it_works() {
        let fallback = Fallback::default();
        assert_eq!(retries(&fallback, 2, 1_000).await, 6);
        tokio::time::advance(LONGEST_FALLBACK).await;
        retries(&fallback, 0, 1).await;
        assert_eq!(fallback.rank(), 0);
    }

    #[tokio::test]
    async fn one_failure_costs_the_next_request_nothing() {
        let fallback = Fallback::default();
        retries(&fallback, 0, 5).await;
        retries(&fallback, 2, 1).await;
        assert_eq!(fallback.attempt().await.first, 0);
    }

    #[tokio::test]
    async fn methods_that_hang_are_passed_one_request_after_another() {
        let (fallback, mut stalls) = (Fallback::default(), 0);
        for _ in 0..100 {
            let attempt = fallback.attempt().await;
            match attempt.first {
                2 => attempt.answered(2),
                rank => (stalls, _) = (stalls + 1, attempt.stalled(rank, 3)),
            }
        }
        assert_eq!(stalls, 2 + 2, "two at first, and one after 1 and after 16 uses");
    }
}
