//! Getting a block's movements of the chain's own coin, by whichever method the endpoint has.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
};

use prism_domain::{Address, Block, U256, internal::NativeTransfer, ports::SourceFault};
use serde_json::{Value, json};

use super::{
    Endpoint, Failure, Kind, Terms, Weight,
    fallback::Fallback,
    retry::{LongWaits, TrackRecord},
};
use crate::{
    Check,
    integrity::{Body, Rules},
    transfers::{self, Movements, NITRO_RETRYABLE},
    wire::{CallTraces, FlatItem, Quantity, TxTrace},
};

const CALL_TRACER: &str = "debug_traceBlockByHash";
const FLAT: &str = "trace_block";
const ONE_BY_ONE: &str = "debug_traceTransaction";
const METHODS: [&str; 2] = [CALL_TRACER, FLAT];
const GET_BALANCE: &str = "eth_getBalance";
/// For each transaction. geth's own five seconds are too few for the heaviest.
const TRACER_TIMEOUT: &str = "60s";

/// What is known of an endpoint's methods for traces.
#[derive(Default)]
pub(super) struct Methods {
    fallback: Fallback,
    long_waits: LongWaits,
    has_warned: AtomicBool,
}

impl Endpoint {
    /// For `block`, which was made from `body`.
    pub(super) async fn transfers(
        &self,
        body: &Body,
        block: &Block,
        rules: Rules,
    ) -> Result<Vec<NativeTransfer>, SourceFault> {
        let methods = &self.link.traces;
        if block.transactions.iter().any(|tx| tx.tx_type == Some(NITRO_RETRYABLE))
            && !methods.has_warned.swap(true, Ordering::Relaxed)
        {
            let block = block.header.number;
            tracing::warn!(endpoint = %self.label, block, "`native_transfers` misses the deposits and refunds of retryable tickets");
        }
        if let Some(logged) = transfers::from_logs(body, block) {
            return transfers::rows(body, logged, rules);
        }
        // Until then even an empty block is traced, so that a lack of traces shows at once.
        if block.transactions.is_empty() && methods.fallback.has_answered() {
            return transfers::rows(body, Movements::new(), rules);
        }
        let mut movements = self.traced(body, block, rules).await?;
        let (doubted, number) = (transfers::doubted_recipients(&movements), block.header.number);
        if !doubted.is_empty() {
            let balances = match self.balances(&doubted, body).await {
                Err(SourceFault::Unavailable(why)) if rules.applies(Check::Traces) => {
                    return Err(SourceFault::Unavailable(format!("{why}. {}", way_out(rules))));
                }
                Err(SourceFault::Unavailable(_)) => BTreeMap::new(),
                outcome => outcome?,
            };
            let rows = transfers::rows(body, movements.clone(), rules)?;
            for address in transfers::drop_unpaid(&mut movements, block, &rows, &balances) {
                tracing::warn!(endpoint = %self.label, block = number, %address, "a selfdestruct is left out of `native_transfers`, since its recipient's balance doesn't bear it out");
            }
        }
        transfers::rows(body, movements, rules)
    }

    async fn traced(
        &self,
        body: &Body,
        block: &Block,
        rules: Rules,
    ) -> Result<Movements, SourceFault> {
        let methods = &self.link.traces;
        let attempt = methods.fallback.attempt().await;
        let (mut refusals, mut unusable) = (Vec::<Failure>::new(), None);
        for (rank, method) in METHODS.into_iter().enumerate().skip(attempt.first) {
            match self.trace(method, body, attempt.record_of(rank), rules).await {
                Ok(traces) => match transfers::from_traces(body, block, &traces, rules) {
                    Ok(movements) => {
                        methods.long_waits.answered();
                        attempt.answered(rank);
                        return Ok(movements);
                    }
                    Err(fault) => drop(unusable.get_or_insert(fault)),
                },
                Err(failure) if failure.ends_the_attempt() => {
                    if methods.long_waits.blames_request(&failure) {
                        attempt.stalled(rank, METHODS.len());
                    }
                    return Err(failure.into());
                }
                Err(failure) => refusals.push(failure),
            }
        }
        attempt.failed();
        let number = block.header.number;
        let is_offered = refusals.iter().any(|failure| failure.kind != Kind::NoSuchMethod);
        // geth refuses to trace the genesis block.
        if number == 0 && block.transactions.is_empty() && is_offered {
            return Ok(Movements::new());
        }
        let passing = refusals.iter().find(|failure| is_passing(failure)).cloned();
        let passing = passing.map(|failure| failure.of(format!("the trace of block {number}")));
        if let Some(fault) = unusable.or(passing) {
            return Err(fault);
        }
        if is_offered && !block.transactions.is_empty() {
            match self.trace_each(body, rules).await {
                Ok(traces) => return transfers::from_traces(body, block, &traces, rules),
                Err(failure) => refusals.push(failure),
            }
        }
        let details = Vec::from_iter(refusals.iter().map(|failure| failure.detail.as_str()));
        Err(SourceFault::Unavailable(format!(
            "`native_transfers` needs {CALL_TRACER} or {FLAT}, and for old blocks an archive node, \
             but block {number} has no trace here ({}){}",
            details.join("; "),
            if is_offered { format!(". {}", way_out(rules)) } else { String::new() },
        )))
    }

