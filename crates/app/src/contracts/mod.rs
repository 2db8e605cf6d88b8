//! Keeping contracts' tables up with their network.
//!
//! A contract that is level with the tip rides along with whole blocks, and commits with them.
//! Any other catches up by itself, through ranges of logs.

mod catch_up;
mod children;
mod fetch;
mod indexing;
mod span;
mod writer;

use std::sync::Arc;

pub(crate) use catch_up::{CatchUp, ContractProgress};
pub(crate) use fetch::{fetch_batch, witness_from};
use prism_domain::{ChainId, Contract};
pub(crate) use span::Span;
pub(crate) use writer::Writer;

use crate::config::IndexedContract;

/// A configured contract, on a chain that is known.
#[derive(Clone)]
pub(crate) struct Tracked {
    pub contract: Arc<Contract>,
    pub fingerprint: Arc<str>,
    /// How many blocks it stays behind the head.
    pub distance: u64,
}

impl Tracked {
    pub(crate) fn new(configured: &IndexedContract, chain_id: ChainId) -> Self {
        let contract = configured.definition.clone();
        Self {
            fingerprint: contract.fingerprint().into(),
            contract,
            distance: configured.safe_distance.on(chain_id),
        }
    }
}
