//! Final blocks, for a reader that has no store to tie them to.

use std::{ops::RangeInclusive, sync::Arc};

use super::{Finality, LOOKAHEAD, TAGLESS_PROOF, is_served};
use crate::{
    BlockNumber, BlockRef, FinalityTag, Header,
    ports::{ChainSource, SourceError, SourceFault},
};

/// The part of a chain that was final at one moment.
pub struct FinalChain {
    source: Arc<dyn ChainSource>,
    /// The newest final block.
    pub last: BlockNumber,
    tagged: Option<BlockRef>,
    /// How many linked blocks on top show that a block is on no dead branch.
    burial: u64,
    /// Consecutive blocks, each the child of the one before.
    linked: Vec<BlockRef>,
}

impl FinalChain {
    /// `None` if no block is final.
    pub async fn find(
        source: Arc<dyn ChainSource>,
        finality: Finality,
        window_size: u64,
    ) -> Result<Option<Self>, SourceError> {
        let (tag, depth) = match finality {
            Finality::Auto => (Some(FinalityTag::Finalized), Some(window_size)),
            Finality::Tag(tag) => (Some(tag), None),
            Finality::Depth(depth) => (None, Some(depth)),
        };
        let mut tagged = None;
        for tag in (0..=TAGLESS_PROOF).filter_map(|_| tag) {
            if tagged.is_none() {
                tagged = source.tagged(tag).await?;
            }
        }
        let (top, depth) = match (tagged, depth) {
            (Some(tagged), _) => (tagged, 0),
            (None, Some(depth)) => (source.head().await?.id(), depth),
            (None, None) => return Ok(None),
        };
        if !is_served(&*source, top).await? {
            return Err(off_the_chain(&*source, top.number));
        }
        let burial = if tagged.is_some() { window_size } else { depth.min(window_size) };
        let last = top.number.checked_sub(depth);
        Ok(last.map(|last| Self { source, last, tagged, burial, linked: Vec::new() }))
    }

    /// The final blocks of `range`. It is cheapest if each range is at or above the one before.
    pub async fn blocks(
        &mut self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<&[BlockRef], SourceError> {
        let (first, last) = range.into_inner();
        let top = (last + self.burial).min(self.tagged.map_or(u64::MAX, |it| it.number));
        // Taken, so that nothing of a failed attempt is built on.
        let mut linked = std::mem::take(&mut self.linked);
        linked.drain(..linked.iter().position(|it| it.number == first).unwrap_or(linked.len()));
        loop {
            let parent = linked.last().copied();
            let next = parent.map_or(first, |it| it.number + 1);
            if next > top {
                break;
            }
            let headers = self.source.headers(next..=top.min(next + LOOKAHEAD)).await?;
            if !headers.first().is_some_and(|child| parent.is_none_or(|it| child.extends(it))) {
                return Err(off_the_chain(&*self.source, next));
            }
            linked.extend(headers.iter().map(Header::id));
        }
        if last > self.last
            || self.tagged.is_some_and(|it| it.number == top && linked.last() != Some(&it))
        {
            return Err(off_the_chain(&*self.source, last));
        }
        self.linked = linked;
        Ok(&self.linked[..=(last - first) as usize])
    }

    /// Fails unless each of `blocks`, which are in order, is final.
    pub async fn confirm(&mut self, blocks: &[BlockRef]) -> Result<(), SourceError> {
        let Some((first, last)) = blocks.first().zip(blocks.last()) else { return Ok(()) };
        let proven = self.blocks(first.number..=last.number).await?;
        match blocks.iter().find(|it| proven[(it.number - first.number) as usize] != **it) {
            None => Ok(()),
            Some(stray) => {
                self.linked.clear();
                Err(off_the_chain(&*self.source, stray.number))
            }
        }
    }
}

fn off_the_chain(source: &dyn ChainSource, block: BlockNumber) -> SourceError {
    let why = format!("the block that it gave as {block} is not on its final chain");
    SourceError { endpoint: source.endpoint(), fault: SourceFault::Inconsistent(why) }
}
