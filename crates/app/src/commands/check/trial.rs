//! A little of a network's work, done at one endpoint to see what it can do and what that costs.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use prism_domain::{
    BlockNumber, ChainId, FinalityTag, Header, Position,
    internal::{
        BatchPart, BlockRequest, Checkpoint, Children, ConfiguredStart, Contract, ContractBatch,
        Finality, IndexSettings, first_to_confirm,
    },
    ports::{ChainSource, SourceError, SourceFault},
};
use prism_engine::{Fetched, Need, Span, fetch_batch, group, patiently};
use prism_infra_rpc::Findings;

use super::estimate::Workload;
use crate::{config::Network, error::Error};

/// Enough headers to meet the usual limits on a batch, and to tell the block time.
const HEADERS: u64 = 64;
/// The most ranges of logs that are tried for a group of contracts, and how many of the last set the cost.
const RANGES: usize = 24;
const TYPICAL_RANGES: usize = 6;
/// After this many calls or this long, each group gets only one range.
const CALL_BUDGET: u64 = 600;
const TIME_BUDGET: Duration = Duration::from_secs(15);
/// Long enough for a node to get the receipts of its head.
const PATIENCE: Duration = Duration::from_secs(3);

/// How far a network has come in the database.
#[derive(Default)]
pub(super) struct Stored {
    pub position: Option<Position>,
    pub checkpoints: Vec<Checkpoint>,
    pub index: Option<IndexSettings>,
}

/// A contract, its first missing block and its children so far.
type Member = (Arc<Contract>, BlockNumber, Arc<Children>);

pub(super) struct Trial<'a> {
    pub network: &'a Network,
    pub stored: &'a Stored,
    pub source: &'a dyn ChainSource,
    pub findings: &'a dyn Fn() -> Findings,
}

