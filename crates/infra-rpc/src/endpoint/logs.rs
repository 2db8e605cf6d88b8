//! Logs over a range of blocks, and what can be done to see that none is missing.
//!
//! A backend that lags or has pruned its receipts answers with fewer logs and no error. So a
//! block that the answer passes over is looked up in its header's bloom, and read whole if the
//! bloom says that it may have a matching log.

use std::{collections::BTreeMap, sync::atomic::Ordering};

use alloy_primitives::{Bloom, BloomInput};
use futures_util::{StreamExt, TryStreamExt, stream};
use prism_domain::{
    BlockNumber, BlockRef, LogFilter,
    ports::{LogBlock, LogPage, LogQuery, SourceFault},
};
use serde_json::json;

use super::{Endpoint, Kind, Weight};
use crate::{
    integrity::{Rules, append_logs, inconsistent, telling_bloom},
    lock,
    wire::{WireHeader, WireLog},
};

/// Of an old range, only this many blocks at its end are looked up, and one at most is read.
const SAMPLE: u64 = 8;
const PARALLEL_READS: usize = 4;
/// How many answers a lowered span has to give before a wider one is tried.
const REGROWTH: u32 = 16;

/// The most blocks to ask for at once.
pub(super) struct Span {
    blocks: u64,
    /// The answers that this has given in a row.
    answers: u32,
}

impl Span {
    pub(super) fn of(blocks: u64) -> Self {
        Self { blocks, answers: 0 }
    }
}

type Blocks = BTreeMap<BlockNumber, LogBlock>;

impl Endpoint {
    pub(crate) async fn logs(
        &self,
        query: &LogQuery,
        rules: Rules,
    ) -> Result<LogPage, SourceFault> {
        let (first, mut last) = query.range.clone().into_inner();
        if self.head.load(Ordering::Relaxed) < last {
            let head = self.head().await?.number;
            if head < first {
                return Err(SourceFault::Missing(format!("block {first}")));
            }
            last = last.min(head);
        }
        let (through, logs) = self.widest_range(&query.filter, first, last).await?;
        let mut blocks = group(logs, &query.filter, first, through)?;

        // A lagging backend leaves out the end of a range.
        let tail = blocks
            .last_key_value()
            .map_or(first, |(number, _)| number + 1)
            .max((through + 1).saturating_sub(SAMPLE));
        let passed_over = (tail.min(query.witness_from).max(first)..=through)
            .filter(|number| !blocks.contains_key(number));
        let undated =
            blocks.values().filter(|block| block.timestamp.is_none()).map(|block| block.id.number);
        let headers = self.wire_headers(&passed_over.chain(undated).collect::<Vec<_>>()).await?;

        let mut suspects = Vec::new();
        for header in &headers {
            let id = header.header().id();
            let block = blocks.entry(id.number).or_insert(LogBlock {
                id,
                timestamp: None,
                logs: Vec::new(),
            });
            if block.id != id {
                return inconsistent(format!(
                    "it has logs of block {} and the header of {id}",
                    block.id
                ));
            }
            block.timestamp = header.timestamp;
            if block.logs.is_empty() && may_match(header, &query.filter, rules) {
                suspects.push(id.number);
            }
        }
        let old = suspects.partition_point(|number| *number < query.witness_from);
        suspects.drain(..old.saturating_sub(1));
        if rules.quirks.index_gaps {
            suspects.extend(
                blocks.values().filter(|block| !block.logs.is_empty()).map(|block| block.id.number),
            );
        }
        self.read_whole(suspects, &mut blocks, query, rules).await?;
        Ok(LogPage { through, blocks: blocks.into_values().collect() })
    }

    /// The logs from `first` to as near `last` as the endpoint allows, and where they end.
    async fn widest_range(
        &self,
        filter: &LogFilter,
        first: BlockNumber,
        last: BlockNumber,
    ) -> Result<(BlockNumber, Vec<WireLog>), SourceFault> {
        let allowed = lock(&self.log_span).blocks;
        let wanted = allowed.min(last - first + 1);
        let mut span = wanted;
        loop {
            let through = first + span - 1;
            let mut params = json!([{ "fromBlock": format!("{first:#x}"), "toBlock": format!("{through:#x}"), "topics": [filter.topics] }]);
            if let Some(addresses) = &filter.addresses {
                params[0]["address"] = json!(addresses);
            }
            match self
                .call(
                    "eth_getLogs",
                    &params,
                    if span == 1 { Weight::Heavy } else { Weight::LogRange },
                )
                .await
            {
                Ok(logs) => {
                    let mut state = lock(&self.log_span);
                    *state = match *state {
                        _ if span < wanted => Span::of(span),
                        Span { blocks, answers: REGROWTH.. } => {
                            Span::of(blocks.saturating_add(blocks / 4 + 1))
                        }
                        Span { blocks, answers } => {
                            Span { blocks, answers: answers + u32::from(span == blocks) }
                        }
                    };
                    return Ok((
                        through,
                        logs.ok_or_else(|| {
                            SourceFault::Missing(format!("the logs of block {first}"))
                        })?,
                    ));
                }
                // Providers word their limits in dozens of ways, so any other refusal may be one.
                Err(failure)
                    if span > 1
                        && matches!(
                            failure.kind,
                            Kind::TooLarge | Kind::InvalidParams | Kind::Rejected
                        ) =>
                {
                    span = suggested_end(&failure.detail)
                        .filter(|end| (first..through).contains(end))
                        .map_or(span / 2, |end| end - first + 1);
                }
                Err(failure) => {
                    if failure.kind == Kind::TimedOut {
                        *lock(&self.log_span) = Span::of(span.div_ceil(2));
                    }
                    return Err(failure.into());
                }
            }
        }
    }

