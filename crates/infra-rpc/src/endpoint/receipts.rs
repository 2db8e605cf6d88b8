//! Getting a block's receipts by the cheapest method that the endpoint has.

use std::{sync::Mutex, time::Duration};

use alloy_primitives::map::B256Set;
use prism_domain::{B256, BlockNumber, ports::SourceFault};
use serde_json::json;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Endpoint, Failure, Kind, Terms, Weight,
    fallback::Fallback,
    retry::{LongWaits, TrackRecord},
};
use crate::{
    Check,
    integrity::{Body, Rules, match_in_order},
    lock,
    wire::WireReceipt,
};

const ONE_RECEIPT: &str = "eth_getTransactionReceipt";
const PROVEN: Terms = Terms::new(Weight::Heavy, TrackRecord::Proven);
/// More would share a rate limit among so many blocks that none is finished for minutes.
const BLOCKS_ONE_BY_ONE: usize = 4;
/// How long an endpoint that refused every method is taken to have none.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Method {
    ByHash,
    ByNumber,
    OneByOne,
}

const METHODS: [Method; 3] = [Method::ByHash, Method::ByNumber, Method::OneByOne];

/// What is known of an endpoint's methods for receipts.
pub(super) struct Methods {
    fallback: Fallback,
    one_by_one: Semaphore,
    long_waits: LongWaits,
    /// The newest block for which every method was refused, and when.
    refused: Mutex<Option<(BlockNumber, Instant)>>,
}

impl Default for Methods {
    fn default() -> Self {
        let one_by_one = Semaphore::new(BLOCKS_ONE_BY_ONE);
        let (fallback, long_waits, refused) = <_>::default();
        Self { fallback, one_by_one, long_waits, refused }
    }
}

impl Methods {
    pub(super) fn are_one_by_one(&self) -> bool {
        METHODS[self.fallback.rank()] == Method::OneByOne
    }

    pub(super) fn were_served(&self) -> bool {
        self.fallback.has_answered()
    }

    /// If it has never served a receipt: the newest block for which it refused to, lately.
    pub(super) fn only_refused(&self) -> Option<BlockNumber> {
        let (block, at) = (*lock(&self.refused))?;
        (at.elapsed() < REFUSAL_LIFETIME && !self.were_served()).then_some(block)
    }

    fn note_refusal(&self, block: BlockNumber) {
        let newest = self.only_refused().unwrap_or(0).max(block);
        *lock(&self.refused) = Some((newest, Instant::now()));
    }
}

impl Endpoint {
    /// The receipts, and whether they would include any that have no transaction.
    pub(super) async fn receipts(
        &self,
        body: &Body,
        rules: Rules,
    ) -> Result<(Vec<WireReceipt>, bool), SourceFault> {
        let is_empty = body.transactions().is_empty();
        let is_logless = rules.bloom_of(body).is_none_or(|bloom| bloom.is_zero());
        if is_empty && is_logless && rules.quirks.transactions_only {
            return Ok((Vec::new(), true));
        }
        let (mut receipts, method) = self
            .receipts_by_any_method(body, rules)
            .await
            .map_err(|failure| failure.of(format!("the receipts of block {}", body.number.0)))?;
        let is_complete = method != Method::OneByOne;
        // Only a request by hash is tied to the block without the receipts' own word.
        let tied = if method == Method::ByHash { receipts.len() } else { 0 };
        if is_complete && rules.applies(Check::Receipts) && !match_in_order(body, &receipts) {
            receipts.extend(self.left_out(body, &receipts, rules).await);
        }
        if receipts[tied..].iter().any(|receipt| receipt.block_hash.is_none()) {
            rules.fail(Check::BlockHash, "a receipt names no block".into())?;
        }
        Ok((receipts, is_complete))
    }