    /// For a block whose trace is too much for one answer.
    async fn trace_each(&self, body: &Body, rules: Rules) -> Result<Vec<TxTrace>, Failure> {
        let mut traces = Vec::new();
        for tx in body.transactions() {
            let params = json!([tx.hash, { "tracer": "callTracer", "timeout": TRACER_TIMEOUT }]);
            let terms = Terms {
                is_part_of_series: !traces.is_empty(),
                ..Terms::new(Weight::Trace, TrackRecord::Routine)
            };
            let trace = match self.call(ONE_BY_ONE, &params, terms).await {
                Ok(trace) => trace,
                Err(failure)
                    if rules.applies(Check::Traces) || is_passing(&failure) || !failure.sent =>
                {
                    return Err(failure);
                }
                Err(failure) => TxTrace { error: Some(failure.detail), ..TxTrace::default() },
            };
            traces.push(TxTrace { hash: Some(tx.hash), ..trace });
        }
        self.confirm_canonical(body).await.map(|()| traces)
    }

    /// After calls that could not name the block by its hash.
    async fn confirm_canonical(&self, body: &Body) -> Result<(), Failure> {
        match self.header(body.number.0).await {
            Ok(header) if header.hash == body.hash => Ok(()),
            _ => Err(Failure::new(Kind::NotFound, "the block may have been replaced meanwhile")),
        }
    }

    async fn trace(
        &self,
        method: &'static str,
        body: &Body,
        record: TrackRecord,
        rules: Rules,
    ) -> Result<Vec<TxTrace>, Failure> {
        let terms = Terms::new(Weight::Trace, record);
        if method == CALL_TRACER {
            let params = json!([body.hash, { "tracer": "callTracer", "timeout": TRACER_TIMEOUT }]);
            let CallTraces(mut traces) = self.call(method, &params, terms).await?;
            for error in traces.iter_mut().filter_map(|trace| trace.error.as_mut()) {
                *error = self.link.transport.printable(error);
            }
            return Ok(traces);
        }
        let params = json!([format!("{:#x}", body.number.0)]);
        let items: Vec<FlatItem> = self.call(method, &params, terms).await?;
        // Not all nodes take a hash, so the answer may be about another block of this height.
        let is_own = |item: &FlatItem| item.block_hash == Some(body.hash);
        match items.iter().all(is_own) || !rules.applies(Check::BlockHash) {
            true => Ok(FlatItem::group(items)),
            false => Err(Failure::new(Kind::NotFound, format!("{method}: it names another block"))),
        }
    }

    /// Each account's, before the block and after it.
    async fn balances(
        &self,
        accounts: &[Address],
        body: &Body,
    ) -> Result<BTreeMap<Address, [U256; 2]>, SourceFault> {
        let ask = async |blocks: [Value; 2]| {
            let params = accounts
                .iter()
                .flat_map(|account| blocks.each_ref().map(|block| json!([account, block])));
            self.call_each::<Quantity<U256>>(GET_BALANCE, &Vec::from_iter(params)).await
        };
        let number = body.number.0;
        let outcome =
            match ask([body.parent_hash, body.hash].map(|hash| json!({ "blockHash": hash }))).await
            {
                // Not all nodes take a hash.
                Err(failure) if !is_passing(&failure) && !failure.ends_the_attempt() => {
                    let by_number =
                        ask([number.saturating_sub(1), number].map(|it| json!(format!("{it:#x}"))))
                            .await;
                    self.confirm_canonical(body).await.and(by_number)
                }
                outcome => outcome,
            };
        let what =
            format!("the balances that tell whether a selfdestruct in block {number} is real");
        let balances = outcome
            .map_err(|it| Failure { detail: format!("{what}: {}", it.detail), ..it }.of(&what))?;
        let pairs = accounts.iter().zip(balances.chunks_exact(2));
        let pairs = pairs.map(|(account, pair)| Some((*account, [pair[0]?.0, pair[1]?.0])));
        pairs.collect::<Option<_>>().ok_or(SourceFault::Missing(what))
    }
}

fn is_passing(failure: &Failure) -> bool {
    matches!(failure.kind, Kind::Null | Kind::NotFound | Kind::Throttled)
}

fn way_out(rules: Rules) -> String {
    let setting = rules.skipped.with(Check::Traces);
    format!(
        "If no endpoint can do better, `{setting}` goes on without the payments that can't be told"
    )
}
