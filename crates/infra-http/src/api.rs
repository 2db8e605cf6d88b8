//! What the server answers from.

use std::{collections::BTreeMap, sync::Arc};

use prism_domain::{
    Name, Secret,
    internal::{Contract, IndexSettings, Live, Monitor, Queries, Table},
};
use tokio::sync::watch;

use crate::cors::AllowedOrigin;

/// The stores and the config behind the routes.
pub struct Api {
    /// The stored data.
    pub queries: Arc<dyn Queries>,
    /// How many requests can read that at once.
    pub query_connections: usize,
    /// The same, for live readers.
    pub live: Arc<dyn Live>,
    /// How many of those may be connected.
    pub most_live_readers: usize,
    /// The running service.
    pub monitor: Arc<dyn Monitor>,
    /// The configured networks.
    pub networks: BTreeMap<Name, Network>,
    /// The configured derived tables.
    pub tables: Vec<Arc<Table>>,
    /// If set, every route but `/health` and `/ready` needs it as a bearer token.
    pub token: Option<Secret>,
    /// The origins whose pages may call.
    pub cors: Vec<AllowedOrigin>,
}

/// A network, as the config has it.
pub struct Network {
    /// Its built-in tables.
    pub index: IndexSettings,
    /// Its contracts.
    pub contracts: Vec<Arc<Contract>>,
    /// Signalled when this instance has stored something of it.
    pub committed: watch::Sender<()>,
}

impl Api {
    pub(crate) fn network(&self, name: &str) -> Option<(&Name, &Network)> {
        self.networks.iter().find(|(known, _)| known.as_str() == name)
    }

    /// Each contract, once for each of its networks.
    pub(crate) fn contracts(&self) -> impl Iterator<Item = &Arc<Contract>> {
        self.networks.values().flat_map(|network| &network.contracts)
    }
}
