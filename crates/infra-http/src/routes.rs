//! The routes, which both the router and the OpenAPI document are made from.

use std::sync::Arc;

use axum::{Router, extract::State, routing::get};
use prism_domain::internal::{BUILT_IN, Table};

use crate::{Api, derived, handlers, params::Params, tokens};

/// These need no token.
pub(crate) const OPEN: [&str; 2] = ["/health", "/ready"];
pub(crate) const NETWORK: &str = "/api/v1/{network}";

/// The path of a built-in table's list.
pub(crate) fn list_path(table: &Table) -> String {
    format!("{NETWORK}/{}", table.name.replace('_', "-"))
}

pub(crate) fn register(router: Router<Arc<Api>>) -> Router<Arc<Api>> {
    let list = |router: Router<Arc<Api>>, table: &'static Arc<Table>| {
        let handler = async move |State(api): State<Arc<Api>>, params: Params| {
            handlers::list(&api, params, table.clone()).await
        };
        router.route(&list_path(table), get(handler))
    };
    BUILT_IN
        .iter()
        .fold(router, list)
        .route("/health", get(handlers::health))
        .route("/ready", get(handlers::ready))
        .route("/metrics", get(handlers::metrics))
        .route("/api/v1/networks", get(handlers::networks))
        .route(&format!("{NETWORK}/stats"), get(handlers::stats))
        .route(&format!("{NETWORK}/blocks/{{number}}"), get(handlers::block))
        .route(&format!("{NETWORK}/transactions/{{hash}}"), get(handlers::transaction))
        .route(&format!("{NETWORK}/accounts/{{address}}"), get(handlers::account))
        .route(&format!("{NETWORK}/tokens"), get(tokens::list))
        .route(&format!("{NETWORK}/tokens/{{address}}"), get(tokens::one))
        .route(&format!("{NETWORK}/events/{{contract}}/{{event}}"), get(handlers::events))
        .route(&format!("{NETWORK}/tables/{{table}}"), get(derived::list))
        .route(&format!("{NETWORK}/reorgs"), get(handlers::reorgs))
}
