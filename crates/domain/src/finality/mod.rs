//! Deciding which stored blocks are final.

mod final_chain;

use std::{
    ops::Range,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

pub use self::final_chain::FinalChain;
use crate::{
    BlockNumber, BlockRef, ChainError, FinalityMarker, FinalityTag, Header, Position,
    ports::{ChainSource, EvmBlockRepository, SourceError},
};

/// How many headers are held at once when looking above the stored tip.
const LOOKAHEAD: u64 = 1_000;
/// More blocks than any chain takes to finalize one.
const LONGEST_FINALITY_LAG: u64 = 8_192;
/// How often a node is asked again before it is believed to have no finality tag.
const TAGLESS_PROOF: u64 = 3;
/// Blocks this close to the head are confirmed even if they are final, since a backend may lag.
const RECENT: u64 = 256;

/// The blocks below the network's start that aren't final. No stored hash vouches for one, so it
/// has to be an ancestor of the first stored block.
pub fn unanchored(position: &Position) -> Range<BlockNumber> {
    position.first_unfinal().max(position.start_block.saturating_sub(LONGEST_FINALITY_LAG))
        ..position.start_block
}

/// The first block whose hash a range of logs has to show, whether it has logs or not.
pub fn first_to_confirm(position: &Position) -> BlockNumber {
    unanchored(position).start.min(position.head.unwrap_or(u64::MAX).saturating_sub(RECENT))
}

async fn is_served(source: &dyn ChainSource, block: BlockRef) -> Result<bool, SourceError> {
    let header = source.headers(block.number..=block.number).await?.pop();
    Ok(header.is_some_and(|header| header.id() == block))
}

/// What makes a block final.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finality {
    /// The `finalized` tag or, on a node that has never served it, a window of blocks on top.
    #[default]
    Auto,
    /// This tag alone.
    Tag(FinalityTag),
    /// This many blocks on top.
    Depth(u64),
}

/// The result of refreshing the finalized block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FinalityOutcome {
    /// The marker is as high as the evidence allows.
    Current,
    /// The node doesn't serve this tag, so the marker stays.
    Stalled(FinalityTag),
    /// The node's chain differs from the stored one at this height, so the marker stays.
    Disputed(BlockNumber),
}

/// Moves one network's finalized marker.
pub struct FinalityTracker {
    finality: Finality,
    window_size: u64,
    source: Arc<dyn ChainSource>,
    blocks: Arc<dyn EvmBlockRepository>,
    marker: Arc<dyn FinalityMarker>,
    tagless_answers: AtomicU64,
    /// The highest tagged block that the node has also served by its number.
    backed_tag: AtomicU64,
    /// Those of the first stored block, oldest first, where contracts have rows below it.
    ancestors: Option<Mutex<Vec<BlockRef>>>,
}

impl FinalityTracker {
    /// A tracker that applies `finality` to `blocks`.
    pub fn new(
        finality: Finality,
        window_size: u64,
        source: Arc<dyn ChainSource>,
        blocks: Arc<dyn EvmBlockRepository>,
        marker: Arc<dyn FinalityMarker>,
    ) -> Self {
        Self {
            finality,
            window_size,
            source,
            blocks,
            marker,
            tagless_answers: AtomicU64::new(0),
            backed_tag: AtomicU64::new(0),
            ancestors: None,
        }
    }

    /// For a network whose contracts start below its first block. Their rows there are only tied
    /// to that block, which may be an orphan.
    pub fn with_rows_below_start(self, has_rows: bool) -> Self {
        Self { ancestors: has_rows.then(Mutex::default), ..self }
    }

    /// Raises the marker as far as is proven. `position.tip` must have just been seen on the chain.
    ///
    /// A follower that is `finished` stores nothing on top of its tip, so the node's headers up
    /// to `head` count as burying it.
    pub async fn refresh(
        &self,
        position: &Position,
        head: BlockNumber,
        finished: bool,
    ) -> Result<FinalityOutcome, ChainError> {
        let Some(tip) = position.tip else { return Ok(FinalityOutcome::Current) };
        let (tagged, depth) = match self.evidence(position).await? {
            Ok(evidence) => evidence,
            Err(tag) => return Ok(FinalityOutcome::Stalled(tag)),
        };

        // `top` is the highest block whose link to the tip is going to be checked.
        let lookahead = if finished { head.saturating_sub(tip.number).min(depth) } else { 0 };
        let top = tip.number + lookahead;
        let (candidate, vouched) = match tagged {
            Some(tagged) if tagged.number <= top => {
                (Some(tagged.number.min(tip.number)), Some(tagged))
            }
            // Either finality has passed the head since that was read, or the head came from a
            // stale backend and may be on a dead branch. Only ancestry tells which.
            Some(tagged) if tagged.number > head && head.saturating_sub(tip.number) <= depth => {
                ((tagged.number - tip.number <= LOOKAHEAD).then_some(tip.number), Some(tagged))
            }
            _ => (top.checked_sub(depth), None),
        };
        let Some(candidate) = candidate.filter(|number| Some(*number) > position.finalized) else {
            return Ok(FinalityOutcome::Current);
        };

        // Burial stands in for ancestry only below the tag, and a tag's number may be a lie.
        if let Some(tagged) = tagged.filter(|_| vouched.is_none())
            && self.backed_tag.load(Ordering::Relaxed) < candidate
        {
            if !is_served(&*self.source, tagged).await? {
                return Ok(FinalityOutcome::Current);
            }
            self.backed_tag.store(tagged.number, Ordering::Relaxed);
        }

        let height = vouched.map_or(top, |tagged| tagged.number);
        let ours = if height >= tip.number {
            self.descendant(tip, height).await?
        } else if height >= position.start_block {
            self.blocks.hashes(height..=height).await?.pop()
        } else {
            self.ancestor_of_start(position.start_block, vouched).await?
        };
        if ours.is_none() || vouched.is_some_and(|tagged| Some(tagged) != ours) {
            return Ok(FinalityOutcome::Disputed(height));
        }
        self.marker.finalize(candidate, tip).await?;
        Ok(FinalityOutcome::Current)
    }

