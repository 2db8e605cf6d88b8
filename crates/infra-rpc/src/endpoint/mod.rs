//! JSON-RPC calls to one endpoint.

mod batch;
mod blocks;
mod failure;
mod logs;
mod receipts;
mod throttle;
mod transport;

use std::{
    sync::{Mutex, atomic::AtomicU64},
    time::Duration,
};

use alloy_json_rpc::{Id, Request};
pub(crate) use failure::{Failure, Kind};
use metrics::{Counter, Histogram, counter, histogram};
use serde::de::DeserializeOwned;
use serde_json::Value;
use throttle::Throttle;
use tokio::time::Instant;
use transport::{Response, Transport, Weight};

use crate::{
    EndpointConfig, RpcConfig, RpcConfigError,
    wire::{Reply, RpcError, decode_batch},
};

/// How long a call waits out throttling before it reports it, so that another endpoint is tried.
const THROTTLE_PATIENCE: Duration = Duration::from_secs(2);

/// How much of a body that isn't JSON-RPC is read for an explanation.
const EXPLANATION_BYTES: usize = 4_096;

pub(crate) struct Endpoint {
    /// Its name in logs, free of secrets.
    pub label: String,
    calls: Counter,
    errors: Counter,
    durations: Histogram,
    transport: Transport,
    throttle: Throttle,
    batch_size: batch::BatchSize,
    receipts: Mutex<receipts::Preference>,
    log_span: Mutex<logs::Span>,
    /// The head that it reported last.
    head: AtomicU64,
}

impl Endpoint {
    pub(crate) fn new(
        label: String,
        endpoint: EndpointConfig,
        config: &RpcConfig,
    ) -> Result<Self, RpcConfigError> {
        let labels = [("network", config.network.clone()), ("endpoint", label.clone())];
        Ok(Self {
            label,
            calls: counter!("prism_rpc_calls_total", &labels),
            errors: counter!("prism_rpc_errors_total", &labels),
            durations: histogram!("prism_rpc_request_duration_seconds", &labels),
            transport: Transport::new(endpoint, config.timeout)?,
            throttle: Throttle::new(config.max_requests_per_second),
            batch_size: batch::BatchSize::new(config.max_requests_per_second),
            receipts: Mutex::default(),
            log_span: Mutex::new(logs::Span::of(u64::MAX)),
            head: AtomicU64::new(0),
        })
    }

    /// One call; `None` is a null result.
    async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &Value,
        weight: Weight,
    ) -> Result<Option<T>, Failure> {
        let mut answers = self.request(method, &[params], weight).await?;
        answers.pop().unwrap_or_else(|| Err(unanswered()))
    }

    /// One HTTP request with a call for each of `params`, repeated while it is briefly throttled.
    async fn request<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &[&Value],
        weight: Weight,
    ) -> Result<Vec<Result<Option<T>, Failure>>, Failure> {
        let calls: Vec<_> = (0..)
            .zip(params)
            .map(|(id, params)| Request::new(method, Id::Number(id), *params))
            .collect();
        let body = match calls.as_slice() {
            [single] => serde_json::to_vec(single),
            batch => serde_json::to_vec(batch),
        };
        let body = body.map_err(|error| Failure::new(Kind::Broken, error.to_string()))?;

        let patience = Instant::now() + THROTTLE_PATIENCE;
        let mut objection = "it asked for a pause".to_owned();
        while let Some(permit) = self.throttle.admit(calls.len() as u32, patience).await {
            let sent_at = Instant::now();
            let response = self.transport.post(body.clone(), weight).await;
            self.durations.record(sent_at.elapsed());
            self.calls.increment(calls.len() as u64);
            drop(permit);
            let answers = response.and_then(|response| self.read(&response, method, calls.len()));
            let failures = answers.iter().flatten().filter_map(|answer| answer.as_ref().err());
            self.errors.increment((answers.is_err() || failures.clone().next().is_some()).into());
            match failures
                .chain(answers.as_ref().err())
                .find(|f| matches!(f.kind, Kind::Throttled | Kind::TimedOut))
            {
                Some(failure) => {
                    self.throttle.overloaded(failure.wait);
                    if failure.kind == Kind::TimedOut {
                        return answers;
                    }
                    objection = failure.detail.clone();
                }
                None => {
                    self.throttle.succeeded();
                    return answers;
                }
            }
        }
        let seconds = self.throttle.pause_left().as_secs() + 1;
        Err(Failure::new(Kind::Throttled, format!("{objection}, for up to {seconds} s more")))
    }

    /// Matches replies to calls by id. An error in place of them all fails the whole request.
    fn read<T: DeserializeOwned>(
        &self,
        response: &Response,
        method: &str,
        calls: usize,
    ) -> Result<Vec<Result<Option<T>, Failure>>, Failure> {
        let replies: Vec<Reply<T>> = match decode_batch(&response.body, calls) {
            Ok(replies)
                if response.status == 200 || replies.iter().any(|reply| reply.error.is_some()) =>
            {
                replies
            }
            Err(error) if response.status == 200 => {
                let detail = format!("{method}: unreadable reply: {error}");
                return Err(Failure::new(Kind::Broken, self.transport.printable(&detail)));
            }
            _ => {
                let start = &response.body[..response.body.len().min(EXPLANATION_BYTES)];
                let message = String::from_utf8_lossy(start).trim().to_owned();
                return Err(self.failure(
                    response,
                    method,
                    &RpcError { message, ..RpcError::default() },
                ));
            }
        };
        let mut answers: Vec<_> = (0..calls).map(|_| None).collect();
        for reply in replies {
            let position = match &reply.id {
                _ if calls == 1 => Some(0),
                Some(Id::Number(id)) => usize::try_from(*id).ok(),
                Some(Id::String(id)) => id.parse().ok(),
                _ => None,
            };
            match (position.and_then(|at| answers.get_mut(at)), reply.error) {
                (Some(answer), Some(error)) => {
                    *answer = Some(Err(self.failure(response, method, &error)))
                }
                (Some(answer), None) => *answer = reply.result.map(Ok),
                (None, Some(error)) => return Err(self.failure(response, method, &error)),
                (None, None) => {}
            }
        }
        Ok(answers.into_iter().map(|answer| answer.unwrap_or_else(|| Err(unanswered()))).collect())
    }

    fn failure(&self, response: &Response, method: &str, error: &RpcError) -> Failure {
        let status = (response.status != 200).then(|| format!(" HTTP {}", response.status));
        let code = error.code.map(|code| format!(" error {code}"));
        let (status, code) = (status.unwrap_or_default(), code.unwrap_or_default());
        let detail =
            format!("{method}:{status}{code} {}", self.transport.printable(&error.message));
        let hinted =
            error.backoff_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Failure {
            kind: failure::classify(response.status, error),
            detail: detail.trim_end().to_owned(),
            wait: response.retry_after.or(hinted),
        }
    }
}

fn unanswered() -> Failure {
    Failure::new(Kind::Rejected, "the reply has neither a result nor an error")
}
