//! The traits that adapters implement, each with the promise it has to keep.

pub(crate) mod contract;
pub(crate) mod derived;
pub(crate) mod history;
pub(crate) mod lake;
pub(crate) mod lease;
pub(crate) mod live;
pub(crate) mod network;
pub(crate) mod outbox;
pub(crate) mod pruner;
pub(crate) mod query;
mod signal;
pub(crate) mod source;
mod store;
mod stream;
pub(crate) mod token;

#[cfg(test)]
pub(crate) use self::store::{
    MockEvmBlockRepository, MockEvmTransactionBatchService, MockReorgCascadeDeleter,
};
pub use self::{
    signal::{Signal, SignalError, SignalSource},
    source::{ChainHeaders, ChainSource, LogBlock, LogPage, LogQuery, SourceError, SourceFault},
    store::{EvmBlockRepository, EvmTransactionBatchService, ReorgCascadeDeleter, StoreError},
    stream::{ReorgCallback, Sink, SinkError},
};
use crate::{BlockHash, BlockNumber};

/// The hashes of the newest accepted blocks, stored or still buffered.
pub trait ParentHashTracker: Send + Sync {
    /// The hash accepted at `number`, if it is still tracked.
    fn get_hash(&self, number: BlockNumber) -> Option<BlockHash>;

    /// Accepts `hash` as the newest block, forgetting any at or above `number`.
    fn record_hash(&mut self, number: BlockNumber, hash: BlockHash);

    /// The lowest and the highest tracked height.
    fn bounds(&self) -> Option<(BlockNumber, BlockNumber)>;
}
