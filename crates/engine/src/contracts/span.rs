//! How many blocks to ask for the logs of at once.

use std::ops::RangeInclusive;

use prism_domain::BlockNumber;

use super::Fetched;

/// Ranges are sized for about this many logs, which is under most providers' limit.
const TARGET_LOGS: u64 = 6_000;
const FIRST: u64 = 16;
const LONGEST: u64 = 1_000_000;
/// How many batches it takes to find the density of logs and the endpoint's limits.
const FIRST_BATCHES: u32 = 3;

#[derive(Clone, Copy)]
pub struct Span {
    blocks: u64,
    batches: u32,
}

impl Default for Span {
    fn default() -> Self {
        Self { blocks: FIRST, batches: 0 }
    }
}

impl Span {
    /// The range from `first`, which ends before `end`.
    pub fn range(&self, first: BlockNumber, end: BlockNumber) -> RangeInclusive<BlockNumber> {
        first..=end.min(first + self.blocks) - 1
    }

    /// The range that ends before `end`, and starts no lower than `first`.
    pub(crate) fn range_below(
        &self,
        first: BlockNumber,
        end: BlockNumber,
    ) -> RangeInclusive<BlockNumber> {
        first.max(end.saturating_sub(self.blocks))..=end - 1
    }

    /// For a range that was given up on.
    pub(crate) fn shorten(&mut self, asked: &RangeInclusive<BlockNumber>) {
        self.blocks = self.blocks.min((asked.end() - asked.start()) / 4 + 1);
    }

    /// Until then, ranges fetched ahead would be far too short, or all be refused.
    pub fn is_settled(&self) -> bool {
        self.batches >= FIRST_BATCHES
    }

    /// Follows the density of logs, and what the endpoint was willing to answer.
    pub fn adjust(&mut self, asked: &RangeInclusive<BlockNumber>, fetched: &Fetched) {
        let range = fetched.batch.range();
        let (covered, logs) = (range.end() - range.start() + 1, fetched.weight() as u64);
        let fitting = (covered * TARGET_LOGS / logs.max(1)).clamp(1, LONGEST);
        self.batches = self.batches.saturating_add(1);
        self.blocks = fitting.min(match range == *asked {
            true => self.blocks.max(covered * 4),
            // Twice what was covered lets the endpoint try for more, and leaves no small remainder.
            false => (self.blocks / 2).max(covered * 2),
        });
    }
}
