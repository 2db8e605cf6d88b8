//! Many calls of one method, in batches as large as the endpoint takes.

use std::{collections::VecDeque, num::NonZeroU32};

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Endpoint, Failure, Kind, Terms, Weight,
    limit::Limit,
    retry::{Repeats, TrackRecord},
};

/// A refused batch may be billed whole, so the first is small.
const FIRST: u64 = 16;
/// What geth and the large providers allow.
const LARGEST: u64 = 1_000;
const PARALLEL_BATCHES: usize = 8;

/// One batch must not hold more than a second's calls.
pub(super) fn limit(rate: Option<NonZeroU32>) -> Limit {
    Limit::new(FIRST, rate.map_or(LARGEST, |rate| LARGEST.min(rate.get().into())))
}

impl Endpoint {
    /// A result for each of `params`, in order; `None` for all that are left once nulls persist. Each
    /// answer is kept, and it goes on for as long as any call gets one.
    pub(super) async fn call_each<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: &[Value],
    ) -> Result<Vec<Option<T>>, Failure> {
        let limit = &self.link.batch;
        let mut results: Vec<Option<T>> = params.iter().map(|_| None).collect();
        let mut pending: VecDeque<usize> = (0..params.len()).collect();
        // After a batch fails whole, one call goes alone, and shows whether the size was at fault.
        let (mut failed_whole, mut repeats, mut parallel) = (None, Repeats::default(), 1);
        while !pending.is_empty() {
            let (before, is_part_of_series) = (pending.len(), pending.len() < params.len());
            let size = match failed_whole {
                Some(_) => 1,
                None => limit.size((before as u64).min(self.throttle.largest_batch())),
            };
            let is_proven = size <= limit.proven();
            let record = match (is_proven, is_part_of_series) {
                (false, _) => TrackRecord::Untried,
                (true, false) => TrackRecord::Routine,
                (true, true) => TrackRecord::Proven,
            };
            let count = size as usize * if is_proven { parallel } else { 1 };
            let asked: Vec<_> = pending.drain(..count.min(before)).collect();
            let terms = Terms { weight: Weight::Heavy, record, is_part_of_series };
            let replies = asked.chunks(size as usize).map(|positions| async move {
                let chunk: Vec<_> = positions.iter().map(|position| &params[*position]).collect();
                self.request::<T>(method, &chunk, terms).await
            });
            let answers = join_all(replies).await.into_iter().flatten();

            let (mut failure, mut refused) = (None, 0);
            for (position, answer) in asked.iter().zip(answers) {
                match answer {
                    Ok(result) => results[*position] = Some(result),
                    Err(it) => {
                        pending.push_back(*position);
                        refused += usize::from(it.kind != Kind::Null);
                        failure = Some(it);
                    }
                }
            }
            parallel = if refused == 0 { (parallel * 2).min(PARALLEL_BATCHES) } else { 1 };
            match failure.filter(|_| pending.len() == before) {
                None => {
                    repeats = Repeats::default();
                    match failed_whole.take() {
                        Some(failed) => self.shrink_batches(failed),
                        None if refused == 0 => limit.answered(size),
                        // Many endpoints answer as many as they allow.
                        None if !is_proven => limit.lower(size, size - refused as u64),
                        None if refused * 4 > asked.len() => self.shrink_batches(size),
                        None => {}
                    }
                }
                Some(failure) if failure.ends_the_attempt() && !(is_part_of_series && size > 1) => {
                    if failure.sent {
                        self.shrink_batches(size);
                    }
                    return Err(failure);
                }
                Some(_) if size > 1 => (failed_whole, parallel) = (Some(size), 1),
                Some(failure) => match repeats.allow_last(&failure, terms).await {
                    true => parallel = 1,
                    false if failure.kind == Kind::Null => break,
                    false => return Err(failure),
                },
            }
        }
        Ok(results)
    }

    fn shrink_batches(&self, failed: u64) {
        if failed > 1 {
            self.link.batch.lower(failed, self.link.batch.below(failed, 2));
        }
    }
}
