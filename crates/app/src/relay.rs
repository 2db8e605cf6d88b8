//! Running one stream's relay on one network, for ever.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use prism_domain::{
    ChainId, Name, Relay, RelayError, Relayed, StreamStart, Subscription,
    ports::{Outbox, Sink, Store, StoreError},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    config::suggest,
    follow::{Backoff, Complaints, Progress},
    replica::Tenure,
};

/// For what no doorbell announces: a replay, or another instance's commit.
const POLL: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const WATCHLIST_CHECK_PERIOD: Duration = Duration::from_secs(5);

/// It needs no endpoint, so a stream goes on while its network is down or halted.
#[derive(Clone)]
pub(crate) struct RelayTask {
    pub stream: Name,
    pub network: Name,
    pub subscription: Subscription,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn Store>,
    pub tenure: Tenure,
    /// Whether the run waits for it to reach an end block.
    pub awaited: bool,
    pub doorbell: watch::Sender<()>,
    pub progress: watch::Sender<Progress>,
}

impl RelayTask {
    /// Relays whenever this instance has the lease.
    pub(crate) async fn run(&self) -> Infallible {
        let own = |store| async move { Self { store, ..self.clone() }.work().await };
        self.tenure.serve(own, || self.stand_by()).await
    }

    pub(crate) fn publish(&self, relayed: Relayed) {
        self.progress.send_if_modified(|progress| {
            progress.streams.insert(self.stream.clone(), relayed) != Some(relayed)
        });
    }

    /// `None` until the network is registered, or while the database is down.
    pub(crate) async fn chain_id(&self) -> Option<ChainId> {
        let networks = self.store.networks().await.ok()?;
        networks.iter().find(|it| it.spec.name == self.network).map(|it| it.spec.chain_id)
    }

    pub(crate) async fn has_cursor(&self) -> bool {
        let ours = (&self.stream, &self.network, self.subscription.delivery);
        let statuses = self.store.stream_statuses().await.unwrap_or_default();
        statuses.iter().any(|it| (&it.stream, &it.network, it.delivery) == ours)
    }

    /// An empty or misspelled watchlist matches nothing, while the cursor moves on. `empty` holds
    /// those that the operator has been told of.
    async fn warn_of_empty_watchlists(&self, outbox: &dyn Outbox, empty: &mut BTreeSet<String>) {
        let (stream, network) = (&self.stream, &self.network);
        let used = self.subscription.filter.watchlists();
        if used.is_empty() {
            return;
        }
        // The relay's own step reports a database that is down.
        let Ok(filled) = outbox.watchlists().await else { return };
        for name in used {
            if filled.iter().any(|other| other == name) {
                if empty.remove(name) {
                    tracing::info!(%stream, %network, "watchlist `{name}` has addresses now");
                }
            } else if empty.insert(name.to_owned()) {
                let advice = match filled.is_empty() {
                    true => "add rows to `watched_addresses`".to_owned(),
                    false => suggest(name, &filled),
                };
                tracing::warn!(%stream, %network, "watchlist `{name}` is empty or unknown, so the stream skips every event; {advice}");
            }
        }
    }

    async fn work(&self) -> Infallible {
        let (stream, network, mut doorbell) =
            (&self.stream, &self.network, self.doorbell.subscribe());
        let chain_id = loop {
            match self.chain_id().await {
                Some(chain_id) => break chain_id,
                None => drop(timeout(POLL, doorbell.changed()).await),
            }
        };
        if self.subscription.start == StreamStart::Latest && !self.has_cursor().await {
            // The stored head is that of the last run, until the follower has had its first try.
            let _ = self
                .progress
                .subscribe()
                .wait_for(|now| now.position.is_some() || now.follower.reason.is_some())
                .await;
        }
        let failures = metrics::counter!("prism_stream_failures_total", "network" => network.to_string(), "stream" => stream.to_string());
        failures.increment(0);
        let outbox = self.store.outbox(stream, chain_id);
        let mut relay = Relay::new(
            stream.clone(),
            network.clone(),
            chain_id,
            self.subscription.clone(),
            outbox.clone(),
            self.sink.clone(),
        );
        let (mut backoff, mut complaints, mut failing) =
            (Backoff::up_to(LONGEST_RETRY), Complaints::default(), false);
        let (mut empty_watchlists, mut next_check) = (BTreeSet::new(), Instant::now());
        loop {
            if Instant::now() >= next_check {
                self.warn_of_empty_watchlists(&*outbox, &mut empty_watchlists).await;
                next_check = Instant::now() + WATCHLIST_CHECK_PERIOD;
            }
            doorbell.mark_unchanged();
            match relay.step().await {
                Ok(relayed) => {
                    backoff = Backoff::up_to(LONGEST_RETRY);
                    if std::mem::take(&mut failing) {
                        tracing::info!(%stream, %network, "delivering again");
                    }
                    if let Some(relayed) = relayed {
                        self.publish(relayed);
                    }
                    if relayed.is_none_or(|relayed| relayed.idle) {
                        let _ = timeout(POLL, doorbell.changed()).await;
                    }
                }
                // A replay has moved the cursor.
                Err(RelayError::Store(StoreError::Conflict)) => {}
                Err(error) => {
                    failures.increment(1);
                    let reason = error.to_string();
                    if complaints.is_due(&reason) {
                        failing = true;
                        tracing::warn!(%stream, %network, "delivery failed, and will be retried: {reason}");
                    }
                    let _ = outbox.note_failure(&reason).await;
                    sleep(backoff.next()).await;
                }
            }
        }
    }
}
