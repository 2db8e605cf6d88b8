//! How far a live reader has come. The reader keeps that, as its last event's id.

use std::{fmt, str::FromStr};

use super::StoreName;
use crate::{BlockNumber, ChainId, Epoch, Reorg, ReorgSource, StoredNetwork};

/// A new reader is not made to wait for more blocks than this, which were mined before it came.
const LONGEST_PAST: u64 = 1_000;

/// It means the same on every replica.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bookmark {
    /// The store whose epochs it counts.
    pub store: StoreName,
    /// The chain that it is of.
    pub chain_id: ChainId,
    /// The newest reorg that the reader has had.
    pub epoch: Epoch,
    /// The first block that it has not had.
    pub next_block: BlockNumber,
}

/// The text is no [`Bookmark`].
#[derive(Debug, thiserror::Error)]
#[error("must be the `id:` line of an earlier event, which a browser has as `lastEventId`")]
pub struct InvalidBookmark;

impl Bookmark {
    /// That of a new reader, where the tables that it reads lack the blocks from `end` on.
    pub fn new(store: StoreName, network: &StoredNetwork, end: BlockNumber) -> Self {
        let (chain_id, position) = (network.spec.chain_id, network.position);
        let unmined = position.head.map_or(0, |head| head + 1);
        let next_block = if unmined.saturating_sub(end) > LONGEST_PAST { unmined } else { end };
        Self { store, chain_id, epoch: position.epoch, next_block }
    }

    /// Where `reorg`, which `store` recorded, leaves it.
    pub fn after(&self, reorg: &Reorg, store: &StoreName) -> Self {
        let store = if reorg.source == ReorgSource::Restore { store } else { &self.store };
        let next_block = self.next_block.min(reorg.fork_block + 1);
        Self { store: store.clone(), chain_id: self.chain_id, epoch: reorg.epoch, next_block }
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.store, self.chain_id, self.epoch, self.next_block)
    }
}

impl FromStr for Bookmark {
    type Err = InvalidBookmark;

    fn from_str(text: &str) -> Result<Self, InvalidBookmark> {
        let number = |text: &str| text.parse::<u64>().ok().filter(|it| *it < 1 << 62);
        let [store, chain_id, epoch, block] = Vec::from_iter(text.split('-'))[..] else {
            return Err(InvalidBookmark);
        };
        let is_store = store.len() == 16 && store.bytes().all(|it| it.is_ascii_hexdigit());
        match (is_store, chain_id.parse().map(ChainId), number(epoch), number(block)) {
            (true, Ok(chain_id), Some(epoch), Some(next_block)) => Ok(Self {
                store: StoreName(store.into()),
                chain_id,
                epoch: Epoch(epoch),
                next_block,
            }),
            _ => Err(InvalidBookmark),
        }
    }
}
