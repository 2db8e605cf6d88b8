use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::BlockNumber;

/// Any set of blocks, as ranges that are in order and don't touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockSet(Vec<Range<BlockNumber>>);

impl BlockSet {
    /// Its runs of blocks, lowest first.
    pub fn ranges(&self) -> &[Range<BlockNumber>] {
        &self.0
    }

    /// The run that has `block`.
    pub fn run_with(&self, block: BlockNumber) -> Option<&Range<BlockNumber>> {
        self.0.get(self.0.partition_point(|it| it.end <= block)).filter(|it| it.start <= block)
    }

    /// Whether it has `block`.
    pub fn contains(&self, block: BlockNumber) -> bool {
        self.run_with(block).is_some()
    }

    /// Adds `blocks`.
    pub fn insert(&mut self, blocks: Range<BlockNumber>) {
        if !blocks.is_empty() {
            let from = self.0.partition_point(|it| it.end < blocks.start);
            let to = self.0.partition_point(|it| it.start <= blocks.end);
            let touched = self.0[from..to].iter();
            let merged = touched.fold(blocks, |a, b| a.start.min(b.start)..a.end.max(b.end));
            self.0.splice(from..to, [merged]);
        }
    }

    /// Those of `blocks` that it has.
    pub fn within(&self, blocks: &Range<BlockNumber>) -> Self {
        self.0.iter().map(|it| it.start.max(blocks.start)..it.end.min(blocks.end)).collect()
    }

    /// Those that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for run in &self.0 {
            let (mut next, from) = (run.start, other.0.partition_point(|it| it.end <= run.start));
            for taken in other.0[from..].iter().take_while(|it| it.start < run.end) {
                rest.insert(next..taken.start);
                next = taken.end;
            }
            rest.insert(next..run.end);
        }
        rest
    }
}

impl From<Range<BlockNumber>> for BlockSet {
    fn from(blocks: Range<BlockNumber>) -> Self {
        Self::from_iter([blocks])
    }
}

impl FromIterator<Range<BlockNumber>> for BlockSet {
    fn from_iter<I: IntoIterator<Item = Range<BlockNumber>>>(ranges: I) -> Self {
        let (mut set, mut ranges) = (Self::default(), Vec::from_iter(ranges));
        ranges.sort_by_key(|range| range.start);
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(bits: u8) -> BlockSet {
        (0..6).rev().filter(|at| bits >> at & 1 == 1).map(|at| at..at + 1).collect()
    }

    #[test]
    fn it_agrees_with_a_set_of_bits() {
        assert_eq!(set(0b110111).ranges(), [0..3, 4..6]);
        for a in 0..64 {
            assert!((0..8).all(|at| set(a).contains(at) == (a >> at & 1 == 1)));
            assert_eq!(set(a).within(&(1..4)), set(a & 0b1110));
            for b in 0..64 {
                assert_eq!(set(a).without(&set(b)), set(a & !b));
                let mut union = set(a);
                set(b).ranges().iter().for_each(|range| union.insert(range.clone()));
                assert_eq!(union, set(a | b));
            }
        }
    }
}
