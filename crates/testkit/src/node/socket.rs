//! Subscriptions: new heads, logs, and reth's chain notifications.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Map, Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::Shared;
use crate::{Branch, SimChain};

const RETH: &str = "reth_subscribeChainNotifications";

#[derive(Clone)]
pub(super) enum Change {
    Blocks { orphaned: Branch, added: Branch },
    Mute,
}

impl Change {
    pub(super) fn between(before: &SimChain, after: &SimChain) -> Self {
        let (before, after) = (before.blocks(), after.blocks());
        let shared =
            (0..before.len().min(after.len())).rfind(|at| before[*at].hash == after[*at].hash);
        let shared = shared.map_or(0, |at| at + 1);
        Self::Blocks { orphaned: before[shared..].to_vec(), added: after[shared..].to_vec() }
    }
}

pub(super) async fn serve(listener: TcpListener, shared: Shared) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(converse(stream, shared.clone()));
    }
}

async fn converse(stream: TcpStream, shared: Shared) -> Result<(), Error> {
    stream.set_nodelay(true)?;
    let mut socket = tokio_tungstenite::accept_async(stream).await?;
    let mut changes = shared.lock().changes.subscribe();
    // A subscription's id is its kind.
    let mut kinds = Vec::<String>::new();
    loop {
        let frames = tokio::select! {
            message = socket.next() => {
                let payload = message.ok_or(Error::ConnectionClosed)??.into_data();
                let Ok(call) = serde_json::from_slice::<Value>(&payload) else { continue };
                let kind = call["params"][0].as_str().or(call["method"].as_str()).unwrap_or_default();
                kinds.push(kind.to_owned());
                let mut state = shared.lock();
                state.subscriptions += 1;
                let method = call["method"].as_str().unwrap_or_default();
                state.calls.push((method.to_owned(), call["params"].clone()));
                vec![json!({ "jsonrpc": "2.0", "id": call["id"], "result": kind })]
            }
            change = changes.recv() => match change {
                Ok(Change::Blocks { orphaned, added }) => {
                    // geth withdraws logs before it announces the new head.
                    kinds.sort();
                    kinds.iter().flat_map(|kind| notifications(kind, &orphaned, &added)).collect()
                }
                Ok(Change::Mute) => {
                    kinds.clear();
                    continue;
                }
                Err(_) => return socket.close(None).await,
            },
        };
        for frame in frames {
            socket.send(Message::text(frame.to_string())).await?;
        }
    }
}

fn notifications(kind: &str, orphaned: &Branch, added: &Branch) -> Vec<Value> {
    let parsed = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
    let logs = |blocks: &Branch, removed: bool| -> Vec<Value> {
        let mut logs: Vec<_> =
            blocks.iter().flat_map(|block| &block.logs).map(|log| parsed(&log.json)).collect();
        logs.iter_mut().for_each(|log| log["removed"] = removed.into());
        logs
    };
    // reth keys blocks by their decimal number, and sends no hash of their own.
    let reth_chain = |blocks: &Branch| {
        let entries = blocks.iter().map(|block| {
            let header = json!({ "parentHash": block.parent_hash, "number": format!("{:#x}", block.number) });
            let body = json!({ "transactions": [], "ommers": [], "withdrawals": null });
            (block.number.to_string(), json!({ "block": { "header": { "header": header }, "body": body }, "senders": [] }))
        });
        json!({ "blocks": entries.collect::<Map<_, _>>(), "execution_outcome": { "receipts": [] }, "trie_data": {} })
    };
    let results = match kind {
        "newHeads" => added.iter().map(|block| parsed(&block.header_json)).collect(),
        "logs" => [logs(orphaned, true), logs(added, false)].concat(),
        RETH if !orphaned.is_empty() => {
            vec![json!({ "Reorg": { "old": reth_chain(orphaned), "new": reth_chain(added) } })]
        }
        RETH if !added.is_empty() => vec![json!({ "Commit": { "new": reth_chain(added) } })],
        _ => Vec::new(),
    };
    let method = if kind == RETH { RETH } else { "eth_subscription" };
    let frame = |result| json!({ "jsonrpc": "2.0", "method": method, "params": { "subscription": kind, "result": result } });
    results.into_iter().map(frame).collect()
}
