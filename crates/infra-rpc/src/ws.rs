use std::collections::BTreeSet;

use async_trait::async_trait;
use prism_domain::{
    Address, B256, BlockRef, LogFilter, SecretUrl,
    internal::MAX_FILTER_ADDRESSES,
    ports::{Signal, SignalError, SignalSource},
};
use prism_subscription::{Subscription, listen};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wire::Quantity;

/// New heads and removed logs, from `eth_subscribe` on a WebSocket.
pub struct WsSignals {
    url: SecretUrl,
    filters: Vec<LogFilter>,
}

impl WsSignals {
    /// Listens for new heads at a `ws` or `wss` URL.
    pub fn new(url: SecretUrl) -> Self {
        Self { url, filters: Vec::new() }
    }

    /// Also listens for the removal of logs that match one of `filters`. Providers bill every byte
    /// of those logs.
    pub fn with_logs(self, filters: Vec<LogFilter>) -> Self {
        Self { filters, ..self }
    }

    /// The filters of at most two subscriptions: one with addresses, and one for any emitter. A
    /// filter whose addresses are too many to name would bring other contracts' logs, and is left out.
    fn log_subscriptions(&self) -> Vec<Value> {
        let (mut addresses, mut their_topics, mut anyones_topics) =
            <(BTreeSet<&Address>, BTreeSet<&B256>, BTreeSet<&B256>)>::default();
        // Also left out: a filter with no first topic, or one that relies on its later topics.
        let is_plain =
            |it: &&LogFilter| !it.topics.is_empty() && it.later_topics().iter().all(Vec::is_empty);
        for filter in self.filters.iter().filter(is_plain) {
            match filter.emitters() {
                None => anyones_topics.extend(&filter.topics),
                Some(more) if addresses.len() + more.len() <= MAX_FILTER_ADDRESSES => {
                    addresses.extend(more);
                    their_topics.extend(&filter.topics);
                }
                Some(_) => {}
            }
        }
        let listed = json!({ "address": addresses, "topics": [their_topics] });
        let anyones = json!({ "topics": [anyones_topics] });
        let filters = [(listed, addresses.is_empty()), (anyones, anyones_topics.is_empty())];
        filters.into_iter().filter(|(_, is_empty)| !is_empty).map(|(filter, _)| filter).collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogNotice {
    removed: bool,
    block_number: Quantity<u64>,
    block_hash: B256,
}

fn removed_log(notification: &str) -> Option<Signal> {
    let log = serde_json::from_str::<LogNotice>(notification).ok().filter(|log| log.removed)?;
    Some(Signal::RemovedLog(BlockRef { number: log.block_number.0, hash: log.block_hash }))
}

#[async_trait]
impl SignalSource for WsSignals {
    fn label(&self) -> String {
        self.url.to_string()
    }

    async fn listen(&self, emit: &(dyn Fn(Signal) + Send + Sync)) -> SignalError {
        let method = "eth_subscribe";
        let heads =
            Subscription { method, params: json!(["newHeads"]), decode: |_| Some(Signal::NewHead) };
        let logs = self.log_subscriptions().into_iter().map(|filter| Subscription {
            method,
            params: json!(["logs", filter]),
            decode: removed_log,
        });
        listen(&self.url, &[heads].into_iter().chain(logs).collect::<Vec<_>>(), emit).await
    }
}
