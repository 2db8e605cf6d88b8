//! Running one stream's relay on one network, for ever.

use std::{sync::Arc, time::Duration};

use prism_domain::{
    Name, Relay, RelayError, StreamStart, Subscription,
    ports::{NetworkRegistry, Sink, StoreError, StreamRegistry},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::follow::{Backoff, Complaints, Progress};

/// For what no doorbell announces: a replay, or another instance's commit.
const POLL: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// It needs no endpoint, so a stream goes on while its network is down or halted.
#[derive(Clone)]
pub(crate) struct RelayTask {
    pub stream: Name,
    pub network: Name,
    pub subscription: Subscription,
    pub sink: Arc<dyn Sink>,
    pub networks: Arc<dyn NetworkRegistry>,
    pub streams: Arc<dyn StreamRegistry>,
    pub doorbell: watch::Sender<()>,
    pub progress: watch::Sender<Progress>,
}

impl RelayTask {
    pub(crate) async fn run(&self) -> std::convert::Infallible {
        let (stream, network, mut doorbell) =
            (&self.stream, &self.network, self.doorbell.subscribe());
        let chain_id = loop {
            let stored = self.networks.networks().await.unwrap_or_default();
            if let Some(stored) = stored.iter().find(|stored| stored.spec.name == *network) {
                break stored.spec.chain_id;
            }
            let _ = timeout(POLL, doorbell.changed()).await;
        };
        if self.subscription.start == StreamStart::Latest {
            // The stored head is that of the last run, until the follower has had its first try.
            let _ = self
                .progress
                .subscribe()
                .wait_for(|now| now.position.is_some() || now.follower.reason.is_some())
                .await;
        }
        let failures = metrics::counter!("prism_stream_failures_total", "network" => network.to_string(), "stream" => stream.to_string());
        failures.increment(0);
        let outbox = self.streams.outbox(stream, chain_id);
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
        loop {
            doorbell.mark_unchanged();
            match relay.step().await {
                Ok(relayed) => {
                    backoff = Backoff::up_to(LONGEST_RETRY);
                    if std::mem::take(&mut failing) {
                        tracing::info!(%stream, %network, "delivering again");
                    }
                    if let Some(relayed) = relayed {
                        self.progress.send_if_modified(|progress| {
                            progress.streams.insert(stream.clone(), relayed) != Some(relayed)
                        });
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
