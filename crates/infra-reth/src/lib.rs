//! Signals from a stock reth node, through `reth_subscribeChainNotifications`.
//!
//! A frame holds whole blocks and state changes in a format that reth may change. Only its
//! variant and the orphaned heights are read; any other frame is just a prompt to look.

use std::collections::BTreeMap;

use async_trait::async_trait;
use prism_domain::{
    BlockNumber, SecretUrl,
    ports::{Signal, SignalError, SignalSource},
};
use prism_subscription::{Subscription, listen};
use serde::{Deserialize, de::IgnoredAny};

/// The commits and reorgs that reth would give an ExEx.
pub struct RethSignals(SecretUrl);

impl RethSignals {
    /// Listens to a node started with `--ws --ws.api eth,reth`.
    pub fn new(url: SecretUrl) -> Self {
        Self(url)
    }
}

#[derive(Deserialize)]
enum Notification {
    Reorg { old: Chain },
}

#[derive(Deserialize)]
struct Chain {
    blocks: BTreeMap<BlockNumber, IgnoredAny>,
}

fn decode(notification: &str) -> Option<Signal> {
    let orphaned = serde_json::from_str(notification)
        .ok()
        .and_then(|Notification::Reorg { old }| old.blocks.into_keys().next());
    Some(orphaned.map_or(Signal::NewHead, |first_orphaned| Signal::RethReorg { first_orphaned }))
}

#[async_trait]
impl SignalSource for RethSignals {
    fn label(&self) -> String {
        self.0.to_string()
    }

    async fn listen(&self, emit: &(dyn Fn(Signal) + Send + Sync)) -> SignalError {
        let method = "reth_subscribeChainNotifications";
        listen(&self.0, &[Subscription { method, params: serde_json::json!([]), decode }], emit)
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reorg_names_its_lowest_orphan_by_number_not_by_text() {
        let revert = r#"{"Reorg":{"old":{"blocks":{"100":{"senders":[]},"99":{}},"trie_data":{}},"new":{"blocks":{}}}}"#;
        assert_eq!(decode(revert), Some(Signal::RethReorg { first_orphaned: 99 }));
    }

    #[test]
    fn any_other_frame_is_a_prompt_to_look() {
        for frame in [r#"{"Commit":{"new":{"blocks":{"100":{}}}}}"#, r#"{"Reorg":{"old":[]}}"#, "7"]
        {
            assert_eq!(decode(frame), Some(Signal::NewHead));
        }
    }
}
