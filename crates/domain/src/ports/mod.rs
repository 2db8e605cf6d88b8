//! The traits that adapters implement, each with the promise it has to keep.

mod contract;
mod lease;
mod query;
mod signal;
mod source;
mod store;
mod stream;

pub use contract::ContractStore;
pub use lease::{CHECK_IN_PERIOD, LEASE_TERM, Membership, Store};
pub use query::{FoundReorg, FoundRow, Listing, Monitor, Queries, ReorgQuery, RowKey, RowQuery};
pub use stream::{Backlog, Outbox, Page, ReorgCallback, Sink, SinkError, StreamRegistry};

pub use signal::{Signal, SignalError, SignalSource};
pub use source::{
    ChainHeaders, ChainSource, LogBlock, LogPage, LogQuery, SourceError, SourceFault,
};
pub use store::{
    BlockWriter, ChainAudit, ChainMarkers, ChainStore, EvmBlockRepository,
    EvmTransactionBatchService, NetworkRegistry, ReorgCascadeDeleter, ReorgLog, StoreError,
};
#[cfg(test)]
pub(crate) use store::{
    MockBlockWriter, MockEvmBlockRepository, MockEvmTransactionBatchService,
    MockReorgCascadeDeleter,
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
