use std::collections::VecDeque;

use crate::{BlockHash, BlockNumber, BlockRef, ports::ParentHashTracker};

/// The newest accepted blocks, without gaps. The store shows the same blocks as `latest_blocks`.
#[derive(Debug, Clone)]
pub struct BlockChainWindow {
    size: u64,
    blocks: VecDeque<BlockRef>,
}

impl BlockChainWindow {
    /// An empty window that keeps `size` blocks, and at least one.
    pub fn new(size: u64) -> Self {
        Self { size: size.max(1), blocks: VecDeque::new() }
    }

    /// How many blocks it keeps.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The newest block.
    pub fn tip(&self) -> Option<BlockRef> {
        self.blocks.back().copied()
    }
}

impl ParentHashTracker for BlockChainWindow {
    fn get_hash(&self, number: BlockNumber) -> Option<BlockHash> {
        let offset = number.checked_sub(self.blocks.front()?.number)?;
        Some(self.blocks.get(usize::try_from(offset).ok()?)?.hash)
    }

    fn record_hash(&mut self, number: BlockNumber, hash: BlockHash) {
        // Whatever is not this block's parent has been replaced, or lies beyond a gap.
        while self.tip().is_some_and(|tip| tip.number + 1 != number) {
            self.blocks.pop_back();
        }
        self.blocks.push_back(BlockRef { number, hash });
        if self.blocks.len() as u64 > self.size {
            self.blocks.pop_front();
        }
    }

    fn bounds(&self) -> Option<(BlockNumber, BlockNumber)> {
        Some((self.blocks.front()?.number, self.blocks.back()?.number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(numbers: &[u8]) -> BlockChainWindow {
        let mut window = BlockChainWindow::new(3);
        for (position, number) in (0..).zip(numbers) {
            window.record_hash((*number).into(), BlockHash::repeat_byte(position));
        }
        window
    }

    #[test]
    fn keeps_the_newest_blocks() {
        let window = window(&[5, 6, 7, 8]);
        assert_eq!(window.bounds(), Some((6, 8)));
        assert_eq!(window.get_hash(7), Some(BlockHash::repeat_byte(2)));
        assert_eq!([window.get_hash(5), window.get_hash(9)], [None, None]);
    }

    #[test]
    fn a_replacement_drops_what_was_above_it() {
        let window = window(&[5, 6, 7, 6]);
        assert_eq!(window.bounds(), Some((5, 6)));
        assert_eq!(window.get_hash(6), Some(BlockHash::repeat_byte(3)));
    }

    #[test]
    fn a_gap_starts_it_afresh() {
        assert_eq!(window(&[5, 6, 9]).bounds(), Some((9, 9)));
    }
}