    /// For a network that stores only headers: a final block to go on from, if that leaves out more
    /// than `least` blocks, and then the linked headers that bury it. The block is at most `last`.
    ///
    /// Any answer may come from a backend on a dead branch, so no number is taken on trust. The
    /// block lies a full window below the tag or, with none, the head, so that whatever such a backend
    /// says of the blocks above it meets a stored hash.
    pub async fn skip_target(
        &self,
        position: &Position,
        head: BlockNumber,
        last: BlockNumber,
        least: u64,
    ) -> Result<Option<Vec<Header>>, ChainError> {
        let Ok((tagged, depth)) = self.evidence(position).await? else { return Ok(None) };
        let top = tagged.map_or(head, |tagged| tagged.number);
        // The skip makes the stored tip final too, with no link to the new one.
        let unproven = position.tip.filter(|tip| Some(tip.number) > position.finalized);
        let cost = if unproven.is_some() { least + depth } else { least };
        let target = top.saturating_sub(depth).min(last);
        if target <= position.next_block().saturating_add(cost) {
            return Ok(None);
        }
        if let Some(tip) = unproven
            && (!is_served(&*self.source, tip).await?
                || self.descendant(tip, tip.number + depth).await?.is_none())
        {
            return Ok(None);
        }
        let headers = match self.source.headers(target..=target + depth).await {
            // No block backs a tag that is above the head.
            Err(_) if target + depth > head => return Ok(None),
            headers => headers?,
        };
        let contradicts_tag = headers
            .last()
            .zip(tagged)
            .is_some_and(|(top, tagged)| top.number == tagged.number && top.hash != tagged.hash);
        Ok(Some(headers).filter(|_| !contradicts_tag))
    }

    /// The node's tagged block and the depth that buries a block, or the tag that is missing.
    async fn evidence(
        &self,
        position: &Position,
    ) -> Result<Result<(Option<BlockRef>, u64), FinalityTag>, ChainError> {
        let (tag, required) = match self.finality {
            Finality::Depth(depth) => return Ok(Ok((None, depth))),
            Finality::Tag(tag) => (tag, true),
            Finality::Auto => (FinalityTag::Finalized, position.tag_served),
        };
        let mut tagged = self.source.tagged(tag).await?;
        // Finalizing by depth can't be undone, so one odd answer is not enough to go without the tag.
        while tagged.is_none()
            && !required
            && self.tagless_answers.fetch_add(1, Ordering::Relaxed) < TAGLESS_PROOF
        {
            tagged = self.source.tagged(tag).await?;
        }
        if tagged.is_some() && !position.tag_served {
            self.marker.note_tag_served().await?;
        }
        Ok(if tagged.is_none() && required { Err(tag) } else { Ok((tagged, self.window_size)) })
    }

    /// The block at `tagged`'s height that the first stored block descends from. Unless something
    /// is stored down there, nothing is made final, and the node's word will do.
    async fn ancestor_of_start(
        &self,
        start: BlockNumber,
        tagged: Option<BlockRef>,
    ) -> Result<Option<BlockRef>, ChainError> {
        let is_near = |tagged: &BlockRef| start - tagged.number <= LONGEST_FINALITY_LAG;
        let (Some(known), Some(tagged)) = (&self.ancestors, tagged.filter(is_near)) else {
            return Ok(tagged);
        };
        let first = self.blocks.hashes(start..=start).await?.pop();
        let find = |ancestors: &[BlockRef]| {
            let at = ancestors.binary_search_by_key(&tagged.number, |it| it.number).ok()?;
            (ancestors.last() == first.as_ref()).then(|| ancestors[at])
        };
        let lock = || known.lock().unwrap_or_else(PoisonError::into_inner);
        if find(&lock()).is_none() {
            let headers = self.source.headers(tagged.number..=start).await?;
            *lock() = headers.iter().map(Header::id).collect();
        }
        Ok(find(&lock()))
    }

    /// The chain's block at `height`, if it descends from `block`.
    async fn descendant(
        &self,
        mut block: BlockRef,
        height: BlockNumber,
    ) -> Result<Option<BlockRef>, ChainError> {
        while block.number < height {
            let range = block.number + 1..=height.min(block.number + LOOKAHEAD);
            let headers = self.source.headers(range).await?;
            match (headers.first(), headers.last()) {
                (Some(first), Some(last)) if first.extends(block) => block = last.id(),
                _ => return Ok(None),
            }
        }
        Ok(Some(block))
    }
}
