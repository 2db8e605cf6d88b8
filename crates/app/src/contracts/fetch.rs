//! One contract's batch, from ranges of logs.

use std::{collections::BTreeMap, ops::RangeInclusive};

use prism_domain::{
    BlockNumber, Children, ContractBatch, ContractBlock, Position,
    ports::{ChainSource, LogPage, LogQuery, SourceError, SourceFault},
};

use super::Tracked;

/// Blocks this close to the head are witnessed even if they are final, since a backend may lag.
const RECENT: u64 = 256;
/// How far below a network's start blocks are tied to it: more than any chain's finality lag.
pub(super) const PRELUDE: u64 = 8_192;
/// The most witnessed blocks in one request.
const WITNESS_SPAN: u64 = 512;
/// No further page is added to a batch with this many logs or blocks.
const FULL_BATCH: usize = 10_000;

/// The first block whose hash has to be seen, whether it has logs or not.
pub(crate) fn witness_from(position: &Position) -> BlockNumber {
    let unsettled = position
        .finalized
        .map_or(0, |block| block + 1)
        .max(position.start_block.saturating_sub(PRELUDE));
    unsettled.min(position.head.unwrap_or(u64::MAX).saturating_sub(RECENT))
}

/// The batch for the first blocks of `range`, and at least one.
pub(crate) async fn fetch_batch(
    source: &dyn ChainSource,
    Tracked { contract, fingerprint, .. }: &Tracked,
    known: &Children,
    range: RangeInclusive<BlockNumber>,
    witness_from: BlockNumber,
) -> Result<ContractBatch, SourceError> {
    let (first, mut last) = range.into_inner();
    last = last.min(witness_from.max(first) + WITNESS_SPAN);
    let (mut children, mut blocks) = (Children::default(), BTreeMap::<_, ContractBlock>::new());
    if let Some(filter) = contract.factory_filter() {
        let page = source.logs(&LogQuery::new(filter, first..=last, witness_from)).await?;
        last = page.through;
        for block in page.blocks {
            let misfits = contract.discover(block.id.number, &block.logs, known, &mut children);
            blocks.insert(
                block.id.number,
                contract.extract(block.id, block.timestamp, &[], known, &children).keeping(misfits),
            );
        }
    }
    if let Some(filter) = contract.filter(known, &children) {
        let mut query = LogQuery::new(filter, first..=last, witness_from);
        let mut page = source.logs(&query).await?;
        // The factory's answer is of use only as far as this one goes.
        while contract.factory_filter().is_some() && page.through < last && !is_full(&page) {
            query.range = page.through + 1..=last;
            let Ok(more) = source.logs(&query).await else { break };
            page.through = more.through;
            page.blocks.extend(more.blocks);
        }
        last = page.through;
        for block in page.blocks {
            let earlier = blocks.remove(&block.id.number);
            if earlier.as_ref().is_some_and(|earlier| earlier.id != block.id) {
                let fault = SourceFault::Inconsistent(format!(
                    "block {} changed between two requests",
                    block.id.number
                ));
                return Err(SourceError { endpoint: source.endpoint(), fault });
            }
            let rows = contract.extract(block.id, block.timestamp, &block.logs, known, &children);
            blocks.insert(
                block.id.number,
                rows.keeping(earlier.map(|earlier| earlier.raw_logs).unwrap_or_default()),
            );
        }
    }
    children.retain(|_, created| *created <= last);
    let blocks = blocks.into_values().take_while(|block| block.id.number <= last).collect();
    Ok(ContractBatch {
        contract: contract.name.clone(),
        fingerprint: fingerprint.clone(),
        range: first..=last,
        blocks,
        children,
    })
}

fn is_full(page: &LogPage) -> bool {
    page.blocks.iter().map(|block| block.logs.len().max(1)).sum::<usize>() >= FULL_BATCH
}
