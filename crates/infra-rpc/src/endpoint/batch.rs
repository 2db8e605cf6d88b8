//! Many calls of one method, in batches as large as the endpoint takes.

use std::{num::NonZeroU32, sync::Mutex};

use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Endpoint, Failure, Kind, Weight};
use crate::lock;

/// What geth and the large providers allow.
const LARGEST: usize = 1_000;
const PARALLEL_BATCHES: usize = 8;
/// How many requests have to succeed before a larger batch is tried again.
const REGROWTH: u32 = 200;

pub(super) struct BatchSize {
    largest: usize,
    state: Mutex<State>,
}

struct State {
    size: usize,
    /// The requests that have succeeded at that size.
    successes: u32,
}

impl BatchSize {
    pub(super) fn new(rate: Option<NonZeroU32>) -> Self {
        // One batch must not hold more than a second's calls.
        let largest = rate.map_or(LARGEST, |rate| LARGEST.min(rate.get() as usize));
        Self { largest, state: Mutex::new(State { size: largest, successes: 0 }) }
    }

    fn get(&self) -> usize {
        lock(&self.state).size
    }

    fn worked(&self, size: usize, was_lowered: bool, requests: usize) {
        let mut state = lock(&self.state);
        *state = match state.successes + requests as u32 {
            _ if was_lowered => State { size, successes: 0 },
            REGROWTH.. => State { size: (state.size * 2).min(self.largest), successes: 0 },
            successes => State { size: state.size, successes },
        };
    }
}

impl Endpoint {
    /// A result for each of `params`, in order. Calls that fail are repeated in smaller batches,
    /// whatever the wording of the refusal; only the failure of a lone call is final.
    pub(super) async fn call_each<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &[Value],
    ) -> Result<Vec<Option<T>>, Failure> {
        let mut results: Vec<Option<T>> = params.iter().map(|_| None).collect();
        let mut pending: Vec<usize> = (0..params.len()).collect();
        let first_size = self.batch_size.get();
        let mut size = first_size;
        loop {
            let requests: Vec<_> = pending
                .chunks(size)
                .map(|chunk| self.request_chunk(method, params, chunk.to_vec()))
                .collect();
            let (request_count, widest) = (requests.len(), size.min(pending.len()));
            let mut replies = stream::iter(requests).buffer_unordered(PARALLEL_BATCHES);
            pending = Vec::new();
            while let Some(answers) = replies.next().await {
                for (position, answer) in answers {
                    match answer {
                        Ok(result) => results[position] = result,
                        Err(failure) if widest > 1 && may_be_size(failure.kind) => {
                            pending.push(position)
                        }
                        Err(failure) => return Err(failure),
                    }
                }
            }
            if pending.is_empty() {
                self.batch_size.worked(size, size < first_size, request_count);
                return Ok(results);
            }
            size = widest / 2;
        }
    }

    async fn request_chunk<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &[Value],
        positions: Vec<usize>,
    ) -> Vec<(usize, Result<Option<T>, Failure>)> {
        let chunk: Vec<_> = positions.iter().map(|position| &params[*position]).collect();
        match self.request(method, &chunk, Weight::Heavy).await {
            Ok(answers) => positions.into_iter().zip(answers).collect(),
            Err(failure) => {
                positions.into_iter().map(|position| (position, Err(failure.clone()))).collect()
            }
        }
    }
}

/// Even a hang-up or a 403 is how some gateways refuse a batch.
fn may_be_size(kind: Kind) -> bool {
    !matches!(kind, Kind::Throttled | Kind::TimedOut | Kind::NotFound | Kind::NullRound)
}
