//! Waiting until a network is stored.

use std::time::Duration;

use prism_domain::{
    Name,
    internal::{Store, StoredNetwork},
};
use tokio::{sync::watch, time::timeout};

/// Looks after each commit, and every `poll`, until the network is stored and `is_ready`. It also
/// waits while the database is down, which the follower reports.
pub(crate) async fn await_network(
    store: &dyn Store,
    name: &Name,
    committed: &mut watch::Receiver<()>,
    poll: Duration,
    is_ready: fn(&StoredNetwork) -> bool,
) -> StoredNetwork {
    loop {
        match store.network_named(name).await.ok().flatten().filter(is_ready) {
            Some(stored) => return stored,
            None => drop(timeout(poll, committed.changed()).await),
        }
    }
}
