//! The routes, which both the router and the OpenAPI document are made from.

use std::sync::Arc;

use axum::{Router, extract::State, routing::get};
use prism_domain::{ColumnType, Table, ports::Listing};

use crate::{Api, handlers, params::Params};

/// These need no token.
pub(crate) const OPEN: [&str; 2] = ["/health", "/ready"];
pub(crate) const NETWORK: &str = "/api/v1/{network}";

/// Each list's path under a network, and its table.
pub(crate) const LISTS: [(&str, Table); 5] = [
    ("blocks", Table::Blocks),
    ("transactions", Table::Transactions),
    ("failed-transactions", Table::FailedTransactions),
    ("large-transfers", Table::LargeTransfers),
    ("token-transfers", Table::TokenTransfers),
];

/// What every list takes.
const PAGING: [&str; 5] = ["limit", "cursor", "from_block", "to_block", "finalized"];

/// The address columns that a list can be filtered by. Each has an index.
pub(crate) fn filters(listing: &Listing) -> Vec<&str> {
    match listing {
        Listing::Table(Table::Blocks) => vec!["miner"],
        Listing::Table(Table::TokenTransfers) => {
            vec!["token_address", "from_address", "to_address"]
        }
        Listing::Table(Table::Logs) => vec!["address"],
        Listing::Table(_) => vec!["from_address", "to_address"],
        Listing::Event(_, event) => {
            let addresses = event
                .parameters()
                .iter()
                .filter(|parameter| parameter.column_type() == ColumnType::Address);
            addresses
                .map(|parameter| parameter.column())
                .filter(|column| !PAGING.contains(column))
                .chain(["contract_address"])
                .collect()
        }
    }
}

pub(crate) fn register(router: Router<Arc<Api>>) -> Router<Arc<Api>> {
    let list = |router: Router<Arc<Api>>, (path, table)| {
        let handler = async move |State(api): State<Arc<Api>>, params: Params| {
            handlers::list(&api, params, Listing::Table(table)).await
        };
        router.route(&format!("{NETWORK}/{path}"), get(handler))
    };
    LISTS
        .into_iter()
        .fold(router, list)
        .route("/health", get(handlers::health))
        .route("/ready", get(handlers::ready))
        .route("/metrics", get(handlers::metrics))
        .route("/api/v1/networks", get(handlers::networks))
        .route(&format!("{NETWORK}/stats"), get(handlers::stats))
        .route(&format!("{NETWORK}/blocks/{{number}}"), get(handlers::block))
        .route(&format!("{NETWORK}/transactions/{{hash}}"), get(handlers::transaction))
        .route(&format!("{NETWORK}/accounts/{{address}}"), get(handlers::account))
        .route(&format!("{NETWORK}/events/{{contract}}/{{event}}"), get(handlers::events))
        .route(&format!("{NETWORK}/reorgs"), get(handlers::reorgs))
}
