//! The history of contracts.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::discriminant,
    ops::RangeInclusive,
    sync::Arc,
};

use futures_util::{StreamExt, stream::FuturesOrdered};
use prism_domain::{
    BlockNumber, ChainError, Epoch, Name, Position,
    internal::{
        BatchPart, Checkpoint, Condition, Contract, ContractBatch, Coverage, Emitters, Gap, GapId,
        GapPart, Lack, MAX_FILTER_ADDRESSES, NetworkStore,
    },
    ports::{ChainSource, SourceError, StoreError},
};
use tokio_util::task::AbortOnDropHandle;

use super::Setback;
use crate::{
    Fetched, NetworkMetrics, RightOfWay, Span,
    contracts::{Ancestors, ChildCache},
    fetch_batch,
};

/// How many ranges are fetched at once.
const MOST_RANGES: usize = 3;
/// A range is committed from its top, so all of it is held. Beyond these, a shorter one is asked for.
const MOST_PAGES: usize = 32;
const MOST_WEIGHT: usize = 30_000;
/// A gap that has failed this often goes on alone, so that it holds up no other.
const SHARED_SETBACKS: u32 = 4;

type Lacking<'a> = (&'a Gap, &'a Arc<Contract>, &'a Checkpoint);

#[derive(Default)]
struct GapState {
    /// With its emitters, once they are read.
    part: Option<GapPart>,
    span: Span,
    /// Whether a filter that it shared has matched many logs that nobody wanted.
    needs_own_topics: bool,
    setback: Setback,
}

pub struct EventHistory {
    source: Arc<dyn ChainSource>,
    store: NetworkStore,
    metrics: Arc<NetworkMetrics>,
    right_of_way: RightOfWay,
    /// A restore, which takes a new epoch, can give a gap's id to another.
    epoch: Epoch,
    gaps: BTreeMap<GapId, GapState>,
    children: HashMap<Name, ChildCache>,
    ancestors: Ancestors,
}

impl EventHistory {
    pub fn new(
        source: Arc<dyn ChainSource>,
        store: NetworkStore,
        metrics: Arc<NetworkMetrics>,
        right_of_way: RightOfWay,
    ) -> Self {
        let (epoch, gaps, children, ancestors) = <_>::default();
        Self { source, store, metrics, right_of_way, epoch, gaps, children, ancestors }
    }

    pub fn trouble(&self) -> Option<Condition> {
        self.gaps.values().find_map(|state| state.setback.trouble.clone())
    }

    /// Fills a few ranges of the gaps that are next. Returns whether it tried. Dropping it at any
    /// point loses nothing.
    pub async fn step(&mut self, coverage: &Coverage) -> bool {
        let position = coverage.network.position;
        let followed = Checkpoint::followed(&coverage.checkpoints);
        let followed: HashMap<_, _> = followed.map(|it| (it.0.name.as_str(), it)).collect();
        let lacking = coverage.gaps.iter().filter(|gap| gap.lack.is_of_contract());
        let mut lacking: Vec<Lacking> = lacking
            .filter_map(|gap| followed.get(&*gap.name).map(|(it, stored)| (gap, *it, *stored)))
            .collect();
        let mut states = std::mem::take(&mut self.gaps);
        self.gaps.extend(
            lacking.iter().map(|it| (it.0.id, states.remove(&it.0.id).unwrap_or_default())),
        );
        self.children.retain(|name, _| coverage.gaps_of_contract(name.as_str()).next().is_some());
        if std::mem::replace(&mut self.epoch, position.epoch) != position.epoch {
            self.gaps.values_mut().for_each(|state| state.part = None);
        }

        lacking.retain(|(gap, ..)| {
            self.gaps[&gap.id].setback.is_over()
                && position.tip.is_some_and(|tip| gap.unfilled_end <= tip.number + 1)
        });
        // Nothing of a factory is whole until its children are known. Other gaps meet on the way down.
        lacking.sort_by_key(|(gap, ..)| {
            (!matches!(gap.lack, Lack::Children { .. }), std::cmp::Reverse(gap.unfilled_end))
        });
        let Some(&(first, ..)) = lacking.first() else { return false };
        let mut members = vec![first];
        let outcome = self.fill(&lacking, &mut members, position).await;
        for gap in members {
            let setback = &mut self.gaps.entry(gap.id).or_default().setback;
            match &outcome {
                Ok(()) => *setback = Setback::default(),
                Err(error) => setback.note(&gap.name, gap.unfilled_end - 1, error),
            }
        }
        true
    }

    fn may_share(&self, (a, one, _): &Lacking, (b, other, _): &Lacking) -> bool {
        let states = [&self.gaps[&a.id], &self.gaps[&b.id]];
        discriminant(&a.lack) == discriminant(&b.lack)
            && discriminant(&one.emitters) == discriminant(&other.emitters)
            && states.iter().all(|state| state.setback.count < SHARED_SETBACKS)
            && (!states.iter().any(|it| it.needs_own_topics) || one.topics().eq(other.topics()))
    }

