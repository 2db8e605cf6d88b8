//! Running one stream's relay on one network, for ever.

mod sender;
mod step;

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use prism_domain::{
    ChainId, Name,
    internal::{Backlog, Outbox, Page, Store, StreamStart, Subscription, suggest},
    ports::{Sink, StoreError},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

pub use self::step::Relay;
use self::step::RelayError;
use crate::{Backoff, Complaints, Progress, Tenure, progress::Relayed, waiting::await_network};

/// For what no signal announces: a replay, or another instance's commit.
const POLL: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const WATCHLIST_CHECK_PERIOD: Duration = Duration::from_secs(5);

/// It needs no endpoint, so a stream goes on while its network is down or halted.
#[derive(Clone)]
pub struct RelayTask {
    pub stream: Name,
    pub network: Name,
    pub subscription: Subscription,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn Store>,
    pub tenure: Tenure,
    /// Whether the run waits for it to reach an end block.
    pub awaited: bool,
    pub committed: watch::Sender<()>,
    pub progress: watch::Sender<Progress>,
}

impl RelayTask {
    /// Relays whenever this instance has the lease.
    pub async fn run(&self) -> Infallible {
        let own = |store| async move { Self { store, ..self.clone() }.work().await };
        self.tenure.serve(own, || self.stand_by()).await
    }

    fn publish(&self, relayed: Relayed) {
        self.progress.send_if_modified(|progress| {
            progress.streams.insert(self.stream.clone(), relayed) != Some(relayed)
        });
    }

    /// `None` until the network is registered, or while the database is down.
    async fn chain_id(&self) -> Option<ChainId> {
        Some(self.store.network_named(&self.network).await.ok()??.spec.chain_id)
    }

    async fn has_cursor(&self) -> bool {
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
                tracing::warn!(%stream, %network, "watchlist `{name}` is empty or unknown, so it matches no event; {advice}");
            }
        }
    }

    async fn work(&self) -> Infallible {
        let (stream, network, mut committed) =
            (&self.stream, &self.network, self.committed.subscribe());
        let chain_id = await_network(&*self.store, network, &mut committed, POLL, |_| true)
            .await
            .spec
            .chain_id;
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
            committed.mark_unchanged();
            match relay.step().await {
                Ok(relayed) => {
                    backoff = Backoff::up_to(LONGEST_RETRY);
                    if !relay.was_last_refused() && std::mem::take(&mut failing) {
                        tracing::info!(%stream, %network, "delivering again");
                    }
                    if let Some(relayed) = relayed {
                        self.publish(relayed);
                    }
                    if relayed.is_none_or(|relayed| relayed.idle) {
                        let _ = timeout(POLL, committed.changed()).await;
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
                    let _ = outbox.note_failure(&reason, error.refused()).await;
                    sleep(backoff.pause()).await;
                }
            }
        }
    }

    /// A run that is to end reads from the store how the stream fares with its owner.
    async fn stand_by(&self) -> Infallible {
        if !self.awaited {
            return std::future::pending().await;
        }
        loop {
            if let Ok(Some(relayed)) = self.peek().await {
                self.publish(relayed);
            }
            sleep(2 * POLL).await;
        }
    }

    /// What the owner's next step would find.
    async fn peek(&self) -> Result<Option<Relayed>, StoreError> {
        // Reading would create the cursor, which is the owner's to do.
        let (Some(chain_id), true) = (self.chain_id().await, self.has_cursor().await) else {
            return Ok(None);
        };
        let page = self.store.outbox(&self.stream, chain_id).read(&self.subscription, 1).await?;
        Ok(page.map(|Page { position, cursor, backlog, .. }| Relayed {
            position,
            cursor,
            idle: matches!(backlog, Backlog::Empty | Backlog::Awaited),
            owes_history: matches!(backlog, Backlog::Awaited),
        }))
    }
}
