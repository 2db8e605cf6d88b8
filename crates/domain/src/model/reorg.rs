use std::fmt;

use super::{BlockNumber, BlockRef, Epoch, TxHash};

/// What first revealed a reorg.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReorgSource {
    /// A block's parent, or the node's block at a stored height, differed from the stored one.
    ParentHash,
    /// A log arrived with `removed: true`.
    RemovedLog,
    /// A reth node announced it.
    Reth,
    /// The stored blocks differed from the chain when prism started.
    Startup,
    /// An operator ran `prism rollback`.
    Manual,
    /// The database was restored or failed over. No block is deleted, but those above the fork
    /// block may differ from what was published before, and are published again.
    Restore,
}

impl ReorgSource {
    /// Every source.
    pub const ALL: &[Self] = &[
        Self::ParentHash,
        Self::RemovedLog,
        Self::Reth,
        Self::Startup,
        Self::Manual,
        Self::Restore,
    ];

    /// The value of the `source` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ParentHash => "parent_hash",
            Self::RemovedLog => "removed_log",
            Self::Reth => "reth",
            Self::Startup => "startup",
            Self::Manual => "manual",
            Self::Restore => "restore",
        }
    }
}

impl fmt::Display for ReorgSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Why blocks are being deleted, which decides what the deleter checks first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RollbackCause {
    /// The chain forked. The stored tip must still be `tip`, and no final block may go.
    Detected {
        /// What revealed the fork.
        source: ReorgSource,
        /// The stored tip that was compared with the chain.
        tip: BlockRef,
    },
    /// An operator asked. This alone may lower the finalized block.
    Manual,
}

impl RollbackCause {
    /// The source to record.
    pub fn source(self) -> ReorgSource {
        match self {
            Self::Detected { source, .. } => source,
            Self::Manual => ReorgSource::Manual,
        }
    }
}

/// A rollback that has been committed: a row of `reorgs`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reorg {
    /// The network's epoch from this reorg on.
    pub epoch: Epoch,
    /// The last block kept.
    pub fork_block: BlockNumber,
    /// What revealed it.
    pub source: ReorgSource,
    /// The deleted blocks, oldest first.
    pub orphaned_blocks: Vec<BlockRef>,
    /// Every transaction that had a deleted row, even one that the new branch includes again.
    pub invalidated_tx_hashes: Vec<TxHash>,
    /// How many rows were deleted, besides the blocks.
    pub deleted_rows: u64,
}

impl Reorg {
    /// A reorg whose lists are still empty.
    pub fn new(epoch: Epoch, fork_block: BlockNumber, source: ReorgSource) -> Self {
        let (orphaned_blocks, invalidated_tx_hashes) = (Vec::new(), Vec::new());
        Self { epoch, fork_block, source, orphaned_blocks, invalidated_tx_hashes, deleted_rows: 0 }
    }

    /// How many blocks were deleted.
    pub fn depth(&self) -> u64 {
        self.orphaned_blocks.last().map_or(0, |tip| tip.number.saturating_sub(self.fork_block))
    }
}
