//! Logs over a range of blocks, by the cheapest method that the endpoint has.

mod group;
mod lengths;
mod omissions;
mod positions;
mod search;
mod wanted;

use futures_util::{StreamExt, stream};
use group::{Blocks, group};
use lengths::Lengths;
use omissions::{Answer, Sampling};
use positions::Positions;
use prism_domain::{
    Address, BlockNumber,
    internal::BlockRequest,
    ports::{LogBlock, LogPage, LogQuery, SourceFault},
};
use search::{Refusal, Scope, Search};
use wanted::Wanted;

use super::{Endpoint, fallback::Fallback, limit::Limit, retry::LongWaits};
use crate::{Findings, integrity::Rules, lock};

/// The addresses, or the topics, that geth takes in a filter.
const LARGEST_LIST: u64 = 1_000;
/// Where the addresses would take more requests than this, it is cheaper to sift all emitters.
const MOST_PIECES: u64 = 16;
/// A node this far behind the stored tip may be stuck on a dead branch of up to this many blocks.
/// Final headers may have been left out there, so no stored hash would show that.
const LONGEST_LAG: u64 = 16;
const DEAD_BRANCH: u64 = 256;
const PARALLEL_READS: usize = 8;
/// A page of whole blocks ends once it has this many logs.
const FULL_PAGE: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Method {
    /// `eth_getLogs` with the addresses.
    ByAddress,
    /// `eth_getLogs` with the topics alone.
    ByTopic,
    /// The receipts of each block.
    WholeBlocks,
}

/// The methods for a filter with a few addresses, with many, and with none.
const ORDERS: [&[Method]; 3] = [
    &[Method::ByAddress, Method::WholeBlocks],
    &[Method::ByTopic, Method::ByAddress, Method::WholeBlocks],
    &[Method::ByTopic, Method::WholeBlocks],
];
const FEW: usize = 0;
const MANY: usize = 1;
const NONE: usize = 2;

/// What is known of an endpoint's methods for logs.
pub(super) struct Methods {
    /// One for each of [`ORDERS`].
    fallbacks: [Fallback; 3],
    /// The blocks in a range: with addresses, and without, which matches more logs.
    blocks: Limit,
    blocks_of_all: Limit,
    addresses: Limit,
    topics: Limit,
    sampling: Sampling,
    lengths: Lengths,
    positions: Positions,
    long_waits: LongWaits,
}

impl Default for Methods {
    fn default() -> Self {
        let [blocks, blocks_of_all, addresses, topics] =
            [u64::MAX, u64::MAX, LARGEST_LIST, LARGEST_LIST].map(|most| Limit::new(most, most));
        let (fallbacks, sampling, lengths, positions, long_waits) = <_>::default();
        Self {
            fallbacks,
            blocks,
            blocks_of_all,
            addresses,
            topics,
            sampling,
            lengths,
            positions,
            long_waits,
        }
    }
}

impl Methods {
    /// Which of [`ORDERS`] to go by.
    fn order_for(&self, wanted: &Wanted<'_>) -> usize {
        let few = self.addresses.confirmed().map_or(LARGEST_LIST, |most| most * MOST_PIECES);
        match wanted.addresses.len() as u64 {
            0 => NONE,
            count if count > few.min(LARGEST_LIST) => MANY,
            _ => FEW,
        }
    }

    /// The method that worked last.
    fn in_use(&self, order: usize) -> Method {
        ORDERS[order][self.fallbacks[order].rank()]
    }

    fn takes_many_pieces(&self, wanted: &Wanted<'_>) -> bool {
        self.addresses.met().is_some_and(|most| wanted.addresses.len() as u64 > most * MOST_PIECES)
    }

    /// The addresses to put in a filter, by the method that worked last.
    fn addresses_to_name<'a>(&self, wanted: &Wanted<'a>) -> &'a [Address] {
        if self.in_use(self.order_for(wanted)) == Method::ByTopic { &[] } else { wanted.addresses }
    }

    pub(super) fn findings(&self) -> Findings {
        let mut in_use = [FEW, MANY, NONE].map(|order| self.in_use(order)).into_iter();
        Findings {
            blocks_in_a_range: self.blocks.met().into_iter().chain(self.blocks_of_all.met()).min(),
            addresses_in_a_filter: self.addresses.met(),
            topics_in_a_filter: self.topics.met(),
            logs_in_an_answer: self.lengths.cut_off_at().map(|logs| logs as u64),
            leaves_out_logs: self.sampling.checks_every_block(),
            demands_addresses: self.in_use(MANY) == Method::ByAddress,
            logs_from_receipts: in_use.any(|method| method == Method::WholeBlocks),
            ..Findings::default()
        }
    }
}

impl Endpoint {
    pub(crate) async fn logs(
        &self,
        query: &LogQuery,
        rules: Rules,
    ) -> Result<LogPage, SourceFault> {
        let (first, mut last) = query.range.clone().into_inner();
        if self.last_head() < last.max(query.tip.saturating_sub(LONGEST_LAG)).max(1) {
            let head = self.head().await?.number;
            let is_left_behind = head + LONGEST_LAG < query.tip;
            let end = (head + 1).saturating_sub(if is_left_behind { DEAD_BRANCH } else { 0 });
            last =
                last.min(end.checked_sub(1).ok_or(SourceFault::Missing(format!("block {first}")))?);
        }
        let Some(blocks) = last.checked_sub(first).map(|more| more + 1) else {
            return Err(SourceFault::Missing(format!("block {first}")));
        };
        let wanted = Wanted::new(&query.filter);
        self.logs_by(self.link.logs.order_for(&wanted), query, &wanted, blocks, rules).await
    }

