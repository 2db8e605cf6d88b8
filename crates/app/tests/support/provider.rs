//! A provider in front of an honest node: limits, missing methods and bad luck, in any words.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{StatusCode, header::RETRY_AFTER},
    response::{AppendHeaders, IntoResponse, Response},
    serve::ListenerExt,
};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::Instant};
use tokio_util::task::AbortOnDropHandle;

pub(crate) const LOGS: &str = "eth_getLogs";
pub(crate) const BLOCK_RECEIPTS: &str = "eth_getBlockReceipts";
pub(crate) const ONE_RECEIPT: &str = "eth_getTransactionReceipt";

/// How a provider says no.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Refusal {
    /// An error for the call alone, in a reply with this status.
    Call(u16, i64, &'static str),
    /// One error in place of all replies, with this status and `Retry-After`.
    Request(u16, i64, &'static str, Option<u64>),
    /// This status, and a page that is no JSON.
    Page(u16),
    Null,
    /// The connection ends in the middle of the reply.
    HangUp,
}

impl Refusal {
    /// Any status, code and wording, whatever it is about.
    pub(crate) fn any(rng: &mut Rng) -> Self {
        let status = rng.choice([200, 200, 400, 403, 413, 429, 500, 502, 503, 504]).unwrap();
        let code = rng.choice([-32000, -32005, -32016, -32600, -32601, -32602, 35, 429]).unwrap();
        let wordings = [
            "",
            "limit exceeded",
            "rate limit reached",
            "Too many logs",
            "block range is too wide",
            "batch too large",
            "block not found",
            "method not supported",
            "request timed out",
            "no",
        ];
        let wording = rng.choice(wordings).unwrap();
        match rng.u8(0..10) {
            0..5 => Self::Call(status, code, wording),
            5..8 => Self::Request(status, code, wording, None),
            8 => Self::Page(status),
            _ => Self::HangUp,
        }
    }
}

/// Each limit, and the refusal of what goes past it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Plan {
    pub calls_a_second: Option<(u32, Refusal)>,
    /// Whether those come back at the turn of each second, and not bit by bit.
    pub fixed_windows: bool,
    pub calls_in_a_batch: Option<(usize, Refusal)>,
    pub blocks_in_a_range: Option<(u64, Refusal)>,
    pub logs_in_an_answer: Option<(usize, Refusal)>,
    /// Further logs are left out, with no error.
    pub cuts_off_logs_at: Option<usize>,
    pub addresses_in_a_filter: Option<(usize, Refusal)>,
    pub topics_in_a_filter: Option<(usize, Refusal)>,
    pub demands_an_address: Option<Refusal>,
    pub missing: Vec<(&'static str, Refusal)>,
    /// The share of calls that fail for no reason.
    pub bad_luck: Option<(f64, Refusal)>,
}

impl Plan {
    pub(crate) fn any(rng: &mut Rng) -> Self {
        fn limit<T: Copy>(rng: &mut Rng, chance: f64, values: &[T]) -> Option<(T, Refusal)> {
            let limit = (*rng.choice(values).unwrap(), Refusal::any(rng));
            (rng.f64() < chance).then_some(limit)
        }
        let missing = [(LOGS, 0.15), (BLOCK_RECEIPTS, 0.3), (ONE_RECEIPT, 0.2)];
        let bad_luck = limit(rng, 0.4, &[0.02, 0.05, 0.15]);
        let nulls = rng.u8(0..3) == 0;
        Self {
            calls_a_second: limit(rng, 0.4, &[25, 50, 100, 300]),
            fixed_windows: rng.bool(),
            calls_in_a_batch: limit(rng, 0.5, &[1, 3, 10, 20, 100]),
            blocks_in_a_range: limit(rng, 0.6, &[5, 10, 50, 100]),
            logs_in_an_answer: limit(rng, 0.4, &[8, 20, 100]),
            cuts_off_logs_at: limit(rng, 0.15, &[30, 100]).map(|(most, _)| most),
            addresses_in_a_filter: limit(rng, 0.5, &[1, 5, 30, 1_000]),
            topics_in_a_filter: limit(rng, 0.2, &[1, 2]),
            demands_an_address: limit(rng, 0.3, &[()]).map(|(_, refusal)| refusal),
            missing: missing
                .iter()
                .filter_map(|(it, chance)| limit(rng, *chance, &[*it]))
                .collect(),
            bad_luck: bad_luck
                .map(|(share, refusal)| (share, if nulls { Refusal::Null } else { refusal })),
        }
    }

    pub(crate) fn has(&self, method: &str) -> bool {
        self.missing.iter().all(|(missing, _)| *missing != method)
    }

    fn refuses_call(&self, call: &Value) -> Option<Refusal> {
        if let Some((_, refusal)) = self.missing.iter().find(|(it, _)| call["method"] == *it) {
            return Some(*refusal);
        }
        let filter = Some(&call["params"][0]).filter(|_| call["method"] == LOGS)?;
        let bound = |name: &str| u64::from_str_radix(&filter[name].as_str()?[2..], 16).ok();
        let blocks = bound("toBlock").zip(bound("fromBlock")).map_or(1, |(to, from)| to - from + 1);
        let count = |list: &Value| list.as_array().map_or(0, Vec::len);
        let addresses = count(&filter["address"]);
        over(self.blocks_in_a_range, blocks)
            .or(over(self.addresses_in_a_filter, addresses))
            .or(over(self.topics_in_a_filter, count(&filter["topics"][0])))
            .or(self.demands_an_address.filter(|_| addresses == 0))
    }
}

fn over<T: PartialOrd>(limit: Option<(T, Refusal)>, size: T) -> Option<Refusal> {
    limit.filter(|(most, _)| size > *most).map(|(_, refusal)| refusal)
}

struct Meter {
    rng: Rng,
    started: Instant,
    /// The calls that it has left, as of this many seconds after its start.
    allowance: (f64, f64),
    calls: u64,
}

struct Shared {
    plan: Plan,
    node: String,
    client: reqwest::Client,
    meter: Mutex<Meter>,
}

pub(crate) struct Provider {
    pub url: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Provider {
    pub(crate) async fn start(node: String, plan: Plan, seed: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (rng, started) = (Rng::with_seed(seed), Instant::now());
        let meter = Mutex::new(Meter { rng, started, allowance: (0.0, -1.0), calls: 0 });
        let client = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
        let shared = Arc::new(Shared { plan, node, client, meter });
        let routes = Router::new().fallback(answer).with_state(shared.clone());
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let _server =
            AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Self { url, shared, _server }
    }

    /// Every call that it was sent, answered or not.
    pub(crate) fn calls(&self) -> u64 {
        self.shared.meter.lock().unwrap().calls
    }
}

impl Shared {
    /// The refusal of each call, as far as it can be told without the node.
    fn refusals(&self, calls: &[Value]) -> Vec<Option<Refusal>> {
        let (plan, meter) = (&self.plan, &mut *self.meter.lock().unwrap());
        meter.calls += calls.len() as u64;
        let mut refusals: Vec<_> = calls.iter().map(|call| plan.refuses_call(call)).collect();
        if let Some((most, refusal)) = plan.calls_in_a_batch {
            refusals.iter_mut().skip(most).for_each(|it| *it = Some(refusal));
        }
        if let Some((share, refusal)) = plan.bad_luck {
            let is_for_each = matches!(refusal, Refusal::Call(..) | Refusal::Null);
            for it in refusals.iter_mut().take(if is_for_each { calls.len() } else { 1 }) {
                *it = it.or((meter.rng.f64() < share).then_some(refusal));
            }
        }
        if let Some((rate, refusal)) = plan.calls_a_second {
            let (rate, now) = (f64::from(rate), meter.started.elapsed().as_secs_f64());
            let now = if plan.fixed_windows { now.floor() } else { now };
            let left = (meter.allowance.0 + (now - meter.allowance.1) * rate).min(rate);
            refusals.iter_mut().skip(left as usize).for_each(|it| *it = Some(refusal));
            let spent = match refusal {
                Refusal::Call(..) => calls.len().min(left as usize),
                _ if calls.len() > left as usize => 0,
                _ => calls.len(),
            };
            meter.allowance = (left - spent as f64, now);
        }
        refusals
    }
}

async fn answer(State(shared): State<Arc<Shared>>, Json(request): Json<Value>) -> Response {
    let calls = request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice);
    let refusals = shared.refusals(calls);
    let asked = async { shared.client.post(&shared.node).json(calls).send().await?.json().await };
    let (Ok::<Vec<Value>, reqwest::Error>(mut replies), mut status) = (asked.await, 200) else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    for ((call, reply), refusal) in calls.iter().zip(&mut replies).zip(refusals) {
        let logs =
            reply["result"].as_array().filter(|_| call["method"] == LOGS).map_or(0, Vec::len);
        let error = |id: &Value, code: i64, message: &str| json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } });
        let code = |status| StatusCode::from_u16(status).unwrap();
        match refusal.or(over(shared.plan.logs_in_an_answer, logs)) {
            None if logs > 0 => {
                let most = shared.plan.cuts_off_logs_at.unwrap_or(logs);
                reply["result"].as_array_mut().unwrap().truncate(most);
            }
            None => {}
            Some(Refusal::Null) => reply["result"] = Value::Null,
            Some(Refusal::Call(its_status, code, message)) => {
                (status, *reply) = (its_status, error(&call["id"], code, message));
            }
            Some(Refusal::Request(status, number, message, wait)) => {
                let wait = AppendHeaders(wait.map(|seconds| (RETRY_AFTER, seconds)));
                let body = Json(error(&Value::Null, number, message));
                return (code(status), wait, body).into_response();
            }
            Some(Refusal::Page(status)) => return (code(status), "<h1>Error</h1>").into_response(),
            Some(Refusal::HangUp) => {
                let parts = [Ok("{"), Err(std::io::Error::other("hung up"))];
                return Body::from_stream(futures_util::stream::iter(parts)).into_response();
            }
        }
    }
    let body = if request.is_array() { replies.into() } else { replies.remove(0) };
    (StatusCode::from_u16(status).unwrap(), Json::<Value>(body)).into_response()
}
