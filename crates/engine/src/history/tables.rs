//! The history of built-in tables.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use prism_domain::{
    BlockNumber, BlockRows, ChainError, FinalityTag, Position,
    internal::{
        ACCOUNTS, BlockNeeds, BlockRequest, Condition, Coverage, Finality, Gap, IndexSettings,
        Lack, NetworkStore, Segment,
    },
    ports::{ChainSource, SourceError, SourceFault, StoreError},
};
use tokio_util::task::AbortOnDropHandle;

use super::Setback;
use crate::{NetworkMetrics, NetworkSettings, RightOfWay};

/// Pages are sized for this weight. New blocks wait while a page's accounts are counted.
const PAGE_BYTES: usize = 1 << 20;
const FIRST_PAGE: u64 = 4;
const LONGEST_PAGE: u64 = 2_000;
/// Few, so that an endpoint with a rate limit has calls to spare for new blocks.
const FETCHES: usize = 8;

pub struct TableHistory {
    finality: Finality,
    source: Arc<dyn ChainSource>,
    store: NetworkStore,
    metrics: Arc<NetworkMetrics>,
    right_of_way: RightOfWay,
    page: u64,
    setback: Setback,
}

impl TableHistory {
    pub fn new(
        network: &NetworkSettings,
        source: Arc<dyn ChainSource>,
        store: NetworkStore,
        metrics: Arc<NetworkMetrics>,
        right_of_way: RightOfWay,
    ) -> Self {
        let (finality, setback) = (network.finality, Setback::default());
        Self { finality, source, store, metrics, right_of_way, page: FIRST_PAGE, setback }
    }

    pub fn trouble(&self) -> Option<Condition> {
        self.setback.trouble.clone()
    }

    /// Fills one page, at the top of the highest gaps. Returns whether it tried. Dropping it at any
    /// point loses nothing.
    pub async fn step(&mut self, coverage: &Coverage) -> bool {
        let all = || coverage.gaps.iter().filter(|gap| !gap.lack.is_of_contract());
        let Some(end) = all().map(|gap| gap.unfilled_end).max() else {
            self.setback = Setback::default();
            return false;
        };
        if !self.setback.is_over() || coverage.network.position.tip.is_none() {
            return false;
        }
        // The same gaps lack every block of a page.
        let gaps: Vec<_> = all().filter(|gap| gap.unfilled_end == end).collect();
        let floors = all()
            .map(|gap| if gap.unfilled_end == end { gap.blocks.start } else { gap.unfilled_end });
        let first = floors.fold(end.saturating_sub(self.page), u64::max);
        match self.fill(coverage, &gaps, first, end - 1).await {
            Ok(()) => self.setback = Setback::default(),
            Err(error) => {
                self.setback.note(&gaps[0].name, end - 1, &error);
                self.page = 1;
            }
        }
        true
    }

    async fn fill(
        &mut self,
        coverage: &Coverage,
        gaps: &[&Gap],
        first: BlockNumber,
        last: BlockNumber,
    ) -> Result<(), ChainError> {
        let (index, position) = (&coverage.network.spec.index, &coverage.network.position);
        let is_derived =
            |gap: &&Gap| gap.name == ACCOUNTS || matches!(gap.lack, Lack::Threshold { .. });
        let filled = || index.tables().filter(|it| gaps.iter().any(|gap| gap.name == it.name));
        let with_transfers = filled().any(|table| table.needs_transfers());
        let blocks = match gaps.iter().all(is_derived) {
            true => self.store.history.stored_blocks(first..=last).await?,
            false => self.fetch(index, with_transfers, first, last).await?,
        };
        let (count, weight) = (blocks.len(), blocks.iter().map(BlockRows::weight).sum::<usize>());
        let segment = Segment::link(blocks).ok_or(StoreError::Conflict)?;
        self.check_finality(&segment, position).await?;
        self.right_of_way.give_way().await;
        self.store.history.fill_tables(&segment, gaps, position).await?;
        self.metrics.blocks(&segment, index, filled());
        let fitting = (count * PAGE_BYTES / weight) as u64;
        self.page = fitting.min(2 * self.page).clamp(1, LONGEST_PAGE);
        Ok(())
    }

    /// Oldest first: those from `last` down that are served, each the parent of the one above.
    async fn fetch(
        &self,
        index: &IndexSettings,
        with_transfers: bool,
        first: BlockNumber,
        last: BlockNumber,
    ) -> Result<Vec<BlockRows>, SourceError> {
        let fetch = |number| {
            let (source, index) = (self.source.clone(), index.clone());
            let request = BlockRequest { number, with_transfers, is_history: true };
            let right_of_way = self.right_of_way.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                right_of_way.give_way().await;
                Ok(index.select(source.requested_block(request).await?, BlockNeeds::default()))
            }))
        };
        let mut fetches = stream::iter((first..=last).rev()).map(fetch).buffered(FETCHES);
        let (mut blocks, mut weight) = (Vec::<BlockRows>::new(), 0);
        while let Some(outcome) = fetches.next().await.filter(|_| weight < 4 * PAGE_BYTES) {
            let outcome = outcome.unwrap_or_else(|panic| {
                let fault = SourceFault::Unavailable(panic.to_string());
                Err(SourceError { endpoint: self.source.endpoint(), fault })
            });
            let block: BlockRows = match (outcome, blocks.last()) {
                (Ok(block), above)
                    if above.is_none_or(|it| it.header.extends(block.header.id())) =>
                {
                    block
                }
                (Err(error), None) => return Err(error),
                _ => break,
            };
            weight += block.weight();
            blocks.push(block);
        }
        blocks.reverse();
        Ok(blocks)
    }

    /// While no stored block is final, the marker is only the node's word, and the first stored
    /// block may be an orphan. So its ancestors are final only if the node's final block is among them.
    async fn check_finality(
        &self,
        segment: &Segment,
        position: &Position,
    ) -> Result<(), ChainError> {
        let tag = match self.finality {
            Finality::Tag(tag) => tag,
            Finality::Auto if position.tag_served => FinalityTag::Finalized,
            _ => return Ok(()),
        };
        let below_start = segment.first().number..position.start_block;
        if !position.finalized.is_some_and(|block| below_start.contains(&block)) {
            return Ok(());
        }
        let tagged =
            self.source.tagged(tag).await?.filter(|it| Some(it.number) >= position.finalized);
        match segment.blocks().iter().any(|block| Some(block.header.id()) == tagged) {
            true => Ok(()),
            // The follower is about to move the marker.
            false => Err(StoreError::Conflict.into()),
        }
    }
}