    /// The receipts that `answered` lacks, as far as they can be had one by one.
    async fn left_out(
        &self,
        body: &Body,
        answered: &[WireReceipt],
        rules: Rules,
    ) -> Vec<WireReceipt> {
        let answered: B256Set = answered.iter().map(|receipt| receipt.transaction_hash).collect();
        let listed = body.transactions().iter().map(|tx| tx.hash);
        let missing: Vec<_> = listed.filter(|hash| !answered.contains(hash)).collect();
        self.one_by_one(&missing, TrackRecord::Failing, rules).await.unwrap_or_default()
    }

    async fn receipts_by_any_method(
        &self,
        body: &Body,
        rules: Rules,
    ) -> Result<(Vec<WireReceipt>, Method), Failure> {
        let (methods, is_empty) = (&self.link.receipts, body.transactions().is_empty());
        let attempt = methods.fallback.attempt().await;
        // The best method's failure says the most.
        let (mut first_failure, mut all_refused) = (None, true);
        for (rank, method) in METHODS.into_iter().enumerate().skip(attempt.first) {
            let record = attempt.record_of(rank);
            let id = match method {
                Method::ByHash => Some(json!([body.hash])),
                Method::ByNumber => Some(json!([format!("{:#x}", body.number.0)])),
                Method::OneByOne => None,
            };
            let outcome = match id {
                Some(id) => {
                    self.call("eth_getBlockReceipts", &id, Terms::new(Weight::Heavy, record)).await
                }
                None if is_empty => {
                    // No call was made, so it proves nothing of this method.
                    attempt.go_on_from(rank, 0);
                    if all_refused {
                        methods.note_refusal(body.number.0);
                    }
                    return Ok((Vec::new(), method));
                }
                None => {
                    let hashes: Vec<_> = body.transactions().iter().map(|tx| tx.hash).collect();
                    self.one_by_one(&hashes, record, rules).await
                }
            };
            match outcome {
                Ok(receipts) => {
                    methods.long_waits.answered();
                    attempt.answered(rank);
                    return Ok((receipts, method));
                }
                Err(failure) if failure.ends_the_attempt() => {
                    if methods.long_waits.blames_request(&failure) {
                        // A method that has never answered by hash won't be quicker by number.
                        let is_new = method == Method::ByHash && record == TrackRecord::Untried;
                        attempt.stalled(rank + usize::from(is_new), METHODS.len());
                    }
                    return Err(failure);
                }
                Err(failure) => {
                    all_refused &= failure.kind != Kind::Null;
                    if record != TrackRecord::Failing || rank + 1 == METHODS.len() {
                        first_failure.get_or_insert(failure);
                    }
                }
            }
        }
        if all_refused {
            methods.note_refusal(body.number.0);
        }
        attempt.failed();
        Err(first_failure.unwrap_or_else(|| Failure::new(Kind::Null, "")))
    }

    /// The first is asked alone, since what keeps it from being served holds for the rest too.
    async fn one_by_one(
        &self,
        hashes: &[B256],
        record: TrackRecord,
        rules: Rules,
    ) -> Result<Vec<WireReceipt>, Failure> {
        let params: Vec<_> = hashes.iter().map(|hash| json!([hash])).collect();
        let Some((first, rest)) = params.split_first() else { return Ok(Vec::new()) };
        let _turn = self.link.receipts.one_by_one.acquire().await;
        let may_have_none = !rules.applies(Check::Receipts) && self.link.receipts.are_one_by_one();
        let first = match self.call(ONE_RECEIPT, first, Terms::new(Weight::Heavy, record)).await {
            Err(failure) if failure.kind == Kind::Null && may_have_none => None,
            receipt => Some(receipt?),
        };
        let mut receipts = self.call_each(ONE_RECEIPT, rest).await?;
        // No check will notice a missing receipt, so each null has to persist by itself.
        let lacking = receipts.iter_mut().zip(rest).filter(|(receipt, _)| receipt.is_none());
        for (receipt, params) in lacking.filter(|_| !rules.applies(Check::Receipts)) {
            *receipt = match self.call(ONE_RECEIPT, params, PROVEN).await {
                Err(failure) if failure.kind == Kind::Null => None,
                outcome => Some(outcome?),
            };
        }
        Ok([first].into_iter().chain(receipts).flatten().collect())
    }
}
