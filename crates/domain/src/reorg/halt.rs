use crate::{BlockNumber, BlockRef, Name};

/// Which limit a fork lies beyond.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HaltCause {
    /// Rolling back would delete a block at or below this finalized one.
    BelowFinalized(BlockNumber),
    /// Rolling back would delete more than this many blocks. Zero when reorg handling is off.
    TooDeep(u64),
}

/// A fork that prism will not roll back on its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Halt {
    /// The limit that it lies beyond.
    pub cause: HaltCause,
    /// The stored block that may not be deleted. The halt lifts when the node serves it again.
    pub guard: BlockRef,
    /// The last block to keep; `None` if even the genesis block differs.
    pub fork_block: Option<BlockNumber>,
}

impl Halt {
    /// What happened, and the command that resolves it.
    pub fn explain(&self, network: &Name) -> String {
        let Some(fork) = self.fork_block else {
            return "the node's genesis block differs from the stored one, so this is another \
                    chain with the same id; nothing was deleted. Correct `rpc`, or index it into \
                    another database or `database.schema`"
                .to_owned();
        };
        let limit = match self.cause {
            HaltCause::BelowFinalized(block) => format!("below the finalized block {block}"),
            HaltCause::TooDeep(0) => "and reorg handling is disabled".to_owned(),
            HaltCause::TooDeep(depth) => format!("deeper than max_reorg_depth ({depth})"),
        };
        format!(
            "the node's chain forks after block {fork}, {limit}; nothing was deleted. \
             If the node is right, run `prism rollback --network {network} --to {fork}`"
        )
    }
}