    /// A page of at most `blocks` blocks, by the first method of one of [`ORDERS`] that works.
    async fn logs_by(
        &self,
        at: usize,
        query: &LogQuery,
        wanted: &Wanted<'_>,
        blocks: u64,
        rules: Rules,
    ) -> Result<LogPage, SourceFault> {
        let (first, known, order) = (*query.range.start(), &self.link.logs, ORDERS[at]);
        let (attempt, mut first_fault) = (known.fallbacks[at].attempt().await, None);
        for (rank, method) in order.iter().enumerate().skip(attempt.first) {
            let addresses = match method {
                Method::ByAddress => wanted.addresses,
                Method::ByTopic => &[],
                Method::WholeBlocks => break,
            };
            let scope = Scope::Range(first, blocks.min(known.sampling.most_blocks()));
            let mut search =
                Search::new(self, scope, addresses, &query.filter, attempt.record_of(rank));
            let first_answer = search.step().await;
            let is_dear = first_answer.is_ok() && self.is_dearer_than_receipts(&search);
            let is_long = is_dear || (first_answer.is_ok() && known.takes_many_pieces(wanted));
            if is_long && at == FEW && known.in_use(MANY) == Method::ByTopic {
                attempt.answered(rank);
                return Box::pin(self.logs_by(MANY, query, wanted, blocks, rules)).await;
            }
            if is_dear
                && let Ok(page) = self.whole_blocks(first, search.span().1, wanted, rules).await
            {
                attempt.answered(rank);
                return Ok(page);
            }
            let outcome = match first_answer {
                Ok(()) => search.finish().await,
                Err(refusal) => Err(refusal),
            };
            match outcome {
                Ok(()) => {
                    attempt.answered(rank);
                    let mut answer = search.into_answer(rules)?;
                    self.restore_omitted_logs(&mut answer, wanted, query.witness_from, rules)
                        .await?;
                    let mut blocks: Vec<_> = answer.blocks.into_values().collect();
                    blocks.iter_mut().for_each(|it| it.logs.retain(|log| wanted.matches(log)));
                    return Ok(LogPage { through: answer.through, blocks });
                }
                Err(Refusal { failure, blames_method }) if failure.ends_the_attempt() => {
                    if blames_method {
                        attempt.stalled(rank, order.len());
                    }
                    return Err(failure.into());
                }
                Err(Refusal { failure, .. }) => {
                    first_fault.get_or_insert(failure.of(format!("the logs of block {first}")));
                }
            }
        }
        // One block with too many logs says little of the next, so pages start short.
        let page = self.whole_blocks(first, blocks.min(1 << attempt.setbacks()), wanted, rules);
        match page.await {
            Ok(page) => {
                attempt.answered(order.len() - 1);
                Ok(page)
            }
            Err(fault) => {
                attempt.failed();
                let is_failed_check = matches!(fault, SourceFault::Inconsistent(_));
                Err(first_fault.filter(|_| !is_failed_check).unwrap_or(fault))
            }
        }
    }

    fn is_dearer_than_receipts(&self, search: &Search<'_>) -> bool {
        let receipts = &self.link.receipts;
        let transactions = lock(&self.link.head).as_ref().map_or(0, |it| it.transactions().len());
        let calls_for_a_block = 2 + if receipts.are_one_by_one() { transactions as u64 } else { 0 };
        search.requests_left() > search.span().1.saturating_mul(calls_for_a_block)
            && receipts.only_refused().is_none()
    }

    /// A page of at most `count` blocks. It ends before a block that fails, unless that is the first.
    async fn whole_blocks(
        &self,
        first: BlockNumber,
        count: u64,
        wanted: &Wanted<'_>,
        rules: Rules,
    ) -> Result<LogPage, SourceFault> {
        let mut reads = stream::iter(first..first + count)
            .map(|number| self.read_whole(number, wanted, rules))
            .buffered(self.parallel_reads());
        let (mut page, mut logs) = (LogPage { through: first, blocks: Vec::new() }, 0);
        while let Some(block) = reads.next().await.filter(|_| logs < FULL_PAGE) {
            let block = match block {
                Ok(block) => block,
                Err(fault) if page.blocks.is_empty() => return Err(fault),
                Err(_) => break,
            };
            (page.through, logs) = (block.id.number, logs + block.logs.len());
            page.blocks.push(block);
        }
        Ok(page)
    }

    async fn read_whole(
        &self,
        number: BlockNumber,
        wanted: &Wanted<'_>,
        rules: Rules,
    ) -> Result<LogBlock, SourceFault> {
        let mut block = self.block(BlockRequest::plain(number), rules).await?;
        block.logs.retain(|log| wanted.matches(log));
        Ok(LogBlock { id: block.header.id(), timestamp: block.header.timestamp, logs: block.logs })
    }

    /// One block is enough to find that an endpoint has no receipts.
    fn parallel_reads(&self) -> usize {
        if self.link.receipts.were_served() { PARALLEL_READS } else { 1 }
    }

    fn last_head(&self) -> BlockNumber {
        lock(&self.link.head).as_ref().map_or(0, |head| head.number.0)
    }
}
