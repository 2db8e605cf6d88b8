//! Making a log's `tx_index` the position of its transaction in the block.
//!
//! Some chains' `eth_getLogs` also counts transactions that the block doesn't list. That is looked
//! for in every header at hand and in a sample of others. Once it is seen, every block is looked up.

use std::{cmp::Reverse, sync::Mutex};

use alloy_primitives::map::B256Map;
use prism_domain::{
    BlockNumber,
    ports::{LogBlock, SourceFault},
};

use super::{Answer, Wanted, omissions::Headers};
use crate::{endpoint::Endpoint, integrity::Rules, lock, wire::WireHeader};

/// The first blocks with logs are all looked up, and then one in this many answers.
const FIRST_SAMPLE: usize = 32;
const ANSWERS_FOR_A_SAMPLE: usize = 8;

#[derive(Default)]
pub(super) struct Positions(Mutex<State>);

#[derive(Default)]
struct State {
    seen_wrong: bool,
    answers: usize,
    sampled: usize,
}

impl Positions {
    /// How many blocks of the next answer to look up.
    fn sample(&self, blocks: usize, rules: Rules) -> usize {
        let mut state = lock(&self.0);
        if state.seen_wrong || rules.quirks.index_gaps {
            return blocks;
        }
        state.answers += usize::from(blocks > 0);
        let due = FIRST_SAMPLE + state.answers / ANSWERS_FOR_A_SAMPLE;
        let sample = blocks.min(due - state.sampled);
        state.sampled += sample;
        sample
    }

    /// Returns whether positions have ever been wrong.
    pub(super) fn note(&self, are_wrong: bool) -> bool {
        let mut state = lock(&self.0);
        state.seen_wrong |= are_wrong;
        state.seen_wrong
    }
}

impl Endpoint {
    /// Corrects the answer's positions. Returns the blocks that only their receipts can put right.
    pub(super) async fn place_logs(
        &self,
        answer: &mut Answer,
        headers: &mut Headers,
        wanted: &Wanted<'_>,
        rules: Rules,
    ) -> Result<Vec<BlockNumber>, SourceFault> {
        let positions = &self.link.logs.positions;
        let last_index = |block: &LogBlock| {
            block.logs.iter().filter(|log| wanted.matches(log)).map(|log| log.tx_index).max()
        };
        // A miscount grows along the block, so a late log shows it best.
        let blocks = answer.blocks.values();
        let mut numbers: Vec<_> =
            blocks.filter_map(|it| Some((Reverse(last_index(it)?), it.id.number))).collect();
        numbers.sort_unstable();
        let numbers: Vec<_> = numbers.into_iter().map(|(_, number)| number).collect();

        let sample = positions.sample(numbers.len(), rules);
        self.add_headers(answer, headers, &numbers[..sample]).await?;
        let is_wrong = |number: &BlockNumber| {
            headers.get(number).is_some_and(|header| is_misplaced(&answer.blocks[number], header))
        };
        let wrong = numbers.iter().copied().find(is_wrong);
        if let Some(block) = wrong.filter(|_| !positions.note(rules.quirks.index_gaps)) {
            tracing::warn!(
                endpoint = %self.label,
                "eth_getLogs miscounts the transactions of block {block}, so every block is looked up \
                 from now on; `prism verify` checks the rows stored before"
            );
        }
        if !positions.note(rules.quirks.index_gaps || wrong.is_some()) {
            return Ok(Vec::new());
        }
        self.add_headers(answer, headers, &numbers).await?;
        let is_unplaced = |number: &BlockNumber| {
            let block = answer.blocks.get_mut(number).zip(headers.get(number));
            block.is_some_and(|(block, header)| place(block, header).is_none())
        };
        Ok(numbers.iter().copied().filter(is_unplaced).collect())
    }
}

/// The logs of a system receipt come after the listed transactions, and are not judged.
fn is_misplaced(block: &LogBlock, header: &WireHeader) -> bool {
    let listed = header.transactions();
    block.logs.iter().any(|log| match listed.get(log.tx_index as usize) {
        Some(there) => there.0.is_some_and(|hash| hash != log.tx_hash),
        None => listed.iter().any(|it| it.0 == Some(log.tx_hash)),
    })
}

/// `None` if a log's transaction is not listed.
fn place(block: &mut LogBlock, header: &WireHeader) -> Option<()> {
    let listed = header.transactions().iter().zip(0..);
    let positions: B256Map<u32> = listed.filter_map(|(hash, at)| Some((hash.0?, at))).collect();
    for log in &mut block.logs {
        log.tx_index = *positions.get(&log.tx_hash)?;
    }
    block.logs.sort_by_key(|log| (log.tx_index, log.log_index));
    Some(())
}
