//! `eth_getLogs`, in pieces as large as the endpoint takes.

use prism_domain::{Address, B256, BlockNumber, BlockRef, LogFilter, ports::SourceFault};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Answer, group,
    lengths::{Length, Unchecked},
};
use crate::{
    endpoint::{
        Endpoint, Failure, Kind, Terms, Weight,
        limit::Limit,
        retry::{Repeats, TrackRecord},
    },
    integrity::Rules,
    wire::WireLog,
};

/// How much smaller a request gets with each failure in a row, so that few reach the smallest.
const DIVISORS: [u64; 5] = [2, 4, 16, 256, u64::MAX];

/// A request's blocks, addresses and topics, in that order.
type Size = [u64; 3];
type Lists<'a> = (&'a [Address], &'a [B256]);
const BLOCKS: usize = 0;
const SMALLEST: Size = [1; 3];

/// The blocks to search.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    /// From this one on, and at most this many.
    Range(BlockNumber, u64),
    Block(BlockRef),
}

/// A search that may take several requests.
pub(super) struct Search<'a> {
    endpoint: &'a Endpoint,
    limits: [&'a Limit; 3],
    record: TrackRecord,
    scope: Scope,
    /// The addresses and topics that are still to be asked for. No addresses are all addresses.
    pending: Vec<Lists<'a>>,
    /// How many requests were answered, and the size of the last.
    answered: (u64, Size),
    later_topics: &'a [Vec<B256>; 3],
    logs: Vec<WireLog>,
    unchecked: Vec<Unchecked>,
}

