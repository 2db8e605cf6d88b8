use std::{collections::HashSet, ops::Range, sync::Arc};

use async_trait::async_trait;

use super::StoreError;
use crate::{
    Address, BlockNumber, BlockRef, ChainId, Cursor, Debt, Epoch, GapId, Message, Name, Position,
    Reorg, StoreIdentity, StoreName, StoredBlock, StreamStatus, Subscription, Watchlists,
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
    /// Rows that lie behind the cursor. They come after all else.
    History {
        /// Why they are late.
        cause: Lateness,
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
    /// A skipped message that is to be tried once more.
    DeadLetter(Message),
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

/// Why a stream has passed rows that it has to send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lateness {
    /// This gap lacked them.
    Gap(GapId),
    /// Their addresses came late, and this replay asks for them.
    Addresses(ReplayId),
}

/// Names one `prism replay --address`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplayId(pub u64);

/// The message at which a stream is stuck.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// The message.
    pub message: Message,
    /// What its destination said last.
    pub error: String,
}

/// A message that an operator has skipped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetter {
    /// The message's id.
    pub id: String,
    /// Its block.
    pub block_number: BlockNumber,
    /// Whether a rollback has taken that block since.
    pub is_orphaned: bool,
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
    /// The ids of its messages that an operator has skipped.
    pub skipped: HashSet<String>,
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

    /// Records which blocks are left of a replay of addresses, and clears the stream's failure.
    async fn owe_addresses(
        &self,
        replay: ReplayId,
        left: Range<BlockNumber>,
    ) -> Result<(), StoreError>;

    /// Records why an attempt failed, and at which message if that is known.
    async fn note_failure(&self, reason: &str, refused: Option<&Message>)
    -> Result<(), StoreError>;

    /// Forgets a dead letter that has been delivered. One that failed again waits to be asked for.
    async fn note_resent(&self, id: &str, failure: Option<&str>) -> Result<(), StoreError>;
}

/// What an operator can do to one stream on one network.
#[async_trait]
pub trait StreamControl: Send + Sync {
    /// Moves the cursor to `block`, and gives all that follows new ids. Either kind of replay is
    /// refused if the block is pruned.
    async fn replay(&self, block: BlockNumber) -> Result<(), StoreError>;

    /// Has the events of `addresses` sent that the cursor has passed, from `block` on.
    async fn replay_addresses(
        &self,
        addresses: &[Address],
        block: BlockNumber,
    ) -> Result<(), StoreError>;

    /// `None` unless the stream is stuck at a message.
    async fn refusal(&self) -> Result<Option<Refusal>, StoreError>;

    /// Makes `message` a dead letter. A conflict unless the stream is still stuck at it, and for a
    /// reorg.
    async fn skip(&self, message: &Message) -> Result<(), StoreError>;

    /// Has the dead letter with this id sent again, or all, unless orphaned. Returns each.
    async fn resend(&self, id: Option<&str>) -> Result<Vec<DeadLetter>, StoreError>;
}

/// The streams that a store keeps cursors for.
#[async_trait]
pub trait StreamRegistry: Send + Sync {
    /// The outbox of `stream` on a registered network.
    fn outbox(&self, stream: &Name, chain_id: ChainId) -> Arc<dyn Outbox>;

    /// The operator's side of that outbox.
    fn control(&self, stream: &Name, chain_id: ChainId) -> Arc<dyn StreamControl>;

    /// The store's identity. If the database has been restored, it first takes a new one.
    async fn identity(&self) -> Result<StoreIdentity, StoreError>;

    /// Every cursor, by stream and network.
    async fn stream_statuses(&self) -> Result<Vec<StreamStatus>, StoreError>;
}
