//! Whether an answer of `eth_getLogs` may have been cut off, as some nodes do without a word.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct Lengths {
    longest: AtomicUsize,
    /// Zero until an answer was found to be cut off.
    cut_off_at: AtomicUsize,
}

impl Lengths {
    /// Notes an answer, and returns whether the endpoint has given a longer one.
    pub(super) fn vouch_for(&self, logs: usize) -> bool {
        logs == 0 || logs < self.longest.fetch_max(logs, Relaxed)
    }

    pub(super) fn note_cut(&self, logs: usize) {
        self.cut_off_at.store(logs, Relaxed);
    }

    pub(super) fn cut_off_at(&self) -> Option<usize> {
        Some(self.cut_off_at.load(Relaxed)).filter(|logs| *logs > 0)
    }
}
