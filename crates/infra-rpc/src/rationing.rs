//! Spending few calls on a question that keeps failing.
//!
//! Until such a question has paid off the calls of its last attempt, it gets that attempt's error.

use std::{cell::Cell, collections::HashMap, sync::Mutex, time::Duration};

use prism_domain::{
    BlockNumber,
    ports::{SourceError, SourceFault},
};
use tokio::time::Instant;

use crate::lock;

/// What a call costs. The follower's own retries take the rest of two calls a second.
const PRICE: Duration = Duration::from_secs(1);
/// A block whose receipts come one by one would otherwise be left alone for many minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(90);
/// The first repeats wait for nothing: two, or four where the node is only late, as it often is.
const FREE_STRIKES: u32 = 4;
const MOST_QUESTIONS: usize = 4_096;

tokio::task_local! {
    static CALLS: Cell<u32>;
}

/// Charges `calls` to the question that this task is asking.
pub(crate) fn spend(calls: u32) {
    let _ = CALLS.try_with(|total| total.set(total.get().saturating_add(calls)));
}

/// A question, by its kind and its first block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    Tag,
    Headers(BlockNumber),
    Block(BlockNumber),
    Logs(BlockNumber),
    OldBlock(BlockNumber),
    Senders(BlockNumber),
}

/// What a question is for. Each has its own queue and its own choice of endpoint, so that trouble
/// with logs or with history never holds up new blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Blocks = 0,
    /// Logs and history.
    Background = 1,
    /// No [`Question`] has it, since its caller gives up soon and waits long.
    Tokens = 2,
}

impl Question {
    pub(crate) fn purpose(self) -> Purpose {
        match self {
            Self::Tag | Self::Headers(_) | Self::Block(_) => Purpose::Blocks,
            Self::Logs(_) | Self::OldBlock(_) | Self::Senders(_) => Purpose::Background,
        }
    }
}

#[derive(Default)]
pub(crate) struct Rationing(Mutex<State>);

#[derive(Default)]
struct State {
    /// The last error of each, and whether that was a repeat's.
    failed: HashMap<Question, (SourceError, bool)>,
    /// One for new blocks and one for the background, so that logs and history can't keep blocks
    /// waiting.
    debts: [Debt; 2],
}

#[derive(Default)]
struct Debt {
    /// For the repeats that have failed since one succeeded.
    strikes: u32,
    paid_at: Option<Instant>,
}

impl Debt {
    fn is_open(&self) -> bool {
        self.paid_at.is_some_and(|at| at > Instant::now())
    }
}

impl State {
    fn charge(&mut self, purpose: Purpose, calls: u32) {
        let now = Instant::now();
        let is_shared = self.debts[1 - purpose as usize].is_open();
        let debt = &mut self.debts[purpose as usize];
        if debt.strikes >= FREE_STRIKES {
            let price = PRICE.saturating_mul(calls).saturating_mul(1 + u32::from(is_shared));
            let from = debt.paid_at.map_or(now, |at| at.max(now));
            debt.paid_at = Some((from + price.min(LONGEST_WAIT)).min(now + LONGEST_WAIT));
        }
    }
}

impl Rationing {
    pub(crate) async fn ask<T>(
        &self,
        question: Question,
        attempt: impl Future<Output = Result<T, SourceError>>,
    ) -> Result<T, SourceError> {
        let purpose = question.purpose();
        let is_repeat = {
            let mut state = lock(&self.0);
            match state.failed.get(&question) {
                // One failure is no reason to wait for the debts of others.
                Some((error, true)) if state.debts[purpose as usize].is_open() => {
                    return Err(error.clone());
                }
                Some(_) => {
                    // The first call is paid in advance, which keeps other repeats from joining in.
                    state.charge(purpose, 1);
                    true
                }
                None => false,
            }
        };
        let counted = async { (attempt.await, CALLS.with(Cell::get)) };
        let (outcome, calls) = CALLS.scope(Cell::new(0), counted).await;

        let mut state = lock(&self.0);
        match &outcome {
            // A paused endpoint is paced by its pause.
            Err(SourceError { fault: SourceFault::Throttled(_), .. }) if calls == 0 => {}
            Err(error) => {
                if state.failed.len() >= MOST_QUESTIONS {
                    state.failed.clear();
                }
                state.failed.insert(question, (error.clone(), is_repeat));
                if is_repeat {
                    let is_late = matches!(error.fault, SourceFault::Missing(_));
                    state.debts[purpose as usize].strikes += if is_late { 1 } else { 2 };
                    state.charge(purpose, calls.saturating_sub(1));
                }
            }
            Ok(_) if is_repeat => {
                let was_stuck = state.failed.remove(&question).is_some_and(|(_, again)| again);
                if was_stuck || !state.debts[purpose as usize].is_open() {
                    state.debts[purpose as usize] = Debt::default();
                }
            }
            Ok(_) => {}
        }
        outcome
    }

    /// Whatever failed deserves another attempt, as after an outage.
    pub(crate) fn forgive(&self) {
        *lock(&self.0) = State::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls spent in ten minutes, if each of `questions` is asked ten times a second.
    async fn spent_on(questions: &[Question], cost: u32) -> u32 {
        let (rationing, spent) = (Rationing::default(), Cell::new(0));
        for _ in 0..6_000 {
            for question in questions {
                let attempt = async {
                    spend(cost);
                    spent.set(spent.get() + cost);
                    let fault = SourceFault::Unavailable("no".into());
                    Err::<(), _>(SourceError { endpoint: String::new(), fault })
                };
                assert!(rationing.ask(*question, attempt).await.is_err());
            }
            tokio::time::advance(Duration::from_millis(100)).await;
        }
        spent.get()
    }

    #[tokio::test(start_paused = true)]
    async fn stuck_questions_share_one_call_a_second() {
        let all = [Question::Block(1), Question::Logs(1), Question::Logs(9), Question::Tag];
        for (questions, cost) in [(&all[..1], 2), (&all[..1], 30), (&all[1..3], 5), (&all[..], 3)] {
            let spent = spent_on(questions, cost).await;
            assert!((540..=720).contains(&spent), "{questions:?}: {spent}");
        }
    }
}
