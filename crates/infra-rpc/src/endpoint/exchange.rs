//! One request and its reply.

use std::time::Duration;

use alloy_json_rpc::{Id, Request};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Endpoint, Failure, Kind, Weight, failure,
    retry::{SERIES_PATIENCE, TrackRecord},
    throttle::PATIENCE,
    transport::Response,
};
use crate::{
    rationing,
    wire::{Reply, RpcError, decode_batch},
};

/// How much of a body that isn't JSON-RPC is read for an explanation.
const EXPLANATION_BYTES: usize = 4_096;

/// How a request is to be treated.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub weight: Weight,
    pub record: TrackRecord,
    /// Whether earlier answers are of no use without this one.
    pub is_part_of_series: bool,
}

impl Terms {
    pub(super) const fn new(weight: Weight, record: TrackRecord) -> Self {
        Self { weight, record, is_part_of_series: false }
    }
}

impl Endpoint {
    /// One HTTP request, with a call and an outcome for each of `params`.
    pub(super) async fn request<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &[&Value],
        terms: Terms,
    ) -> Vec<Result<T, Failure>> {
        let all_fail = |failure: Failure| params.iter().map(|_| Err(failure.clone())).collect();
        let (link, calls) = (&self.link, params.len() as u32);
        let patience = if terms.is_part_of_series { SERIES_PATIENCE } else { PATIENCE };
        let _permit = match self.throttle.admit(calls, patience).await {
            Ok(permit) => permit,
            Err(failure) => return all_fail(failure),
        };
        link.rate_cap.admit(calls).await;
        link.count_calls(calls);
        rationing::spend(calls);
        let outcomes = self.exchange(method, params, terms.weight).await.unwrap_or_else(all_fail);

        let failures = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        let mut refusals = failures.filter(|failure| failure.kind != Kind::Null);
        let refused = refusals.clone().count() as u32;
        let share = f64::from(refused) / f64::from(calls);
        if refused < calls {
            self.throttle.answered(calls - refused, 1.0 - share);
        }
        if let Some(failure) = refusals.next_back() {
            link.errors.increment(1);
            self.throttle.failed(failure, if terms.record.expects_answer() { share } else { 0.0 });
        }
        outcomes
    }

    /// As [`request`](Self::request), for a single call.
    pub(super) async fn request_one<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &Value,
        terms: Terms,
    ) -> Result<T, Failure> {
        self.request(method, &[params], terms).await.pop().unwrap_or_else(|| Err(unanswered()))
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &[&Value],
        weight: Weight,
    ) -> Result<Vec<Result<T, Failure>>, Failure> {
        let calls: Vec<_> = (0..)
            .zip(params)
            .map(|(id, params)| Request::new(method, Id::Number(id), *params))
            .collect();
        let body = match calls.as_slice() {
            [single] => serde_json::to_vec(single),
            batch => serde_json::to_vec(batch),
        };
        let body = body.map_err(|error| Failure::new(Kind::Broken, error.to_string()))?;
        let sent_at = Instant::now();
        let response = self.link.transport.post(body, weight).await;
        let response =
            response.map_err(|it| Failure { detail: format!("{method}: {}", it.detail), ..it });
        self.link.durations.record(sent_at.elapsed());
        self.read(&response?, method, calls.len())
    }

    /// Matches replies to calls by id. An error in place of them all fails the whole request.
    fn read<T: DeserializeOwned>(
        &self,
        response: &Response,
        method: &str,
        calls: usize,
    ) -> Result<Vec<Result<T, Failure>>, Failure> {
        let replies: Vec<Reply<T>> = match decode_batch(&response.body, calls) {
            Ok(replies)
                if response.status == 200 || replies.iter().any(|reply| reply.error.is_some()) =>
            {
                replies
            }
            Err(error) if response.status == 200 => {
                let detail = format!("{method}: unreadable reply: {error}");
                return Err(Failure::new(Kind::Broken, self.link.transport.printable(&detail)));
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
                (Some(answer), None) => {
                    let null = || Failure::new(Kind::Null, format!("{method}: null"));
                    *answer = reply.result.map(|result| result.ok_or_else(null))
                }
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
            format!("{method}:{status}{code} {}", self.link.transport.printable(&error.message));
        let hinted =
            error.backoff_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Failure {
            kind: failure::classify(response.status, error),
            detail: detail.trim_end().to_owned(),
            wait: response.retry_after.or(hinted),
            sent: true,
        }
    }
}

fn unanswered() -> Failure {
    Failure::new(Kind::Rejected, "the reply has neither a result nor an error")
}
