//! The paths that the router, the guard and the OpenAPI document have to agree on.

use prism_domain::internal::Table;

/// These need no token.
pub(crate) const OPEN: [&str; 2] = ["/health", "/ready"];
pub(crate) const NETWORK: &str = "/api/v1/{network}";

/// The path of a built-in table's list.
pub(crate) fn list_path(table: &Table) -> String {
    format!("{NETWORK}/{}", table.name.replace('_', "-"))
}

pub(crate) fn is_live(path: &str) -> bool {
    matches!(Vec::from_iter(path.split('/'))[..], ["", "api", "v1", _, "live"])
}
