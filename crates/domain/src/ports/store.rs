use std::{ops::RangeInclusive, time::Duration};

use async_trait::async_trait;

use crate::{BlockNumber, BlockRef, BlockRows, Position, Reorg, RollbackCause};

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
