use std::{ops::Range, sync::Arc};

use async_trait::async_trait;

use super::StoreError;
use crate::{
    BlockNumber, BlockRef, ChainId, Cursor, Epoch, GapId, Name, Position, Reorg, StoreIdentity,
    StoreName, StoredBlock, StreamStatus, Subscription, Watchlists,
};

/// What a stream has to deal with next.
#[derive(Debug, Clone)]
pub enum Backlog {
    /// Nothing yet.
    Empty,
    /// Nothing yet, but history is being filled that the stream will have to send.
    Awaited,
    /// What the stream owes has changed. That has to be recorded before the cursor moves.
    Debts(Vec<Debt>),
    /// Rows that were filled in behind the cursor. They come after all else.
    History {
        /// The gap that lacked them.
        gap: GapId,
        /// The blocks that have any, oldest first.
        blocks: Vec<StoredBlock>,
        /// All the blocks that are owed for it.
        owed: Range<BlockNumber>,
        /// The first of those that was not read.
        next_block: BlockNumber,
    },
    /// The reorg after the cursor's epoch, once its callbacks have run, and the store that recorded
    /// it. It precedes all else.
    Reorg(Reorg, StoreName),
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

/// The blocks of a gap that a stream had passed before their rows were there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Debt {
    /// The gap.
    pub gap: GapId,
    /// Those that it has yet to send.
    pub owed: Owed,
}

/// What a stream has yet to send of a gap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owed {
    /// These blocks. Nothing, once they are none.
    Blocks(Range<BlockNumber>),
    /// All that it passes from this block on, should it come to include the gap's tables.
    IfIncluded(BlockNumber),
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

    /// Records what the stream owes, and clears its failure. A conflict unless it is still at `cursor`.
    async fn owe(&self, cursor: Cursor, debts: &[Debt]) -> Result<(), StoreError>;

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
