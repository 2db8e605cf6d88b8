//! JSON-RPC subscriptions over one WebSocket connection, turned into [`Signal`]s.
//!
//! This is plumbing for prism's own adapters, and its items may change. Reconnecting is left to
//! the caller.

use std::{collections::HashMap, error::Error, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{SinkExt, StreamExt};
use prism_domain::{
    SecretUrl,
    ports::{Signal, SignalError},
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio_tungstenite::{
    connect_async_with_config,
    tungstenite::{Message, client::IntoClientRequest, protocol::WebSocketConfig},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A reth reorg carries both branches, with their state changes.
const LARGEST_MESSAGE: usize = 256 << 20;

/// A request to subscribe, and how to read what follows.
#[doc(hidden)]
pub struct Subscription {
    /// The method that opens it.
    pub method: &'static str,
    /// That method's parameters.
    pub params: Value,
    /// The signal, if any, in the JSON of a notification's `result`.
    pub decode: fn(&str) -> Option<Signal>,
}

#[derive(Deserialize)]
struct Frame<'a> {
    id: Option<usize>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    params: Option<Notification<'a>>,
}

#[derive(Deserialize)]
struct Notification<'a> {
    #[serde(borrow)]
    subscription: &'a RawValue,
    #[serde(borrow)]
    result: &'a RawValue,
}

/// Subscribes and emits signals, until the connection ends or the first subscription is refused.
/// The others are extras, which a server may refuse.
#[doc(hidden)]
pub async fn listen(
    url: &SecretUrl,
    subscriptions: &[Subscription],
    emit: &(dyn Fn(Signal) + Send + Sync),
) -> SignalError {
    let cause = match converse(url, subscriptions, emit).await {
        Ok(()) => "the server closed the connection".to_owned(),
        Err(error) => error.to_string(),
    };
    SignalError::new(
        url.redact(&cause).chars().filter(|c| !c.is_control()).take(300).collect::<String>(),
    )
}

async fn converse(
    url: &SecretUrl,
    subscriptions: &[Subscription],
    emit: &(dyn Fn(Signal) + Send + Sync),
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut request = url.expose().into_client_request()?;
    if let Some((user, password)) = url.credentials() {
        let basic = BASE64_STANDARD.encode(format!("{user}:{}", password.expose()));
        request.headers_mut().insert("authorization", format!("Basic {basic}").parse()?);
    }
    let limits = WebSocketConfig::default()
        .max_message_size(Some(LARGEST_MESSAGE))
        .max_frame_size(Some(LARGEST_MESSAGE));
    if url.scheme() == "wss" {
        prism_tls::ensure_provider();
    }
    let connect = connect_async_with_config(request, Some(limits), true);
    let (mut socket, _) = tokio::time::timeout(CONNECT_TIMEOUT, connect).await??;
    for (id, Subscription { method, params, .. }) in subscriptions.iter().enumerate() {
        let call = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        socket.send(Message::text(call.to_string())).await?;
    }

    // By subscription id, because servers differ in what they call the notification's method.
    let mut open = HashMap::new();
    while let Some(message) = socket.next().await {
        let payload = message?.into_data();
        let Ok(frame) = serde_json::from_slice::<Frame>(&payload) else { continue };
        if let Some(Notification { subscription, result }) = frame.params {
            let opened = open.iter().find(|(_, id)| *id == subscription.get());
            let decode = |(at, _): (&usize, _)| (subscriptions[*at].decode)(result.get());
            opened.and_then(decode).into_iter().for_each(emit);
        } else if let Some(at) = frame.id.filter(|at| *at < subscriptions.len()) {
            let Subscription { method, params, .. } = &subscriptions[at];
            match (frame.result, frame.error) {
                (Some(id), None) => drop(open.insert(at, id.get().to_owned())),
                (_, error) if at == 0 => {
                    return Err(format!(
                        "{method} was refused: {}",
                        error.map_or("", RawValue::get)
                    )
                    .into());
                }
                _ => {
                    tracing::info!(socket = %url, "going without {method} {params}, which was refused")
                }
            }
        }
    }
    Ok(())
}
