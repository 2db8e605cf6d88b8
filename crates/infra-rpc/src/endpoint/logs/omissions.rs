//! What can be done to see that an answer of `eth_getLogs` lacks no log.
//!
//! A backend that lags or has pruned its receipts answers with fewer logs and no error. So a
//! block that the answer passes over is looked up in its header's bloom, and read whole if the
//! bloom says that it may have a matching log. Of old blocks, only a sample is.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use prism_domain::{
    BlockNumber, BlockRef, Log,
    internal::BlockRequest,
    ports::{LogBlock, SourceFault},
};

use super::{
    Blocks, Wanted,
    lengths::Unchecked,
    search::{Scope, Search},
};
use crate::{
    endpoint::{Endpoint, retry::TrackRecord},
    integrity::{Rules, inconsistent},
    lock,
    wire::WireHeader,
};

/// Of an old range, at most this many blocks at its end are looked up, and one is read.
const SAMPLE: u64 = 8;
/// Each range earns the look-up of one block, and this many can be saved up. Without that bound,
/// samples would be most of the calls where ranges are short and logs are few.
const SAMPLE_BUDGET: u64 = 64;
/// After an omission, every block is looked up, until this many have had their logs served rightly.
const FULL_CHECK_BLOCKS: usize = 64;
/// The most blocks in a range that is looked up whole.
const FULL_CHECK_SPAN: u64 = 512;
/// No node prunes the receipts of blocks this close to its head.
const NEVER_PRUNED: u64 = 64;

/// How closely an endpoint's answers about old blocks are checked.
#[derive(Default)]
pub(super) struct Sampling(Mutex<State>);

#[derive(Default)]
struct State {
    spent: u64,
    full_checks_left: usize,
}

impl Sampling {
    pub(super) fn checks_every_block(&self) -> bool {
        lock(&self.0).full_checks_left > 0
    }

    pub(super) fn most_blocks(&self) -> u64 {
        if self.checks_every_block() { FULL_CHECK_SPAN } else { u64::MAX }
    }

    fn sample(&self, wanted: u64) -> u64 {
        let mut state = lock(&self.0);
        state.spent = state.spent.saturating_sub(1);
        let blocks = wanted.min(SAMPLE).min(SAMPLE_BUDGET - state.spent);
        state.spent += blocks;
        blocks
    }
}

/// What `eth_getLogs` gave for blocks `first` to `through`.
pub(super) struct Answer {
    pub first: BlockNumber,
    pub through: BlockNumber,
    pub blocks: Blocks,
    /// Whether it was put together from several, so that a block with logs may still lack some.
    pub is_pieced: bool,
    pub unchecked: Vec<Unchecked>,
}

pub(super) type Headers = BTreeMap<BlockNumber, WireHeader>;

impl Endpoint {
    /// Dates the answer's blocks, names each from `first_to_confirm` on, and adds the logs left out.
    /// That may end it sooner.
    pub(super) async fn restore_omitted_logs(
        &self,
        answer: &mut Answer,
        wanted: &Wanted<'_>,
        first_to_confirm: BlockNumber,
        rules: Rules,
    ) -> Result<(), SourceFault> {
        let (sampling, mut headers) = (&self.link.logs.sampling, Headers::new());
        self.check_lengths(answer, wanted, rules).await?;
        if !sampling.checks_every_block() {
            let last_served = answer.blocks.last_key_value().map(|(number, _)| number + 1);
            // A lagging backend leaves out the end of a range.
            let tail = answer.through + 1 - last_served.unwrap_or(answer.first);
            let from = first_to_confirm.min(answer.through + 1 - sampling.sample(tail));
            let mut suspects = self.look_up(answer, &mut headers, from, wanted, rules).await?;
            let old = suspects.partition_point(|number| *number < first_to_confirm);
            suspects.drain(..old.saturating_sub(1));
            suspects.extend(self.place_logs(answer, &mut headers, wanted, rules).await?);
            let omissions = self.read_again(answer, suspects, wanted, rules).await?;
            // Only a sample of old blocks was read, so one omission there may stand for many.
            let Some(block) = omissions.first().filter(|block| **block < first_to_confirm) else {
                return Ok(());
            };
            tracing::warn!(
                endpoint = %self.label,
                "eth_getLogs left out the logs of block {block}, so every block is checked for now"
            );
            lock(&sampling.0).full_checks_left = FULL_CHECK_BLOCKS;
        }
        answer.through = answer.through.min(answer.first + FULL_CHECK_SPAN - 1);
        answer.blocks.split_off(&(answer.through + 1));
        let mut suspects = self.look_up(answer, &mut headers, 0, wanted, rules).await?;
        suspects.extend(self.place_logs(answer, &mut headers, wanted, rules).await?);
        let omissions = self.read_again(answer, suspects, wanted, rules).await?;
        let served = answer.blocks.values().filter(|block| !block.logs.is_empty()).count();
        let full_checks_left = &mut lock(&sampling.0).full_checks_left;
        *full_checks_left = if omissions.is_empty() {
            full_checks_left.saturating_sub(served)
        } else {
            FULL_CHECK_BLOCKS
        };
        Ok(())
    }

