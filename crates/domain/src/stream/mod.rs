//! Publishing the tables as messages.

mod event;
mod filter;
mod message;
mod relay;
mod store;

use std::{collections::BTreeSet, sync::Arc};

pub use event::Event;
pub use filter::{AddressSet, ArgCondition, Filter, Watchlists};
pub use message::{Composer, Message, MessageKind, ReorgNotice, format_time};
pub use relay::{Relay, RelayError, Relayed};
pub use store::{StoreIdentity, StoreName};

use crate::{
    BlockNumber, BlockRows, Checkpoint, ContractEvent, Epoch, EventDefinition, Name, Position,
    Table,
};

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
    /// The built-in tables that it includes.
    pub tables: BTreeSet<Table>,
    /// The events that it includes, each with its contract.
    pub events: Vec<(Name, Arc<EventDefinition>)>,
    /// What an event has to satisfy.
    pub filter: Filter,
}

impl Subscription {
    /// The blocks that are ready to send: from the lowest start of what is included, to its lowest
    /// checkpoint. `None` until every included contract is registered.
    pub fn ready(
        &self,
        position: &Position,
        checkpoints: &[Checkpoint],
    ) -> Option<std::ops::Range<BlockNumber>> {
        let mut start =
            (!self.tables.is_empty() || self.events.is_empty()).then_some(position.start_block);
        let mut end = match self.delivery {
            Delivery::Instant => position.next_block(),
            Delivery::Finalized => {
                position.finalized.map_or(0, |block| block + 1).min(position.next_block())
            }
        };
        for (contract, _) in &self.events {
            let checkpoint =
                checkpoints.iter().find(|checkpoint| checkpoint.contract == *contract)?;
            start = start.into_iter().chain([checkpoint.start_block]).min();
            end = end.min(checkpoint.next_block);
        }
        Some(start?..end)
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

/// A block as a stream reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredBlock {
    /// The network's epoch when the block was stored.
    pub epoch: Epoch,
    /// Whether its row of `blocks` was read. If not, the header has only a number, hash and time.
    pub has_header: bool,
    /// Its rows in the built-in tables.
    pub rows: BlockRows,
    /// Its rows in contracts' tables.
    pub events: Vec<(Name, ContractEvent)>,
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
    /// How many attempts in a row have failed.
    pub failures: u64,
    /// Why the last of them failed.
    pub error: Option<String>,
}
