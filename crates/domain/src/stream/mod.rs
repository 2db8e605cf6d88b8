//! Publishing the tables as messages.

mod bookmark;
mod filter;
mod include;
mod message;
mod selection;
mod store;
mod wire;

use std::{ops::Range, sync::Arc};

pub use bookmark::{Bookmark, InvalidBookmark};
pub use filter::{AddressSet, Filter, Test, Watchlists};
pub use include::Includable;
pub use message::{Composer, Message, MessageKind, ReorgNotice, format_time};
pub use selection::{Ready, Selection};
pub use store::{StoreIdentity, StoreName};

use crate::{BlockNumber, Epoch, GapId, Name, Reorg, ReorgSource, Row, Table, TableBlock};

/// When a block's events are sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// As soon as it is stored. A reorg message retracts it if need be.
    #[default]
    Instant,
    /// Once it is final.
    Finalized,
}

impl Delivery {
    /// Every kind of delivery.
    pub const ALL: &[Self] = &[Self::Instant, Self::Finalized];

    /// Its word in the config.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Instant => "instant",
            Self::Finalized => "finalized",
        }
    }
}

/// Where a stream begins on a network that it has no cursor for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StreamStart {
    /// With all stored history.
    #[default]
    Earliest,
    /// At the node's head.
    Latest,
    /// At this block.
    At(BlockNumber),
}

/// What one stream sends of one network.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Subscription {
    /// When it sends.
    pub delivery: Delivery,
    /// Whether it also says when blocks become final.
    pub notify_finalized: bool,
    /// Where it begins.
    pub start: StreamStart,
    /// The tables that it includes: the built-in ones in the catalog's order, and then events.
    pub tables: Vec<Arc<Table>>,
    /// What else it includes, as far as the store has it.
    pub selection: Selection,
    /// What an event has to satisfy.
    pub filter: Filter,
}

impl Subscription {
    /// Whether `reorg` is sent, and where it leaves `cursor`.
    pub fn retract(&self, cursor: Cursor, reorg: &Reorg) -> (bool, Cursor) {
        let resume = (reorg.fork_block + 1).max(cursor.first_block);
        let takes_back_final_blocks = match reorg.source {
            ReorgSource::Manual => true,
            ReorgSource::Restore => false,
            _ => cursor.next_block > resume,
        };
        let mut moved = Cursor {
            epoch: reorg.epoch,
            next_block: cursor.next_block.min(resume),
            next_final: cursor.next_final.min(resume),
            ..cursor
        };
        if reorg.source == ReorgSource::Restore {
            // A `finalized` covers only its own store's events, so the pending ones go out again.
            if self.notify_finalized {
                moved.next_block = moved.next_block.min(moved.next_final);
            }
            moved.store_from = moved.next_block;
        }
        // An instant stream is told even if its cursor is below the fork: a message that was
        // never acknowledged may have arrived.
        (self.delivery == Delivery::Instant || takes_back_final_blocks, moved)
    }
}

/// How far a stream has come on one network.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The newest reorg that it has dealt with.
    pub epoch: Epoch,
    /// The first block that it has not sent.
    pub next_block: BlockNumber,
    /// No reorg moves it below this block.
    pub first_block: BlockNumber,
    /// The first block that it has not announced as final.
    pub next_final: BlockNumber,
    /// The first block that it sends in the name of the present store.
    pub store_from: BlockNumber,
    /// How often it has been moved by `prism replay`.
    pub replays: u64,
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

/// A block as a stream reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredBlock {
    /// The network's epoch when the block was stored.
    pub epoch: Epoch,
    /// Its rows in the included tables, in the order that they happened.
    pub content: TableBlock,
}

impl StoredBlock {
    /// The rows of one transaction or log keep the order of their tables.
    pub fn new(epoch: Epoch, mut content: TableBlock) -> Self {
        content.rows.sort_by_cached_key(Row::moment);
        Self { epoch, content }
    }
}

/// What `prism status` shows for one stream on one network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamStatus {
    /// The stream.
    pub stream: Name,
    /// The network.
    pub network: Name,
    /// When it sends.
    pub delivery: Delivery,
    /// How far it has come.
    pub cursor: Cursor,
    /// How many stored blocks, or final ones, it has yet to send.
    pub lag: u64,
    /// How many blocks behind the cursor have late events that are yet to be sent.
    pub history: u64,
    /// How many skipped messages could still be sent.
    pub dead_letters: u64,
    /// How many attempts in a row have failed.
    pub failures: u64,
    /// Why the last of them failed.
    pub error: Option<String>,
}
