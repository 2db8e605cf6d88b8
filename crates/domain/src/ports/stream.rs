use std::sync::Arc;

use async_trait::async_trait;

use super::StoreError;
use crate::{
    BlockNumber, BlockRef, ChainId, Cursor, Epoch, Message, Name, Position, Reorg, ReorgNotice,
    StoreIdentity, StoredBlock, StreamStatus, Subscription, Watchlists,
};

/// A destination did not confirm a message. The text holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SinkError(String);

impl SinkError {
    /// `message` is what the operator reads.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// The message of the error at the bottom of `error`'s chain, which tends to be the useful one.
    pub fn caused_by(error: &dyn std::error::Error) -> Self {
        error.source().map_or_else(|| Self(error.to_string()), Self::caused_by)
    }
}

/// A stream's destination.
///
/// Making one does no I/O, since its destination may be down. Calls for one network never
/// overlap; calls for different networks may. A call may be dropped at any point.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Delivers `messages`, which are all of one network, in order and within a deadline.
    ///
    /// `Ok` means that the destination has them all, durably. After an error they are all sent
    /// again, so some may have arrived, but none without those before it.
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError>;

    /// The largest body that the destination takes. A larger message is sent in parts.
    fn max_message_bytes(&self) -> usize;

    /// The most messages in one call. Leave it at 1 unless a failure can't reorder a batch.
    fn max_batch(&self) -> usize {
        1
    }
}

/// Runs after a rollback has committed, and before streams hear of it or indexing resumes.
///
/// It runs at least once for each reorg. An error, a panic or a timeout is retried.
#[async_trait]
pub trait ReorgCallback: Send + Sync {
    /// Reacts to one reorg.
    async fn on_reorg(
        &self,
        notice: ReorgNotice,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

#[async_trait]
impl<Callback, Outcome> ReorgCallback for Callback
where
    Callback: Fn(ReorgNotice) -> Outcome + Send + Sync,
    Outcome: Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>> + Send,
{
    async fn on_reorg(
        &self,
        notice: ReorgNotice,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self(notice).await
    }
}

/// What a stream has to deal with next.
#[derive(Debug, Clone)]
pub enum Backlog {
    /// Nothing yet.
    Empty,
    /// The reorg after the cursor's epoch, once its callbacks have run. It precedes all else.
    Reorg(Reorg),
    /// A block that is both final and sent, with its epoch: the newest of the oldest epoch that
    /// has news.
    Finalized(BlockRef, Epoch),
    /// Blocks that follow the cursor.
    Blocks {
        /// Those that have an included row, oldest first.
        blocks: Vec<StoredBlock>,
        /// The first block that was not read.
        next_block: BlockNumber,
    },
}

/// One snapshot of what a stream reads.
#[derive(Debug, Clone)]
pub struct Page {
    /// The store that it was read from.
    pub store: StoreIdentity,
    /// The first block that the stream sends in the name of that store.
    pub store_from: BlockNumber,
    /// The network's position.
    pub position: Position,
    /// The stream's cursor.
    pub cursor: Cursor,
    /// What follows the cursor.
    pub backlog: Backlog,
}

/// The tables, as one stream reads them for one network.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// What follows the cursor, with at most `blocks` blocks. A missing cursor is created;
    /// `None` if the network has not come far enough for that.
    async fn read(
        &self,
        subscription: &Subscription,
        blocks: u64,
    ) -> Result<Option<Page>, StoreError>;

    /// Those of `candidates` that are on their watchlists.
    async fn watched(&self, candidates: Watchlists) -> Result<Watchlists, StoreError>;

    /// The names of the watchlists that have an address.
    async fn watchlists(&self) -> Result<Vec<String>, StoreError>;

    /// Moves the cursor, and clears its failure. A conflict unless it is still at `from`.
    async fn advance(&self, from: Cursor, to: Cursor) -> Result<(), StoreError>;

    /// Records why an attempt failed.
    async fn note_failure(&self, reason: &str) -> Result<(), StoreError>;

    /// Moves the cursor to `block`, and gives all that follows new ids.
    async fn replay(&self, block: BlockNumber) -> Result<(), StoreError>;
}

/// The streams that a store keeps cursors for.
#[async_trait]
pub trait StreamRegistry: Send + Sync {
    /// The outbox of `stream` on a registered network.
    fn outbox(&self, stream: &Name, chain_id: ChainId) -> Arc<dyn Outbox>;

    /// The store's identity. If the database has been restored, it first takes a new one.
    async fn identity(&self) -> Result<StoreIdentity, StoreError>;

    /// Every cursor, by stream and network.
    async fn stream_statuses(&self) -> Result<Vec<StreamStatus>, StoreError>;
}