impl Trial<'_> {
    /// Returns what was served, and the work that lies ahead.
    pub(super) async fn run(&self, chain_id: ChainId) -> Result<(String, Workload), Error> {
        let started = Instant::now();
        let head = attempt("its head", async || self.source.head().await).await?;
        let last = head.number.min(self.network.end_block.unwrap_or(u64::MAX));
        let start = match (self.stored.position, self.network.start_block) {
            (Some(position), _) if position.tip.is_some() => position.start_block,
            (_, ConfiguredStart::At(number)) => number,
            (_, ConfiguredStart::Latest) => head.number,
        };
        let tip = self.stored.position.and_then(|position| position.tip);
        let next = tip.map_or(start, |tip| tip.number + 1);
        // Many endpoints have pruned old blocks, so it starts where indexing would.
        let first = tip.map_or(start, |tip| tip.number).min(last);

        let mut work = Workload::default();
        work.blocks = (last + 1).saturating_sub(next);
        let mut served = Vec::new();
        if let Some(oldest) = self.oldest_to_fill().filter(|oldest| *oldest < first) {
            served.push(format!("block {oldest} whole"));
            self.block(oldest).await?;
        }
        if self.network.index.needs_bodies() {
            served.push(format!("block {first} whole"));
            self.block(first).await?;
        }
        match self.block(last).await {
            Ok(()) if last == first && self.network.index.needs_bodies() => {}
            Ok(()) => served.push(format!("block {last} whole")),
            // Events alone can do without receipts, but not with wrong ones.
            Err(Failed { error, .. })
                if !self.network.index.needs_bodies()
                    && !matches!(error.fault, SourceFault::Inconsistent(_)) => {}
            Err(failed) => return Err(failed.into()),
        }
        let headers = self.recent_headers(&head, first).await?;
        work.observe_times(&headers);
        if (self.findings)().receipts_one_by_one {
            let early = self.source.headers(first..=last.min(first + HEADERS / 4)).await;
            work.count_single_receipts(&[headers, early.unwrap_or_default()].concat());
        }
        work.beyond_the_end = head.number - last;
        let finalized = self.finalized(&head).await?;
        work.unfinalized = last.saturating_sub(finalized.unwrap_or(0));

        let mut position = Position::default();
        (position.start_block, position.head, position.finalized) =
            (start, Some(head.number), finalized);
        let mut members = Vec::new();
        let trails = |contract: &Contract| contract.safe_distance.on(chain_id) > 0;
        for contract in &self.network.contracts {
            let start = contract.start_block.unwrap_or(start);
            // One that has changed may lack rows in any block.
            let stored = Checkpoint::find(&self.stored.checkpoints, &contract.name);
            let stored = stored.filter(|it| {
                it.fingerprint == contract.digest() || contract.has_summary(&it.fingerprint)
            });
            let from = stored.map_or(start, |it| it.next_block);
            // One that is level with whole blocks gets its logs from their receipts.
            let needs_logs = !self.network.index.needs_bodies() || from < next || trails(contract);
            if needs_logs && contract.end_block.is_none_or(|end| from <= end) {
                members.push((contract.clone(), from.min(last), Arc::default()));
            }
        }
        let need = |(it, from, none): &Member| Need::new(it, none, *from..last + 1);
        for (blocks, group) in group(&members.iter().map(need).collect::<Vec<_>>()) {
            let mut group: Vec<_> = group.iter().map(|at| members[*at].clone()).collect();
            work.log_calls +=
                self.backfill(&mut group, blocks.start, last, &position, started).await?;
            let (_, calls) = self.logs(&group, last..=last, &position).await?;
            if !self.network.index.needs_bodies() || group.iter().any(|it| trails(&it.0)) {
                work.log_calls_at_the_head += calls;
            }
            served.push(logs_of(&group, blocks.start));
        }
        if served.len() > 4 {
            let more = served.split_off(3).len();
            served.push(format!("{more} more groups of contracts"));
        }
        Ok((format!("at block {}, and serves {}", head.number, list(served)), work))
    }

    /// Where the history of a table that is new in `index` begins.
    fn oldest_to_fill(&self) -> Option<BlockNumber> {
        let stored = self.stored.index.as_ref()?;
        let is_added = self.network.index.tables().any(|table| !stored.fills(table));
        // The genesis block has nothing to trace.
        Some(self.stored.position?.history_from.max(1)).filter(|_| is_added)
    }

    async fn block(&self, number: BlockNumber) -> Result<(), Failed> {
        let what = format!("block {number}");
        let with_transfers = self.network.index.needs_transfers();
        let request = BlockRequest { number, with_transfers, is_history: false };
        attempt(&what, async || self.source.requested_block(request).await).await.map(drop)
    }

    /// Those below `first` are not needed, so it is no fault if they are missing.
    async fn recent_headers(
        &self,
        head: &Header,
        first: BlockNumber,
    ) -> Result<Vec<Header>, Failed> {
        let lowest = head.number.saturating_sub(HEADERS - 1);
        if let Ok(headers) = self.source.headers(lowest..=head.number).await {
            return Ok(headers);
        }
        let range = lowest.max(first)..=head.number;
        attempt("recent headers", async || self.source.headers(range.clone()).await).await
    }

    async fn finalized(&self, head: &Header) -> Result<Option<BlockNumber>, Error> {
        let tag = match self.network.finality {
            Finality::Depth(depth) => return Ok(head.number.checked_sub(depth)),
            Finality::Tag(tag) => tag,
            _ => FinalityTag::Finalized,
        };
        let what = format!("the `{}` tag", tag.as_str());
        match attempt(&what, async || self.source.tagged(tag).await).await? {
            Some(block) => Ok(Some(block.number)),
            None if self.network.finality == Finality::Auto => {
                Ok(head.number.checked_sub(self.network.window_size))
            }
            None => Err(Error::Failed(format!(
                "{} does not serve {what}; set `finality` to a number of blocks",
                self.source.endpoint()
            ))),
        }
    }

    /// Fetches a group's first ranges, and returns about how many calls all will take.
    async fn backfill(
        &self,
        group: &mut [Member],
        mut next: BlockNumber,
        last: BlockNumber,
        position: &Position,
        started: Instant,
    ) -> Result<u64, Failed> {
        let (mut span, mut ranges) = (Span::default(), Vec::<(u64, u64)>::new());
        let is_affordable =
            || (self.findings)().calls < CALL_BUDGET && started.elapsed() < TIME_BUDGET;
        while next <= last && ranges.len() < RANGES && (ranges.is_empty() || is_affordable()) {
            let asked = span.range(next, last + 1);
            let (fetched, calls) = self.logs(group, asked.clone(), position).await?;
            span.adjust(&asked, &fetched);
            ranges.push((fetched.batch.range().end() + 1 - next, calls));
            next = fetched.batch.range().end() + 1;
            for part in fetched.batch.parts {
                let member = group.iter_mut().find(|it| it.0.name == part.contract.name);
                member.into_iter().for_each(|it| Arc::make_mut(&mut it.2).extend(&part.children));
            }
        }
        let total = |ranges: &[(u64, u64)]| {
            ranges.iter().fold((0, 0), |(blocks, calls), range| (blocks + range.0, calls + range.1))
        };
        let (blocks, calls) = total(&ranges[ranges.len().saturating_sub(TYPICAL_RANGES)..]);
        let rest = (last + 1 - next) as f64 * calls as f64 / blocks.max(1) as f64;
        let confirmed = first_to_confirm(position);
        let headers = if next <= confirmed { (last + 1).saturating_sub(confirmed) } else { 0 };
        Ok(total(&ranges).1 + rest as u64 + headers)
    }

    /// The batch, and the calls that it took.
    async fn logs(
        &self,
        group: &[Member],
        range: RangeInclusive<BlockNumber>,
        position: &Position,
    ) -> Result<(Fetched, u64), Failed> {
        let ((first, last), before) = (range.into_inner(), (self.findings)().calls);
        let parts = group.iter().filter(|(_, from, _)| *from <= last);
        let parts = parts.map(|(it, from, children)| {
            BatchPart::new(it.clone(), <_>::default(), first.max(*from)..=last, children.clone())
        });
        let batch = ContractBatch::new(position.epoch, parts.collect());
        let fetch = async || fetch_batch(self.source, batch.clone(), *position).await;
        Ok((attempt(&logs_of(group, first), fetch).await?, (self.findings)().calls - before))
    }
}

fn logs_of(group: &[Member], first: BlockNumber) -> String {
    let more =
        if group.len() > 1 { format!(" and {} more", group.len() - 1) } else { String::new() };
    format!("the logs of `{}`{more} from block {first}", group[0].0.name)
}

/// What could not be fetched, and why.
struct Failed {
    what: String,
    error: SourceError,
}

impl From<Failed> for Error {
    fn from(Failed { what, error }: Failed) -> Self {
        Self::Failed(format!("{} can't give {what}: {}", error.endpoint, error.fault))
    }
}

async fn attempt<T>(
    what: &str,
    fetch: impl AsyncFnMut() -> Result<T, SourceError>,
) -> Result<T, Failed> {
    patiently(PATIENCE, fetch).await.map_err(|error| Failed { what: what.to_owned(), error })
}

fn list(mut items: Vec<String>) -> String {
    match (items.pop(), items.join(", ")) {
        (None, _) => "its headers".to_owned(),
        (Some(last), rest) if rest.is_empty() => last,
        (Some(last), rest) => format!("{rest} and {last}"),
    }
}
