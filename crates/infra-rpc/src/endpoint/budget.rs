//! One bound on the memory of all replies that are being read.

use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

/// What any reply may hold without asking, which is all that most need.
const FREE_BYTES: usize = 1 << 20;
const STEP_BYTES: usize = 256 << 10;
const SHARED_BYTES: usize = 96 << 20;

/// The process has one, since it is the process that runs out of memory.
pub(super) static BUDGET: Budget = Budget::new();

pub(super) struct Budget {
    shared: Semaphore,
    /// When the shared part is used up, one reply at a time goes on to its end. Otherwise they
    /// could all wait for each other.
    overdraft: Mutex<()>,
}

/// What one reply holds of the budget, until it is dropped.
pub(super) struct Share<'a> {
    budget: &'a Budget,
    held: Option<SemaphorePermit<'a>>,
    overdraft: Option<MutexGuard<'a, ()>>,
}

impl Budget {
    const fn new() -> Self {
        Self { shared: Semaphore::const_new(SHARED_BYTES), overdraft: Mutex::const_new(()) }
    }

    pub(super) fn share(&self) -> Share<'_> {
        Share { budget: self, held: None, overdraft: None }
    }
}

impl Share<'_> {
    /// Waits until the reply may have `bytes`.
    pub(super) async fn grow_to(&mut self, bytes: usize) {
        let held = |share: &Self| share.held.as_ref().map_or(0, SemaphorePermit::num_permits);
        while self.overdraft.is_none() && bytes > FREE_BYTES + held(self) {
            tokio::select! {
                biased;
                Ok(more) = self.budget.shared.acquire_many(STEP_BYTES as u32) => match &mut self.held {
                    Some(held) => held.merge(more),
                    None => self.held = Some(more),
                },
                overdraft = self.budget.overdraft.lock() => self.overdraft = Some(overdraft),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_large_reply_at_a_time_may_go_beyond_it() {
        let budget = Budget::new();
        let [mut first, mut second, mut small] = [(); 3].map(|()| budget.share());
        assert!(first.grow_to(120 << 20).now_or_never().is_some());
        assert!(second.grow_to(2 << 20).now_or_never().is_none());
        assert!(small.grow_to(1 << 20).now_or_never().is_some());
        drop(first);
        assert!(second.grow_to(120 << 20).now_or_never().is_some());
    }
}
