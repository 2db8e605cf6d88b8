use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::ContractStore;
use crate::{
    BlockNumber, BlockRef, BlockRows, ChainId, Condition, Epoch, Header, Name, NetworkSpec,
    NetworkStatus, Position, Reorg, RollbackCause, Segment, StoredNetwork, Table,
};

/// A store could not do what was asked. No text in it holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Someone else moved the stored chain. Nothing was written; reload and look again.
    #[error("another writer changed the stored chain first; nothing was written")]
    Conflict,
    /// The attempt failed, and a later one may succeed. A write may or may not have committed.
    #[error("database: {0}")]
    Unavailable(String),
    /// No attempt will succeed until the operator does what the text says.
    #[error("{0}")]
    Refused(String),
}

/// Looks up one network's stored blocks. It has no way to delete.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait EvmBlockRepository: Send + Sync {
    /// How far the stored chain reaches.
    async fn position(&self) -> Result<Position, StoreError>;

    /// The stored blocks in `range`, oldest first.
    async fn hashes(&self, range: RangeInclusive<BlockNumber>)
    -> Result<Vec<BlockRef>, StoreError>;

    /// The newest stored block that is no higher than `number`.
    async fn at_or_below(&self, number: BlockNumber) -> Result<Option<BlockRef>, StoreError>;
}

/// Moves one network's stored chain forward.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait BlockWriter: Send + Sync {
    /// Stores every row of `segment` and moves the tip, together or not at all.
    /// A conflict unless the segment starts on the stored tip or, with none, at the start block.
    /// A call may overlap the one whose segment it builds on; they commit in the order in which
    /// they were first polled.
    async fn append(&self, segment: &Segment) -> Result<(), StoreError>;
}

/// What one network's store notes besides blocks.
#[async_trait]
pub trait ChainMarkers: Send + Sync {
    /// Makes `header`, which is final, the tip, leaving out the blocks between. It is for a network
    /// that stores only headers. A conflict unless the stored tip is still `from`.
    async fn leap(&self, from: Option<BlockRef>, header: &Header) -> Result<(), StoreError>;

    /// Raises the finalized block to `number`, and never lowers it.
    /// A conflict unless the stored tip is still `tip`.
    async fn finalize(&self, number: BlockNumber, tip: BlockRef) -> Result<(), StoreError>;

    /// Records that a node has served the finality tag.
    async fn note_tag_served(&self) -> Result<(), StoreError>;

    /// Records the node's head. While the tip is far behind it, the store may put off work that
    /// only serves readers.
    async fn note_head(&self, head: BlockNumber) -> Result<(), StoreError>;

    /// Does the work that was put off during a backfill. Cheap when there is none.
    async fn finish_backfill(&self) -> Result<(), StoreError>;
}

/// Buffers blocks, so that many share one write.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait EvmTransactionBatchService: Send + Sync {
    /// Buffers the child of the block pushed last.
    fn push(&self, block: BlockRows);

    /// How long the buffer may still wait: zero once it is full or old, `None` while it is empty.
    fn due_in(&self) -> Option<Duration>;

    /// Starts writing the buffer, and waits only for earlier writes to make room.
    async fn send_ahead(&self) -> Result<(), StoreError>;

    /// Writes all that is buffered or under way. Whatever the outcome, the buffer is then empty.
    async fn flush(&self) -> Result<(), StoreError>;

    /// Drops the buffer unwritten.
    fn discard(&self);
}

/// Moves one network's stored chain back.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait ReorgCascadeDeleter: Send + Sync {
    /// In one transaction, removes all that came from blocks above `fork_block` and records the
    /// reorg. A conflict if there is no such block, or a check named by `cause` fails.
    async fn delete_above_block(
        &self,
        fork_block: BlockNumber,
        cause: RollbackCause,
    ) -> Result<Reorg, StoreError>;
}

/// One network's recorded reorgs.
#[async_trait]
pub trait ReorgLog: Send + Sync {
    /// The reorg that followed `epoch`.
    async fn reorg_after(&self, epoch: Epoch) -> Result<Option<Reorg>, StoreError>;

    /// Records that the callbacks have run for every reorg up to `epoch`.
    async fn settle(&self, epoch: Epoch) -> Result<(), StoreError>;
}

/// Reads one network's rows back, to compare them with the chain.
#[async_trait]
pub trait ChainAudit: Send + Sync {
    /// The rows at each height of `range` that has any, oldest first, from one snapshot.
    async fn rows(&self, range: RangeInclusive<BlockNumber>) -> Result<Vec<BlockRows>, StoreError>;

    /// Where in `range` a row's time is not its block's.
    async fn misdated_rows(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<(BlockNumber, Table)>, StoreError>;

    /// The first blocks of the accounts, active in `range`, that disagree with `transactions`.
    async fn miscounted_accounts(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockNumber>, StoreError>;

    /// Rebuilds `accounts` from `transactions`. Writers wait meanwhile.
    async fn recount_accounts(&self) -> Result<(), StoreError>;
}

/// Everything that a store does for one network.
pub trait ChainStore:
    EvmBlockRepository
    + BlockWriter
    + ChainMarkers
    + ContractStore
    + ReorgCascadeDeleter
    + ReorgLog
    + ChainAudit
{
}

impl<T> ChainStore for T where
    T: EvmBlockRepository
        + BlockWriter
        + ChainMarkers
        + ContractStore
        + ReorgCascadeDeleter
        + ReorgLog
        + ChainAudit
{
}

/// The networks that a store holds.
#[async_trait]
pub trait NetworkRegistry: Send + Sync {
    /// Every stored network.
    async fn networks(&self) -> Result<Vec<StoredNetwork>, StoreError>;

    /// Records a network, or renames the one with that chain id. Once it has blocks, its start
    /// block stays, and other index settings are refused.
    async fn register(&self, spec: &NetworkSpec) -> Result<(), StoreError>;

    /// The store of a registered network.
    fn chain(&self, chain_id: ChainId) -> Arc<dyn ChainStore>;

    /// Records what a network's follower is doing.
    async fn report(&self, name: &Name, condition: &Condition) -> Result<(), StoreError>;

    /// Every network that has reported, by name.
    async fn statuses(&self) -> Result<Vec<NetworkStatus>, StoreError>;
}
