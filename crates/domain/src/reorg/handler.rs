use std::sync::Arc;

use super::{ChainError, Halt, HaltCause};
use crate::{
    BlockHash, BlockNumber, BlockRef, Reorg, RollbackCause,
    ports::{
        ChainHeaders, EvmBlockRepository, EvmTransactionBatchService, ParentHashTracker,
        ReorgCascadeDeleter, StoreError,
    },
};

/// How many headers a step of the walk asks for. Most forks are shallow, so it starts with few.
const FIRST_STRIDE: u64 = 4;
const LONGEST_STRIDE: u64 = 256;

/// Where the accepted blocks and the chain part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fork {
    /// They agree up to this block, the last to keep.
    At(BlockNumber),
    /// They part too far back for a rollback.
    Beyond(Halt),
    /// The chain changed branch again while it was being compared. Ask again.
    Unsettled,
}

/// Whether `tracker` has another block at this one's height.
pub(super) fn is_rival(block: BlockRef, tracker: &dyn ParentHashTracker) -> bool {
    tracker.get_hash(block.number).is_some_and(|hash| hash != block.hash)
}

/// Finds the fork block, and rolls back to it.
pub struct ReorgHandler {
    blocks: Arc<dyn EvmBlockRepository>,
    batch: Arc<dyn EvmTransactionBatchService>,
    deleter: Arc<dyn ReorgCascadeDeleter>,
    max_reorg_depth: Option<u64>,
}

impl ReorgHandler {
    /// With no `max_reorg_depth`, any fork above the finalized block is recoverable.
    pub fn new(
        blocks: Arc<dyn EvmBlockRepository>,
        batch: Arc<dyn EvmTransactionBatchService>,
        deleter: Arc<dyn ReorgCascadeDeleter>,
        max_reorg_depth: Option<u64>,
    ) -> Self {
        Self { blocks, batch, deleter, max_reorg_depth }
    }

    /// Deletes everything above `fork_block`.
    pub async fn handle_reorg(
        &self,
        fork_block: BlockNumber,
        cause: RollbackCause,
    ) -> Result<Reorg, StoreError> {
        // A buffered orphan written after the delete would survive it.
        self.flush().await?;
        self.deleter.delete_above_block(fork_block, cause).await
    }

    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        self.batch.flush().await
    }

    /// Checks a block's parent against `tracker`. `None` if it matches, or isn't tracked.
    pub async fn detect_reorg(
        &self,
        block_number: BlockNumber,
        parent_hash: BlockHash,
        tracker: &dyn ParentHashTracker,
        chain: &dyn ChainHeaders,
    ) -> Result<Option<Fork>, ChainError> {
        let Some(number) = block_number.checked_sub(1) else { return Ok(None) };
        let parent = BlockRef { number, hash: parent_hash };
        if !is_rival(parent, tracker) {
            return Ok(None);
        }
        Ok(Some(self.find_fork(parent, tracker, chain).await?))
    }

    /// Walks back from `rival`, the chain's block at a height where another was accepted.
    pub(super) async fn find_fork(
        &self,
        mut rival: BlockRef,
        tracker: &dyn ParentHashTracker,
        chain: &dyn ChainHeaders,
    ) -> Result<Fork, ChainError> {
        let position = self.blocks.position().await?;
        let (window_start, tip) = tracker.bounds().unwrap_or((rival.number, rival.number));
        let start = position.start_block;
        // The highest block that may not be deleted. The genesis block never may.
        let by_depth =
            self.max_reorg_depth.map(|max| (tip.saturating_sub(max), HaltCause::TooDeep(max)));
        let by_finality = position.finalized.unwrap_or(0);
        let (floor, cause) = by_depth
            .filter(|(floor, _)| *floor > by_finality)
            .unwrap_or((by_finality, HaltCause::BelowFinalized(by_finality)));

        let mut stride = FIRST_STRIDE;
        loop {
            // Each header also gives its parent's hash, so the walk reaches one block lower.
            let step = rival.number.saturating_sub(stride - 1);
            stride = (stride * 4).min(LONGEST_STRIDE);
            let from = step.max(floor + 1).max(start).min(rival.number);
            let headers = chain.headers(from..=rival.number).await?;
            if headers.last().map(|header| header.id()) != Some(rival) {
                return Ok(Fork::Unsettled);
            }
            if rival.number <= floor {
                return self.halt(cause, floor, rival.number, start, tracker, chain).await;
            }

            let stored = match from - 1 < window_start {
                true => self.blocks.hashes(from - 1..=rival.number - 1).await?,
                false => Vec::new(),
            };
            for parent in headers.iter().rev().filter_map(|header| header.parent()) {
                let tracked = tracker.get_hash(parent.number) == Some(parent.hash);
                if parent.number < start || tracked || stored.contains(&parent) {
                    return Ok(Fork::At(parent.number));
                }
                rival = parent;
            }
        }
    }

    /// The hash accepted at `number`, from the tracker or else the store.
    pub(super) async fn accepted_hash(
        &self,
        number: BlockNumber,
        tracker: &dyn ParentHashTracker,
    ) -> Result<Option<BlockHash>, StoreError> {
        match tracker.get_hash(number) {
            Some(hash) => Ok(Some(hash)),
            None => Ok(self.blocks.hashes(number..=number).await?.pop().map(|block| block.hash)),
        }
    }

    /// Finds the fork below `differing` by bisection, only to tell the operator where it is.
    async fn halt(
        &self,
        cause: HaltCause,
        floor: BlockNumber,
        differing: BlockNumber,
        start: BlockNumber,
        tracker: &dyn ParentHashTracker,
        chain: &dyn ChainHeaders,
    ) -> Result<Fork, ChainError> {
        // Its absence means that the store was rolled back meanwhile.
        let hash = self.accepted_hash(floor, tracker).await?.ok_or(StoreError::Conflict)?;
        let mut fork_block = start.checked_sub(1);
        let (mut low, mut high) = (start, differing);
        while low < high {
            let middle = low + (high - low) / 2;
            let accepted = match tracker.get_hash(middle) {
                Some(hash) => Some(BlockRef { number: middle, hash }),
                None => self.blocks.at_or_below(middle).await?,
            };
            if let Some(block) = accepted.filter(|block| block.number >= low) {
                let theirs = chain.headers(block.number..=block.number).await?;
                if theirs.iter().any(|header| header.hash != block.hash) {
                    high = block.number;
                    continue;
                }
                fork_block = Some(block.number);
            }
            low = middle + 1;
        }
        Ok(Fork::Beyond(Halt { cause, guard: BlockRef { number: floor, hash }, fork_block }))
    }
}
