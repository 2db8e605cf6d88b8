//! Waiting for the store to change.

use std::time::Duration;

use prism_domain::{
    Name,
    internal::{Store, StoredNetwork},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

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

/// Paces a loop that looks for what no commit announces. The longer a network stands still, the
/// less often it looks, so that idle networks cost little.
pub(crate) struct Lull {
    committed: watch::Receiver<()>,
    since: Instant,
}

impl Lull {
    const LONGEST_PAUSE: Duration = Duration::from_secs(10);

    pub(crate) fn new(committed: &watch::Sender<()>) -> Self {
        Self { committed: committed.subscribe(), since: Instant::now() }
    }

    /// Takes `shortest`, or a quarter of the time since the last commit unless another comes.
    pub(crate) async fn pause(&mut self, shortest: Duration) {
        let rest = (self.since.elapsed() / 4).min(Self::LONGEST_PAUSE).saturating_sub(shortest);
        sleep(shortest).await;
        if timeout(rest, self.committed.changed()).await.is_ok() {
            self.since = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds(lull: &mut Lull) -> u64 {
        let started = Instant::now();
        lull.pause(Duration::from_secs(2)).await;
        started.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_while_nothing_is_committed_and_a_commit_ends_that() {
        let committed = watch::Sender::new(());
        let mut lull = Lull::new(&committed);
        assert_eq!(seconds(&mut lull).await, 2);
        sleep(Duration::from_secs(18)).await;
        assert_eq!(seconds(&mut lull).await, 5);
        sleep(Duration::from_secs(3_600)).await;
        assert_eq!(seconds(&mut lull).await, 10);

        let commit = async {
            sleep(Duration::from_secs(3)).await;
            committed.send_replace(());
        };
        assert_eq!(tokio::join!(seconds(&mut lull), commit).0, 3);
        assert_eq!(seconds(&mut lull).await, 2);
    }
}
