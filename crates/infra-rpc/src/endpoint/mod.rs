//! JSON-RPC calls to one endpoint, and the one policy for those that fail.
//!
//! A request that fails is repeated ([`retry`]), made smaller ([`limit`]) and replaced by another
//! method ([`fallback`]), and many failures slow everything down ([`throttle`]). What the failure
//! says ([`failure`]) only sets how soon each remedy comes. If none helps, the caller turns to
//! another endpoint.

mod abridge;
mod batch;
mod blocks;
mod budget;
mod exchange;
mod failure;
mod fallback;
mod learnt_rate;
mod limit;
mod logs;
mod receipts;
mod recent;
mod retry;
mod throttle;
mod tokens;
mod traces;
mod transport;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use exchange::Terms;
use failure::{Failure, Kind};
use metrics::{Counter, Histogram, counter, histogram};
use serde::de::DeserializeOwned;
use serde_json::Value;
use throttle::{RateCap, Throttle};
use transport::{Transport, Weight};

use crate::{EndpointConfig, Findings, RpcConfig, RpcConfigError, wire::WireHeader};

/// One queue of requests to an endpoint.
pub(crate) struct Endpoint {
    /// Its name in logs, free of secrets.
    pub label: String,
    throttle: Throttle,
    link: Arc<Link>,
}

/// What an endpoint's queues share: the connection, and what is known of the other end.
struct Link {
    transport: Transport,
    rate_cap: RateCap,
    calls_made: AtomicU64,
    calls: Counter,
    errors: Counter,
    durations: Histogram,
    batch: limit::Limit,
    receipts: receipts::Methods,
    logs: logs::Methods,
    traces: traces::Methods,
    /// The head that it reported last.
    head: Mutex<Option<WireHeader>>,
    recent: Mutex<recent::RecentHeaders>,
    /// Whether it named a block when it was last asked for a finality tag.
    served_tag: AtomicBool,
}

impl Link {
    fn count_calls(&self, calls: u32) {
        self.calls.increment(calls.into());
        self.calls_made.fetch_add(calls.into(), Ordering::Relaxed);
    }
}

impl Endpoint {
    pub(crate) fn new(
        label: String,
        endpoint: EndpointConfig,
        config: &RpcConfig,
    ) -> Result<Self, RpcConfigError> {
        let labels = [("network", config.network.clone()), ("endpoint", label.clone())];
        let link = Link {
            transport: Transport::new(endpoint, config.timeout)?,
            rate_cap: RateCap::new(config.max_requests_per_second),
            calls_made: AtomicU64::new(0),
            calls: counter!("prism_rpc_calls_total", &labels),
            errors: counter!("prism_rpc_errors_total", &labels),
            durations: histogram!("prism_rpc_request_duration_seconds", &labels),
            batch: batch::limit(config.max_requests_per_second),
            receipts: <_>::default(),
            logs: <_>::default(),
            traces: <_>::default(),
            head: Mutex::default(),
            recent: Mutex::default(),
            served_tag: AtomicBool::new(false),
        };
        Ok(Self { label, throttle: Throttle::new(), link: Arc::new(link) })
    }

    /// The same endpoint, with requests that neither wait for these nor pause with them.
    pub(crate) fn another_queue(&self) -> Self {
        Self { label: self.label.clone(), throttle: Throttle::new(), link: self.link.clone() }
    }

    pub(crate) fn findings(&self) -> Findings {
        let Link { calls_made, batch, receipts, logs, .. } = &*self.link;
        Findings {
            calls: calls_made.load(Ordering::Relaxed),
            calls_a_second: self.throttle.rate_met(),
            calls_in_a_batch: batch.met(),
            receipts_one_by_one: receipts.are_one_by_one(),
            ..logs.findings()
        }
    }

    /// One call, repeated as often as its record deserves.
    async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &Value,
        terms: Terms,
    ) -> Result<T, Failure> {
        let mut repeats = retry::Repeats::default();
        loop {
            let failure = match self.request_one(method, params, terms).await {
                Ok(result) => return Ok(result),
                Err(failure) => failure,
            };
            if !repeats.allow_last(&failure, terms).await {
                return Err(failure);
            }
        }
    }
}