    async fn read_whole(
        &self,
        numbers: Vec<BlockNumber>,
        blocks: &mut Blocks,
        query: &LogQuery,
        rules: Rules,
    ) -> Result<(), SourceFault> {
        let mut whole =
            stream::iter(numbers).map(|number| self.block(number, rules)).buffered(PARALLEL_READS);
        while let Some(mut block) = whole.try_next().await? {
            let id = block.header.id();
            block.logs.retain(|log| query.filter.matches(log));
            let Some(known) = blocks.get_mut(&id.number).filter(|known| known.id == id) else {
                return inconsistent(format!(
                    "block {} changed while its logs were being read",
                    id.number
                ));
            };
            // Only a sample of old blocks is read, so one gap there may stand for many.
            if id.number < query.witness_from && known.logs.len() < block.logs.len() {
                return inconsistent(format!(
                    "eth_getLogs left out the logs of block {}",
                    id.number
                ));
            }
            known.logs = block.logs;
        }
        Ok(())
    }
}

/// The last block of a range that an error message proposes, as `[0x1, 0x5]` or `range 1-5`.
fn suggested_end(message: &str) -> Option<BlockNumber> {
    if let Some((_, range)) = message.rsplit_once('[') {
        return u64::from_str_radix(range.split([',', ']']).nth(1)?.trim().strip_prefix("0x")?, 16)
            .ok();
    }
    message
        .split_once("with the range ")?
        .1
        .split(|c: char| !c.is_ascii_digit())
        .nth(1)?
        .parse()
        .ok()
}

fn may_match(header: &WireHeader, filter: &LogFilter, rules: Rules) -> bool {
    let Some(bloom) =
        telling_bloom(header).filter(|bloom| !(bloom.is_zero() && rules.quirks.block_logs))
    else {
        return true;
    };
    let has = |bloom: &Bloom, bytes: &[u8]| bloom.contains_input(BloomInput::Raw(bytes));
    filter.topics.iter().any(|topic| has(bloom, topic.as_slice()))
        && filter
            .addresses
            .as_ref()
            .is_none_or(|addresses| addresses.iter().any(|address| has(bloom, address.as_slice())))
}

fn group(
    mut logs: Vec<WireLog>,
    filter: &LogFilter,
    first: BlockNumber,
    last: BlockNumber,
) -> Result<Blocks, SourceFault> {
    let place = |log: &WireLog| {
        Some((
            log.block_number?.0,
            i32::try_from(log.transaction_index?.0).ok()? as u32,
            log.block_hash?,
            log.transaction_hash?,
        ))
    };
    logs.sort_by_key(|log| {
        (log.block_number.map(|number| number.0), log.transaction_index.map(|index| index.0))
    });
    let (mut blocks, mut logs) = (Blocks::new(), logs.into_iter().peekable());
    while let Some(log) = logs.next() {
        let here = place(&log)
            .filter(|(number, ..)| (first..=last).contains(number) && log.log_index.is_some());
        let Some((number, tx_index, hash, tx_hash)) = here else {
            return inconsistent(format!(
                "a log lacks its position, or is not of blocks {first} to {last}"
            ));
        };
        let (id, timestamp) =
            (BlockRef { number, hash }, log.block_timestamp.filter(|time| *time > 0));
        let block = blocks.entry(number).or_insert(LogBlock { id, timestamp, logs: Vec::new() });
        let mut of_transaction = vec![log];
        of_transaction.extend(std::iter::from_fn(|| logs.next_if(|next| place(next) == here)));
        if of_transaction.iter().any(|log| log.removed == Some(true)) {
            return Err(SourceFault::RemovedLog(id));
        }
        if block.id != id || block.logs.last().is_some_and(|log| log.tx_index == tx_index) {
            return inconsistent(format!("its logs for block {number} come from two branches"));
        }
        append_logs(&mut block.logs, id, tx_index, tx_hash, of_transaction)?;
    }
    blocks.values_mut().for_each(|block| block.logs.retain(|log| filter.matches(log)));
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_suggested_range() {
        assert_eq!(super::suggested_end("this block range should work: [0x10, 0x2f]"), Some(0x2f));
        assert_eq!(
            super::suggested_end("query exceeds max results 20000, retry with the range 16-47"),
            Some(47)
        );
        assert_eq!(super::suggested_end("maximum [from, to] blocks distance: 3000"), None);
    }
}
