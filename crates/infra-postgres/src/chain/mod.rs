//! One network's blocks and the rows that come from them.

mod accounts;
mod audit;
mod cascade;
pub(crate) mod coverage;
mod history;
mod markers;
mod partitions;
mod repository;
pub(crate) mod tokens;
mod writer;

use std::sync::Arc;

use prism_domain::{Address, ChainId, internal::NetworkStore};
pub(crate) use repository::block_ref;

use crate::{
    Database, contracts::PgContracts, derived::PgDerived, exports::PgExports, prune::PgPruner,
    sql::int,
};

pub(crate) struct PgChain {
    database: Database,
    chain_id: ChainId,
    contracts: Arc<PgContracts>,
    /// Held by the append that commits next. It has the accounts that the last one changed.
    turn: tokio::sync::Mutex<Vec<Address>>,
    /// Held while indexes are built, since overlapping appends may both find that due.
    building: tokio::sync::Mutex<()>,
}

impl PgChain {
    pub(crate) fn ports(database: Database, chain_id: ChainId) -> NetworkStore {
        let contracts = Arc::new(PgContracts { database: database.clone(), chain_id });
        let derived = Arc::new(PgDerived::new(database.for_deriving(), chain_id));
        let exports = Arc::new(PgExports { database: database.clone(), chain_id });
        let pruner = Arc::new(PgPruner { database: database.clone(), chain_id });
        let (turn, building) = <_>::default();
        let chain = Arc::new(Self { database, chain_id, contracts, turn, building });
        NetworkStore {
            blocks: chain.clone(),
            writer: chain.clone(),
            deleter: chain.clone(),
            reorgs: chain.clone(),
            finality: chain.clone(),
            head: chain.clone(),
            coverage: chain.contracts.clone(),
            schema: chain.contracts.clone(),
            contracts: chain.contracts.clone(),
            history: chain.clone(),
            tokens: chain.clone(),
            derived,
            exports,
            pruner,
            audit: chain,
        }
    }

    /// The value of the `chain_id` column.
    fn id(&self) -> i64 {
        int(self.chain_id.0)
    }
}
