//! A batch for some contracts, from ranges of logs.

use std::collections::BTreeMap;

use prism_domain::{
    Position,
    internal::{ContractBatch, first_to_confirm},
    ports::{ChainSource, LogBlock, LogPage, LogQuery, SourceError, SourceFault},
};

/// The most blocks in one request whose hashes all have to be shown.
const MOST_CONFIRMED: u64 = 512;
/// No further page is added to a batch with this many logs or blocks.
const FULL_BATCH: usize = 10_000;
/// Fewer unwanted logs than this cost less than the requests that would avoid them.
const HARMLESS_LOGS: usize = 1_000;

pub struct Fetched {
    pub batch: ContractBatch,
    /// How many logs the source gave for it.
    pub logs: usize,
}

impl Fetched {
    /// A shared filter also matches one contract's logs of another's events.
    pub(super) fn is_wasteful(&self) -> bool {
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
    let mut logs = 0;
    if let Some(filter) = batch.filter() {
        let mut query = query(filter, last);
        let mut page = source.logs(&query).await?;
        // The factories' answer is of use only as far as this one goes.
        while factories.is_some() && page.through < last && !is_full(&page) {
            query.range = page.through + 1..=last;
            let Ok(more) = source.logs(&query).await else { break };
            page.through = more.through;
            page.blocks.extend(more.blocks);
        }
        last = page.through;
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
    Ok(Fetched { batch, logs })
}

fn is_full(page: &LogPage) -> bool {
    page.blocks.iter().map(|block| block.logs.len().max(1)).sum::<usize>() >= FULL_BATCH
}
