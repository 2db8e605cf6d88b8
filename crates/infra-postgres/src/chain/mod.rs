//! One network's blocks and the rows that come from them.

mod accounts;
mod audit;
mod cascade;
mod load;
mod markers;
mod partitions;
pub(crate) mod reorg_log;
mod repository;
pub(crate) mod rows;
mod writer;

use prism_domain::{Address, ChainId};
pub(crate) use repository::block_ref;

use crate::{Database, sql::int};

/// Implements every port of [`ChainStore`](prism_domain::ports::ChainStore).
pub(crate) struct PgChain {
    pub database: Database,
    pub chain_id: ChainId,
    /// Held by the append that commits next. It has the accounts that the last one changed.
    turn: tokio::sync::Mutex<Vec<Address>>,
    /// Held while indexes are built, since overlapping appends may both find that due.
    building: tokio::sync::Mutex<()>,
}

impl PgChain {
    pub(crate) fn new(database: Database, chain_id: ChainId) -> Self {
        Self { database, chain_id, turn: <_>::default(), building: <_>::default() }
    }

    /// The value of the `chain_id` column.
    pub(crate) fn id(&self) -> i64 {
        int(self.chain_id.0)
    }
}
