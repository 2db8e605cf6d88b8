//! How many blocks to ask for the logs of at once.

use std::ops::RangeInclusive;

use prism_domain::{BlockNumber, ContractBatch};

/// Ranges are sized for about this many logs, which is under most providers' limit.
const TARGET_LOGS: u64 = 6_000;
const FIRST: u64 = 16;
const LONGEST: u64 = 1_000_000;

pub(crate) struct Span {
    blocks: u64,
    /// Whether an endpoint has ever cut a range short.
    was_cut: bool,
}

impl Default for Span {
    fn default() -> Self {
        Self { blocks: FIRST, was_cut: false }
    }
}

impl Span {
    /// The range from `first`, which ends before `end`.
    pub(crate) fn range(
        &self,
        first: BlockNumber,
        end: BlockNumber,
    ) -> RangeInclusive<BlockNumber> {
        first..=end.min(first + self.blocks) - 1
    }

    /// Follows the density of logs, and what the endpoint was willing to answer.
    pub(crate) fn adjust(&mut self, asked: &RangeInclusive<BlockNumber>, batch: &ContractBatch) {
        let covered = batch.range.end() - batch.range.start() + 1;
        let rows = batch.blocks.iter().map(|block| block.events.len() + block.raw_logs.len());
        let logs = (rows.sum::<usize>() + batch.children.len()) as u64;
        let fitting = (covered * TARGET_LOGS / logs.max(1)).clamp(1, LONGEST);
        let is_cut = batch.range != *asked;
        self.was_cut |= is_cut;
        // Twice what was covered lets the endpoint try for more, and leaves no small remainder.
        let grown = covered * if self.was_cut { 2 } else { 4 };
        self.blocks = fitting.min(if is_cut { grown } else { grown.max(self.blocks) });
    }
}