/// The failure of a search, and whether it is the method's, since no size is left to try.
pub(super) struct Refusal {
    pub failure: Failure,
    pub blames_method: bool,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        endpoint: &'a Endpoint,
        scope: Scope,
        addresses: &'a [Address],
        filter: &'a LogFilter,
        record: TrackRecord,
    ) -> Self {
        let known = &endpoint.link.logs;
        let blocks = if addresses.is_empty() { &known.blocks_of_all } else { &known.blocks };
        Self {
            endpoint,
            limits: [blocks, &known.addresses, &known.topics],
            record,
            scope,
            pending: vec![(addresses, &filter.topics)],
            later_topics: filter.later_topics(),
            answered: (0, SMALLEST),
            logs: Vec::new(),
            unchecked: Vec::new(),
        }
    }

    /// The first block, and how many it covers.
    pub(super) fn span(&self) -> (BlockNumber, u64) {
        match self.scope {
            Scope::Range(first, blocks) => (first, blocks),
            Scope::Block(block) => (block.number, 1),
        }
    }

    /// About how many more requests it takes.
    pub(super) fn requests_left(&self) -> u64 {
        let [_, addresses, topics] = self.answered.1;
        let pieces = |count: usize, size: u64| (count as u64).div_ceil(size).max(1);
        self.pending.iter().map(|(a, t)| pieces(a.len(), addresses) * pieces(t.len(), topics)).sum()
    }

    pub(super) async fn finish(&mut self) -> Result<(), Refusal> {
        while !self.pending.is_empty() {
            self.step().await?;
        }
        Ok(())
    }

    pub(super) fn into_answer(self, rules: Rules) -> Result<Answer, SourceFault> {
        let (first, blocks) = self.span();
        let (through, is_pieced) = (first + blocks - 1, self.answered.0 > 1);
        let blocks = group(self.logs, first, through, rules)?;
        Ok(Answer { first, through, blocks, is_pieced, unchecked: self.unchecked })
    }

    /// Gets one answer. The span ends where that does.
    pub(super) async fn step(&mut self) -> Result<(), Refusal> {
        let Some((addresses, topics)) = self.pending.pop() else { return Ok(()) };
        let (size, logs) = self.largest_answer(addresses, topics).await?;
        self.logs.extend(logs);
        let (first, blocks) = self.span();
        if size[BLOCKS] < blocks {
            self.scope = Scope::Range(first, size[BLOCKS]);
            let dropped = first + size[BLOCKS]..first + blocks;
            self.logs.retain(|log| log.block_number.is_none_or(|it| !dropped.contains(&it.0)));
        }
        let (asked, other_addresses) = addresses.split_at(addresses.len().min(size[1] as usize));
        let other_topics = topics.get(size[2] as usize..).unwrap_or_default();
        self.pending.extend((!other_addresses.is_empty()).then_some((other_addresses, topics)));
        self.pending.extend((!other_topics.is_empty()).then_some((asked, other_topics)));
        (self.answered, self.record) = ((self.answered.0 + 1, size), TrackRecord::Proven);
        Ok(())
    }

    /// One request. An answer that was cut off without an error is a refusal like any other.
    async fn ask(
        &self,
        size: Size,
        (addresses, topics): Lists<'_>,
        terms: Terms,
    ) -> Result<(Vec<WireLog>, Option<Unchecked>), Failure> {
        let (lengths, (first, _)) = (&self.endpoint.link.logs.lengths, self.span());
        let whole = self.params(self.scope, size, (addresses, topics));
        let logs: Vec<WireLog> = self.endpoint.request_one("eth_getLogs", &whole, terms).await?;
        let cut_off = || {
            lengths.note_cut(logs.len());
            let why = format!("eth_getLogs: it cuts answers off at {} logs", logs.len());
            Failure::new(Kind::Oversized, why)
        };
        match lengths.judge(logs.len()) {
            Length::Trusted => return Ok((logs, None)),
            Length::Cut => return Err(cut_off()),
            Length::Longest => {}
        }
        let numbers = logs.iter().filter_map(|log| log.block_number.map(|number| number.0));
        let numbers = numbers.filter(|number| (first..first + size[BLOCKS]).contains(number));
        let Some((low, high)) = numbers.clone().min().zip(numbers.clone().max()) else {
            return Ok((logs, None));
        };
        // Either end may be the one that is cut. Asked for again, each must have no more logs.
        let ends = [(first, low, low), (high, first + size[BLOCKS] - 1, high)];
        for (from, to, edge) in ends.into_iter().filter(|(from, to, _)| low < high || from < to) {
            // Logs in one block alone may be cut within it, so that block is checked apart.
            let (from, to) = match low < high {
                true => (from, to),
                false if from < edge => (from, to - 1),
                false => (from + 1, to),
            };
            let expected = numbers.clone().filter(|number| (from..=to).contains(number)).count();
            let size = [to + 1 - from, size[1], size[2]];
            let end = self.params(Scope::Range(from, size[BLOCKS]), size, (addresses, topics));
            let terms = Terms { record: TrackRecord::Proven, ..terms };
            let again: Vec<IgnoredAny> = self.endpoint.call("eth_getLogs", &end, terms).await?;
            if again.len() > expected {
                return Err(cut_off());
            }
        }
        let unchecked = (low == high).then_some(Unchecked { block: low, logs: logs.len() });
        Ok((logs, unchecked))
    }

    /// The limits learn only from a request that is answered in the end, since what fails at every
    /// size says nothing of sizes.
    async fn largest_answer(
        &mut self,
        addresses: &[Address],
        topics: &[B256],
    ) -> Result<(Size, Vec<WireLog>), Refusal> {
        let longest = self.later_topics.iter().map(Vec::len).fold(topics.len(), usize::max);
        let wanted = [self.span().1, addresses.len().max(1) as u64, longest.max(1) as u64];
        let (mut size, mut refused) = (self.first_size(wanted), [None; 3]);
        let (mut repeats, mut divisors) = (Repeats::default(), DIVISORS.into_iter());
        loop {
            let is_proven = self.unproven(size).next().is_none();
            let terms = Terms {
                weight: if size[BLOCKS] == 1 { Weight::Heavy } else { Weight::LogRange },
                record: if is_proven { self.record } else { TrackRecord::Untried },
                is_part_of_series: self.answered.0 > 0,
            };
            let failure = match self.ask(size, (addresses, topics), terms).await {
                Ok((logs, unchecked)) => {
                    self.unchecked.extend(unchecked);
                    self.endpoint.link.logs.long_waits.answered();
                    self.lower_limits(refused, size);
                    self.limits.iter().zip(size).for_each(|(limit, size)| limit.answered(size));
                    return Ok((size, logs));
                }
                Err(failure) => failure,
            };
            let most_repeats = match failure.kind {
                Kind::TooLarge | Kind::Oversized => 0,
                _ if terms.record != TrackRecord::Proven || failure.ends_the_attempt() => 0,
                Kind::Throttled => 2,
                _ => 1,
            };
            let is_repeated = match size {
                SMALLEST => repeats.allow_last(&failure, terms).await,
                _ => repeats.allow(most_repeats).await,
            };
            if is_repeated {
                continue;
            }
            let long_waits = &self.endpoint.link.logs.long_waits;
            let is_blamed = !failure.ends_the_attempt() || long_waits.blames_request(&failure);
            if size == SMALLEST || !is_blamed {
                return Err(Refusal { failure, blames_method: is_blamed });
            }
            let divisor = match self.record {
                TrackRecord::Failing => u64::MAX,
                _ if failure.ends_the_attempt() => DIVISORS[2],
                _ => divisors.next().unwrap_or(u64::MAX),
            };
            let smaller = self.smaller(size, divisor, &failure);
            for at in (0..size.len()).filter(|at| smaller[*at] < size[*at]) {
                refused[at] = Some(size[at]);
            }
            size = smaller;
            if failure.ends_the_attempt() {
                self.lower_limits(refused, size);
                return Err(Refusal { failure, blames_method: false });
            }
        }
    }

    /// Only one dimension grows at a time, so that a refusal points at it.
    fn first_size(&self, wanted: Size) -> Size {
        let mut is_growing = false;
        std::array::from_fn(|at| {
            let limit = self.limits[at];
            let size =
                if is_growing { wanted[at].min(limit.allowed()) } else { limit.size(wanted[at]) };
            is_growing |= size > limit.proven();
            size
        })
    }

    fn unproven(&self, size: Size) -> impl Iterator<Item = usize> {
        (0..size.len()).filter(move |at| size[*at] > self.limits[*at].proven())
    }

    /// What has never been answered at its size is suspected first. Among equals it is the blocks,
    /// whose logs vary in number.
    fn smaller(&self, mut size: Size, divisor: u64, failure: &Failure) -> Size {
        let (first, _) = self.span();
        let shorter = first..first + size[BLOCKS] - 1;
        if let Some(end) = suggested_end(&failure.detail).filter(|end| shorter.contains(end))
            && divisor <= DIVISORS[1]
        {
            size[BLOCKS] = end - first + 1;
            return size;
        }
        let mut suspects: Vec<_> = self.unproven(size).collect();
        if suspects.contains(&BLOCKS) && divisor == DIVISORS[0] {
            suspects.truncate(1);
        } else if suspects.is_empty() {
            suspects.extend(BLOCKS..if size[BLOCKS] > 1 { BLOCKS + 1 } else { size.len() });
        }
        for at in suspects {
            size[at] = self.limits[at].below(size[at], divisor);
        }
        size
    }

    fn lower_limits(&self, refused: [Option<u64>; 3], instead: Size) {
        let is_clear = refused.iter().flatten().count() == 1;
        for ((limit, refused), instead) in self.limits.iter().zip(refused).zip(instead) {
            match refused {
                Some(refused) if is_clear => limit.lower(refused, instead),
                Some(_) => limit.start_over(instead),
                None => {}
            }
        }
    }

    fn params(&self, scope: Scope, size: Size, (addresses, topics): Lists<'_>) -> Value {
        let mut filter = match scope {
            Scope::Block(block) => json!({ "blockHash": block.hash }),
            Scope::Range(first, _) => json!({
                "fromBlock": format!("{first:#x}"),
                "toBlock": format!("{:#x}", first + size[BLOCKS] - 1),
            }),
        };
        // A later list that is too long is left out, and the answer is sifted.
        let most = size[2] as usize;
        let later =
            self.later_topics.iter().map(|list| if list.len() > most { &[][..] } else { list });
        let lists = [&topics[..topics.len().min(most)]].into_iter().chain(later);
        let mut lists: Vec<_> = lists.map(|list| (!list.is_empty()).then_some(list)).collect();
        while lists.pop_if(|list| list.is_none()).is_some() {}
        filter["topics"] = json!(lists);
        if !addresses.is_empty() {
            filter["address"] = json!(&addresses[..addresses.len().min(size[1] as usize)]);
        }
        json!([filter])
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
