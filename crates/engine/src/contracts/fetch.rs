//! A batch for some contracts, from ranges of logs.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use prism_domain::{
    Address, BlockRef, Position, TxHash,
    internal::{ContractBatch, first_to_confirm},
    ports::{ChainSource, LogBlock, LogPage, LogQuery, SourceError, SourceFault},
};
use tokio::time::sleep;

use crate::Backoff;

/// How many blocks are asked for their senders at once, and how often again.
const SENDERS_AT_ONCE: usize = 8;
const SENDER_REPEATS: u32 = 4;
/// The most blocks in one request whose hashes all have to be shown.
const MOST_CONFIRMED: u64 = 512;
/// No further page is added to a batch with this many logs or blocks.
const FULL_BATCH: usize = 10_000;
/// Fewer unwanted logs than this cost less than the requests that would avoid them.
const HARMLESS_LOGS: usize = 1_000;
/// A block's transactions take about as long to fetch as this many logs.
const LOGS_IN_A_BLOCK: usize = 50;

pub struct Fetched {
    pub batch: ContractBatch,
    /// How many logs the source gave for it.
    pub logs: usize,
}

impl Fetched {
    /// How much it holds. Each block whose senders were fetched counts as several logs.
    pub(crate) fn weight(&self) -> usize {
        let children: usize = self.batch.parts.iter().map(|part| part.children.len()).sum();
        let with_senders = self.batch.blocks.iter().filter(|block| block.needs_senders()).count();
        self.logs + children + with_senders * LOGS_IN_A_BLOCK
    }

    /// A shared filter also matches one contract's logs of another's events.
    pub(crate) fn is_wasteful(&self) -> bool {
        let rows: usize = self.batch.blocks.iter().map(|block| block.rows.len()).sum();
        self.logs.saturating_sub(rows) > rows.max(HARMLESS_LOGS)
    }
}

/// Fills `batch` for the first blocks of its range, and at least one. It shows the hash of every
/// block that is recent or not final.
pub async fn fetch_batch(
    source: &dyn ChainSource,
    mut batch: ContractBatch,
    position: Position,
) -> Result<Fetched, SourceError> {
    let (first, mut last) = batch.range().into_inner();
    last = last.min(first_to_confirm(&position).max(first) + MOST_CONFIRMED);
    let query = |filter, last| {
        let mut query = LogQuery::new(filter, first..=last, first_to_confirm(&position));
        query.tip = position.tip.map_or(0, |tip| tip.number);
        query
    };
    let (mut blocks, factories) = (BTreeMap::<_, LogBlock>::new(), batch.factory_filter());
    if let Some(filter) = factories.clone() {
        let page = source.logs(&query(filter, last)).await?;
        last = page.through;
        page.blocks.iter().for_each(|block| batch.discover(block.id.number, &block.logs));
        blocks.extend(page.blocks.into_iter().map(|block| (block.id.number, block)));
    }
    let (mut logs, mut has_answers) = (0, factories.is_some());
    for filter in batch.filters() {
        let mut query = query(filter, last);
        let mut page = source.logs(&query).await?;
        // The answers before it are of use only as far as this one goes.
        while has_answers && page.through < last && !is_full(&page) {
            query.range = page.through + 1..=last;
            let Ok(more) = source.logs(&query).await else { break };
            page.through = more.through;
            page.blocks.extend(more.blocks);
        }
        (last, has_answers) = (page.through, true);
        for mut block in page.blocks {
            logs += block.logs.len();
            if let Some(earlier) = blocks.remove(&block.id.number) {
                if earlier.id != block.id {
                    let why = format!("block {} changed between two requests", block.id.number);
                    let fault = SourceFault::Inconsistent(why);
                    return Err(SourceError { endpoint: source.endpoint(), fault });
                }
                block.logs.extend(earlier.logs);
                block.logs.sort_by_key(|log| (log.tx_index, log.log_index));
                block.logs.dedup();
            }
            blocks.insert(block.id.number, block);
        }
    }
    batch.end_at(last);
    for block in blocks.into_values().take_while(|block| block.id.number <= last) {
        batch.add(block.id, block.timestamp, &block.logs);
    }
    let lacking = batch.blocks.iter().enumerate().filter(|(_, block)| block.needs_senders());
    let lacking: Vec<_> = lacking.map(|(at, block)| (at, block.id)).collect();
    let mut answers = stream::iter(lacking)
        .map(|(at, id)| patiently_senders(source, at, id))
        .buffer_unordered(SENDERS_AT_ONCE);
    while let Some((at, senders)) = answers.try_next().await? {
        batch.blocks[at].set_senders(senders.into_iter());
    }
    drop(answers);
    Ok(Fetched { batch, logs })
}

/// A batch may need thousands of these calls, so one that fails is made again before it costs all.
async fn patiently_senders(
    source: &dyn ChainSource,
    at: usize,
    block: BlockRef,
) -> Result<(usize, Vec<(TxHash, Option<Address>)>), SourceError> {
    let (mut backoff, mut repeats) = (Backoff::default(), 0..SENDER_REPEATS);
    loop {
        match source.senders(block).await {
            Err(_) if repeats.next().is_some() => sleep(backoff.pause()).await,
            outcome => return Ok((at, outcome?)),
        }
    }
}

fn is_full(page: &LogPage) -> bool {
    page.blocks.iter().map(|block| block.logs.len().max(1)).sum::<usize>() >= FULL_BATCH
}
