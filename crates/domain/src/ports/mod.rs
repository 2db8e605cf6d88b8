//! The traits that adapters implement, each with the promise it has to keep.

mod contract;
mod lease;
mod query;
mod signal;
mod source;
mod store;
mod stream;

#[cfg(test)]
pub(crate) use self::store::{
    MockBlockWriter, MockEvmBlockRepository, MockEvmTransactionBatchService,
    MockReorgCascadeDeleter,
};
pub use self::{
    signal::{Signal, SignalError, SignalSource},
    source::{ChainHeaders, ChainSource, LogBlock, LogPage, LogQuery, SourceError, SourceFault},
    store::{EvmBlockRepository, EvmTransactionBatchService, ReorgCascadeDeleter, StoreError},
    stream::{ReorgCallback, Sink, SinkError},
};
// The builder takes no store, so only prism's own crates implement these.
#[doc(hidden)]
pub use self::{
    contract::{ContractStore, Generation},
    lease::{CHECK_IN_PERIOD, LEASE_TERM, Membership, Store},
    query::{FoundReorg, FoundRow, Listing, Monitor, Queries, ReorgQuery, RowKey, RowQuery},
    store::{BlockWriter, ChainAudit, ChainMarkers, ChainStore, NetworkRegistry, ReorgLog},
    stream::{Backlog, Outbox, Page, StreamRegistry},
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
