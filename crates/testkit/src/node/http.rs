//! The JSON-RPC envelope, and the faults around it.

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
    serve::ListenerExt,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{BatchRefusal, Effect, Fault, Shared, methods};

pub(super) async fn serve(listener: TcpListener, shared: Shared) {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    // Serving never ends: axum retries a failed accept.
    let _ = axum::serve(listener, Router::new().fallback(handle).with_state(shared)).await;
}

async fn handle(
    State(shared): State<Shared>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let calls = request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice);
    let effect = {
        let mut state = shared.lock();
        (state.requests, state.last_headers) = (state.requests + 1, headers);
        let name = |call: &Value| call["method"].as_str().unwrap_or_default().to_owned();
        state.calls.extend(calls.iter().map(|call| (name(call), call["params"].clone())));
        calls.first().and_then(|call| Fault::fire(&mut state.faults, call, true))
    };
    let answer = |call: &Value| answer(&shared, call);
    let array = |replies: Vec<String>| format!("[{}]", replies.join(","));
    match &effect {
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::Delay(delay)) => tokio::time::sleep(*delay).await,
        _ => {}
    }
    let body = match effect {
        Some(Effect::Http(status, retry_after, body)) => {
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
            let retry_after = retry_after.map(|seconds| (header::RETRY_AFTER, seconds));
            return (status, AppendHeaders(retry_after), body).into_response();
        }
        _ if !request.is_array() => answer(&request),
        Some(Effect::BatchLimit(limit, refusal)) if calls.len() > limit => match refusal {
            BatchRefusal::BareError => {
                error(&Value::Null, -32000, &format!("batch limit {limit} exceeded"))
            }
            BatchRefusal::OneElement => {
                array(vec![error(&calls[0]["id"], -32600, "batch too large")])
            }
            BatchRefusal::PerItem => {
                let refused = calls[limit..]
                    .iter()
                    .map(|call| error(&call["id"], -32003, "response too large"));
                array(calls[..limit].iter().map(answer).chain(refused).collect())
            }
        },
        Some(Effect::BatchLimit(..)) => array(calls.iter().rev().map(answer).collect()),
        _ => array(calls.iter().map(answer).collect()),
    };
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn answer(shared: &Shared, call: &Value) -> String {
    let (chain, effect) = {
        let mut state = shared.lock();
        (state.chain.clone(), Fault::fire(&mut state.faults, call, false))
    };
    let (method, params) = (call["method"].as_str().unwrap_or_default(), &call["params"]);
    let reply =
        |result: &str| format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, call["id"]);
    let outcome = match &effect {
        Some(Effect::Error(code, message)) => Err((*code, message.as_str())),
        Some(Effect::Result(result)) => Ok(reply(&result.to_string())),
        Some(Effect::Backend(stale)) => {
            methods::call(stale, method, params).map(|result| reply(&result))
        }
        Some(Effect::Edit(edit)) => methods::call(&chain, method, params).map(|result| {
            let mut result: Value = serde_json::from_str(&result).unwrap_or_default();
            if !result.is_null() {
                edit(&mut result);
            }
            reply(&result.to_string())
        }),
        _ => methods::call(&chain, method, params).map(|result| reply(&result)),
    };
    outcome.unwrap_or_else(|(code, message)| error(&call["id"], code, message))
}

fn error(id: &Value, code: i64, message: &str) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }).to_string()
}