    /// Adds the blocks from `from` on that the answer passed over, and dates all. Returns those
    /// that may have more logs than the answer has.
    async fn look_up(
        &self,
        answer: &mut Answer,
        headers: &mut Headers,
        from: BlockNumber,
        wanted: &Wanted<'_>,
        rules: Rules,
    ) -> Result<Vec<BlockNumber>, SourceFault> {
        let is_open = |number: &BlockNumber| {
            answer.is_pieced || answer.blocks.get(number).is_none_or(|block| block.logs.is_empty())
        };
        let mut open: Vec<_> = (from.max(answer.first)..=answer.through).filter(is_open).collect();
        let undated = answer.blocks.values().filter(|block| block.timestamp.is_none());
        let numbers: Vec<_> = undated.map(|it| it.id.number).chain(open.clone()).collect();
        self.add_headers(answer, headers, &numbers).await?;
        open.retain(|number| {
            let block = answer.blocks.get(number).zip(headers.get(number));
            block.is_some_and(|(block, header)| may_lack_logs(header, &block.logs, wanted, rules))
        });
        Ok(open)
    }

    /// Fetches the headers of `numbers` that aren't at hand, and names and dates the answer's blocks
    /// by them.
    pub(super) async fn add_headers(
        &self,
        answer: &mut Answer,
        headers: &mut Headers,
        numbers: &[BlockNumber],
    ) -> Result<(), SourceFault> {
        let mut lacking: BTreeSet<_> =
            numbers.iter().filter(|it| !headers.contains_key(it)).collect();
        if let Some(&&lowest) = lacking.first() {
            let (head, recent) = (lock(&self.link.head), lock(&self.link.recent));
            let chain = recent.chain_from(head.as_ref()).take_while(|it| it.number.0 >= lowest);
            let known = chain.filter(|header| lacking.remove(&header.number.0));
            headers.extend(known.map(|header| (header.number.0, header.clone())));
        }
        let fetched = self.wire_headers(&lacking.into_iter().copied().collect::<Vec<_>>()).await?;
        headers.extend(fetched.into_iter().map(|header| (header.number.0, header)));
        for header in headers.range(..=answer.through).map(|(_, header)| header) {
            let id = BlockRef { number: header.number.0, hash: header.hash };
            let empty = LogBlock { id, timestamp: None, logs: Vec::new() };
            let block = answer.blocks.entry(id.number).or_insert(empty);
            if block.id != id {
                let why = format!("it has logs of block {} and the header of {id}", block.id);
                return inconsistent(why);
            }
            block.timestamp = header.timestamp;
        }
        Ok(())
    }

    /// Reads `suspects` by other means. Returns those that had more logs than the answer.
    async fn read_again(
        &self,
        answer: &mut Answer,
        mut suspects: Vec<BlockNumber>,
        wanted: &Wanted<'_>,
        rules: Rules,
    ) -> Result<Vec<BlockNumber>, SourceFault> {
        suspects.sort_unstable();
        suspects.dedup();
        let ids: Vec<_> = suspects.iter().map(|number| answer.blocks[number].id).collect();
        let mut reads = stream::iter(ids)
            .map(|id| async move { self.logs_of(id, wanted, rules).await.map(|logs| (id, logs)) })
            .buffered(self.parallel_reads());
        let mut omissions = Vec::new();
        while let Some((id, logs)) = reads.try_next().await? {
            let Some(known) = answer.blocks.get_mut(&id.number) else { continue };
            if known.logs.iter().filter(|log| wanted.matches(log)).count() < logs.len() {
                omissions.push(id.number);
            }
            known.logs = logs;
        }
        Ok(omissions)
    }

    /// From the block's receipts or, at an endpoint that serves none, by the block's hash, which a
    /// lagging backend refuses.
    async fn logs_of(
        &self,
        id: BlockRef,
        wanted: &Wanted<'_>,
        rules: Rules,
    ) -> Result<Vec<Log>, SourceFault> {
        if !self.serves_no_receipts() {
            match self.read_whole(id.number, wanted, rules).await {
                Ok(block) if block.id == id => return Ok(block.logs),
                Ok(_) => {
                    let why = format!("block {} changed while its logs were being read", id.number);
                    return inconsistent(why);
                }
                Err(fault) => {
                    if self.link.receipts.only_refused().is_some() {
                        // The head tells an endpoint without receipts from one that prunes them.
                        let _ = self.block(BlockRequest::plain(self.last_head()), rules).await;
                    }
                    if !self.serves_no_receipts() {
                        return Err(fault);
                    }
                }
            }
        }
        let addresses = self.link.logs.addresses_to_name(wanted);
        let mut search =
            Search::new(self, Scope::Block(id), addresses, wanted.filter, TrackRecord::Proven);
        search.finish().await.map_err(|refusal| refusal.failure)?;
        let mut answer = search.into_answer(rules)?;
        self.check_lengths(&mut answer, wanted, rules).await?;
        let block = answer.blocks.remove(&id.number);
        if block.as_ref().is_some_and(|block| block.id != id) {
            return inconsistent(format!("asked for the logs of block {id}, got another's"));
        }
        Ok(block.into_iter().flat_map(|it| it.logs).filter(|log| wanted.matches(log)).collect())
    }

    pub(super) fn serves_no_receipts(&self) -> bool {
        // `eth_getLogs` is no check on itself where it misplaces logs.
        let refused = self.link.receipts.only_refused();
        let refused = refused.filter(|_| !self.link.logs.positions.note(false));
        refused.is_some_and(|block| block + NEVER_PRUNED >= self.last_head())
    }
}

fn may_lack_logs(header: &WireHeader, logs: &[Log], wanted: &Wanted<'_>, rules: Rules) -> bool {
    let bloom = rules.bloom_of(header).filter(|it| !(it.is_zero() && rules.quirks.block_logs));
    bloom.is_none_or(|bloom| wanted.may_lack(bloom, logs))
}
