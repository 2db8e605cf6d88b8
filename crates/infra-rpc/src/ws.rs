use async_trait::async_trait;
use prism_domain::{
    B256, BlockRef, SecretUrl,
    ports::{Signal, SignalError, SignalSource},
};
use prism_subscription::{Subscription, listen};
use serde::Deserialize;
use serde_json::json;

use crate::wire::Quantity;

/// New heads and removed logs, from `eth_subscribe` on a WebSocket.
pub struct WsSignals(SecretUrl);

impl WsSignals {
    /// Listens at a `ws` or `wss` URL.
    pub fn new(url: SecretUrl) -> Self {
        Self(url)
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
        self.0.to_string()
    }

    async fn listen(&self, emit: &(dyn Fn(Signal) + Send + Sync)) -> SignalError {
        let method = "eth_subscribe";
        let subscriptions = [
            Subscription { method, params: json!(["newHeads"]), decode: |_| Some(Signal::NewHead) },
            Subscription { method, params: json!(["logs", {}]), decode: removed_log },
        ];
        listen(&self.0, &subscriptions, emit).await
    }
}
