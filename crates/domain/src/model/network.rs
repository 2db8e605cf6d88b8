use std::{fmt, str::FromStr};

use super::{BlockNumber, BlockRef, ChainId, Epoch, Name, U256};

/// Where a config says to begin.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ConfiguredStart {
    /// At the head, as it is when the network is first stored.
    #[default]
    Latest,
    /// At this block.
    At(BlockNumber),
}

impl ConfiguredStart {
    /// `None` for the head.
    pub fn number(self) -> Option<BlockNumber> {
        if let Self::At(block) = self { Some(block) } else { None }
    }
}

impl fmt::Display for ConfiguredStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::At(block) => block.fmt(f),
        }
    }
}

impl FromStr for ConfiguredStart {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "latest" { Ok(Self::Latest) } else { text.parse().map(Self::At) }
    }
}

/// Which tables a network fills. It is stored with the data.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexSettings {
    /// The names in the config's `index` list.
    pub entries: Vec<&'static str>,
    /// A transfer of strictly more wei than this is large.
    pub large_transfer_threshold: U256,
}

impl IndexSettings {
    /// Whether `entry` is among its entries.
    pub fn has(&self, entry: &str) -> bool {
        self.entries.contains(&entry)
    }
}

impl fmt::Display for IndexSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tables, threshold) = (self.entries.join(", "), self.large_transfer_threshold);
        write!(f, "`index: [{tables}]` and `large_transfer_threshold: {threshold} wei`")
    }
}

/// What a store records about a network before its first block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkSpec {
    /// The operator's name for it.
    pub name: Name,
    /// The chain behind that name.
    pub chain_id: ChainId,
    /// The first block to store.
    pub start_block: BlockNumber,
    /// The tables to fill.
    pub index: IndexSettings,
    /// How many of the newest blocks `latest_blocks` shows.
    pub window_size: u64,
}

/// How far a network's stored chain reaches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The first block that is, or will be, stored.
    pub start_block: BlockNumber,
    /// The first block that its tables are to have. It is below `start_block` while history fills,
    /// and where only headers are stored.
    #[doc(hidden)]
    pub history_from: BlockNumber,
    /// The blocks below this one are gone from every table.
    #[doc(hidden)]
    pub pruned_before: BlockNumber,
    /// It rises whenever the definition of a table or a contract changes.
    #[doc(hidden)]
    pub revision: u64,
    /// The newest stored block.
    pub tip: Option<BlockRef>,
    /// The node's newest block, when last asked.
    pub head: Option<BlockNumber>,
    /// The newest block that is final.
    pub finalized: Option<BlockNumber>,
    /// Whether a node has ever served the finality tag.
    #[doc(hidden)]
    pub tag_served: bool,
    /// How many reorgs have been recorded.
    pub epoch: Epoch,
    /// The newest reorg whose `on_reorg` callbacks have all run.
    #[doc(hidden)]
    pub settled_epoch: Epoch,
}

impl Position {
    /// The block to store next.
    pub fn next_block(&self) -> BlockNumber {
        self.tip.map_or(self.start_block, |tip| tip.number + 1)
    }

    /// The first block that isn't final.
    #[doc(hidden)]
    pub fn first_unfinal(&self) -> BlockNumber {
        self.finalized.map_or(0, |block| block + 1)
    }

    /// Whether `block` is final.
    #[doc(hidden)]
    pub fn is_final(&self, block: BlockNumber) -> bool {
        Some(block) <= self.finalized
    }

    /// The number of blocks from `block` to the tip. It doesn't count to the node's head, since only
    /// the tip is known to descend from `block`.
    #[doc(hidden)]
    pub fn confirmations(&self, block: BlockNumber) -> u64 {
        self.next_block().saturating_sub(block)
    }

    /// How many of the node's blocks have yet to be stored, once its head is known.
    #[doc(hidden)]
    pub fn lag(&self) -> Option<u64> {
        Some((self.head? + 1).saturating_sub(self.next_block()))
    }

    /// Whether the built-in tables have lost blocks to pruning, and not only contracts.
    #[doc(hidden)]
    pub fn has_pruned_blocks(&self) -> bool {
        self.pruned_before > self.history_from
    }
}