    /// Its part for all that it lacks, and how many addresses that names.
    async fn part(
        &mut self,
        &(gap, contract, checkpoint): &Lacking<'_>,
    ) -> Result<(BatchPart, usize), StoreError> {
        let cache = self.children.entry(contract.name.clone()).or_default();
        cache.update(&self.store, contract, self.epoch, checkpoint).await?;
        let state = self.gaps.entry(gap.id).or_default();
        if state.part.is_none() {
            let emitters = match gap.lack {
                Lack::Events { has_emitters: true, .. } => {
                    Some(self.store.history.emitters(gap.id).await?)
                }
                _ => None,
            };
            state.part = Some(GapPart::new(gap.id, gap.lack.clone(), emitters.map(Arc::new)));
        }
        let addresses =
            match (state.part.as_ref().and_then(|it| it.emitters.as_ref()), &contract.emitters) {
                (Some(some), _) => some.len(),
                (_, Emitters::Listed(all)) => all.len(),
                _ => cache.children.len(),
            };
        let (range, known) = (gap.blocks.start..=gap.unfilled_end - 1, cache.children.clone());
        let mut part = BatchPart::new(contract.clone(), checkpoint.generation, range, known);
        part.gap = state.part.clone();
        Ok((part, addresses))
    }

    /// Fills the first of `lacking`, and adds to `members` those that share its requests.
    async fn fill<'a>(
        &mut self,
        lacking: &[Lacking<'a>],
        members: &mut Vec<&'a Gap>,
        position: Position,
    ) -> Result<(), ChainError> {
        let (leader, mut floor) = (&lacking[0], 0);
        let (part, mut addresses) = self.part(leader).await?;
        let (mut parts, mut contracts) = (vec![part], HashSet::from([&leader.0.name]));
        let mut end = leader.0.unfilled_end;
        // Two gaps of one contract in one filter would match all that it has.
        for other in &lacking[1..] {
            if contracts.contains(&other.0.name) || !self.may_share(leader, other) {
                continue;
            }
            if other.0.unfilled_end < end {
                floor = other.0.unfilled_end;
                break;
            }
            let (part, more) = self.part(other).await?;
            if addresses + more <= MAX_FILTER_ADDRESSES {
                addresses += more;
                parts.push(part);
                members.push(other.0);
                contracts.insert(&other.0.name);
            }
        }

        let (whole, mut span) =
            (ContractBatch::new(position.epoch, parts), self.gaps[&leader.0.id].span);
        let (floor, mut fetches) = (floor.max(*whole.range().start()), FuturesOrdered::new());
        while end > floor && fetches.len() < if span.is_settled() { MOST_RANGES } else { 1 } {
            let (range, mut batch, source) =
                (span.range_below(floor, end), whole.clone(), self.source.clone());
            batch.start_at(*range.start());
            batch.end_at(*range.end());
            end = *range.start();
            self.right_of_way.give_way().await;
            fetches.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
                (fetch_pages(&*source, batch, position).await, range)
            })));
        }
        while let Some(fetched) = fetches.next().await {
            let (pages, asked) =
                fetched.map_err(|panic| StoreError::Unavailable(panic.to_string()))?;
            let pages = pages?;
            let is_whole = adjust(&mut span, &asked, &pages);
            let is_wasteful = members.len() > 1 && pages.iter().any(Fetched::is_wasteful);
            for gap in &*members {
                let state = self.gaps.entry(gap.id).or_default();
                (state.span, state.needs_own_topics) =
                    (span, state.needs_own_topics || is_wasteful);
            }
            if !is_whole {
                break;
            }
            for Fetched { batch, .. } in pages.iter().rev() {
                self.ancestors.tie(batch, &position, &*self.source, &self.store).await?;
                self.right_of_way.give_way().await;
                self.store.history.fill_events(batch).await?;
                self.metrics.events(batch);
            }
        }
        Ok(())
    }
}

/// Returns whether `pages` cover all that was `asked`.
fn adjust(span: &mut Span, asked: &RangeInclusive<BlockNumber>, pages: &[Fetched]) -> bool {
    pages.iter().take(1).for_each(|first| span.adjust(asked, first));
    let is_whole = pages.last().is_some_and(|last| last.batch.range().end() == asked.end());
    if !is_whole {
        span.shorten(asked);
    }
    is_whole
}

/// Oldest first. They end early if they grow too large.
async fn fetch_pages(
    source: &dyn ChainSource,
    mut rest: ContractBatch,
    position: Position,
) -> Result<Vec<Fetched>, SourceError> {
    let (mut pages, mut weight) = (Vec::new(), 0);
    while !rest.parts.is_empty() && pages.len() < MOST_PAGES && weight < MOST_WEIGHT {
        let page = fetch_batch(source, rest.clone(), position).await?;
        rest.start_at(page.batch.range().end() + 1);
        weight += page.weight();
        pages.push(page);
    }
    Ok(pages)
}
