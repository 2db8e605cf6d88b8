use super::{BlockRef, BlockRows, Header, Position};

/// One or more blocks, each the child of the one before.
#[derive(Debug, Clone)]
pub struct Segment(Vec<BlockRows>);

impl Segment {
    /// `None` if there are no blocks, or they don't link.
    pub fn link(blocks: Vec<BlockRows>) -> Option<Self> {
        let linked = blocks.windows(2).all(|pair| pair[1].header.extends(pair[0].header.id()));
        (linked && !blocks.is_empty()).then_some(Self(blocks))
    }

    /// The blocks, oldest first.
    pub fn blocks(&self) -> &[BlockRows] {
        &self.0
    }

    /// The oldest block.
    pub fn first(&self) -> &Header {
        &self.0[0].header
    }

    /// Whether it starts on the stored tip or, with none, at the start block.
    pub fn continues(&self, position: &Position) -> bool {
        let first = self.first();
        position.tip.map_or(first.number == position.start_block, |tip| first.extends(tip))
    }

    /// The newest block.
    pub fn tip(&self) -> BlockRef {
        self.0[self.0.len() - 1].header.id()
    }
}
