//! Keeping contracts' tables up with their network.
//!
//! A contract that is level with the tip gets its rows from whole blocks, and commits with them.
//! The network's backfill brings any other there, through ranges of logs.

mod backfill;
mod children;
mod fetch;
mod groups;
mod span;
mod state;
mod writer;

use std::{ops::RangeInclusive, sync::Arc};

pub use backfill::Backfill;
pub use fetch::{Fetched, fetch_batch};
pub use groups::{Need, group};
use prism_domain::{
    BlockNumber, ChainId,
    internal::{BatchPart, Checkpoint, Children, Contract, Generation},
};
pub use span::Span;
pub(crate) use writer::Writer;

use crate::IndexedContract;

/// A configured contract, on a chain that is known.
#[derive(Clone)]
pub struct Tracked {
    pub contract: Arc<Contract>,
    pub fingerprint: Arc<str>,
    /// How many blocks it stays behind the head.
    pub distance: u64,
}

impl Tracked {
    pub fn new(configured: &IndexedContract, chain_id: ChainId) -> Self {
        let (contract, distance) =
            (configured.definition.clone(), configured.safe_distance.on(chain_id));
        Self { fingerprint: contract.fingerprint().into(), contract, distance }
    }

    /// Its own among `checkpoints`, unless it was reindexed with another definition.
    pub fn checkpoint<'a>(&self, checkpoints: &'a [Checkpoint]) -> Option<&'a Checkpoint> {
        let at = checkpoints.binary_search_by_key(&&self.contract.name, |it| &it.contract).ok()?;
        Some(&checkpoints[at]).filter(|it| *it.fingerprint == *self.fingerprint)
    }

    /// Its part of a batch that is only looked at.
    pub fn trial(&self, range: RangeInclusive<BlockNumber>, known: &Arc<Children>) -> BatchPart {
        BatchPart::new(self.contract.clone(), Generation::default(), range, known.clone())
    }
}
