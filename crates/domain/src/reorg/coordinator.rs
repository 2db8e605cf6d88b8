use std::sync::Arc;

use super::{BlockChainWindow, ChainError, Fork, Halt, ReorgHandler, handler::is_rival};
use crate::{
    BlockRef, Header, Reorg, ReorgSource, RollbackCause,
    ports::{ChainHeaders, EvmBlockRepository, ParentHashTracker, Signal, StoreError},
};

/// How many polls in a row must find the accepted tip gone before a branch no higher replaces it.
const DOUBTING_POLLS: u32 = 3;

/// How many polls a signal may precede the fork that it announces.
const HINT_POLLS: u32 = 20;

/// What comparing the node's chain with the accepted blocks came to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The node builds on the accepted tip.
    Agrees,
    /// The node is behind, on the same branch as far as can be seen.
    Lagging,
    /// The node shows another branch, and there is not yet proof that it is canonical.
    Doubtful,
    /// Blocks were rolled back. Whatever was fetched ahead is void.
    Recovered(Reorg),
    /// The fork is too deep to roll back.
    Halted(Halt),
}

/// Checks one network's blocks against its window, and leads every detection into one recovery.
pub struct ReorgCoordinator {
    handler: ReorgHandler,
    blocks: Arc<dyn EvmBlockRepository>,
    chain: Arc<dyn ChainHeaders>,
    window: BlockChainWindow,
    /// How many of the newest blocks were admitted since the store was read, and may be buffered.
    admitted: u64,
    /// Whether the tip has been seen on the chain since the process started.
    started: bool,
    /// Whether the next poll has to look the tip up, because something cast doubt on it.
    recheck: bool,
    doubts: u32,
    hint: Option<(Signal, u32)>,
    halt: Option<Halt>,
    /// The first block that the last recovery deleted.
    orphan: Option<BlockRef>,
}

impl ReorgCoordinator {
    /// A coordinator with an empty window; [`reload`](Self::reload) fills it.
    pub fn new(
        handler: ReorgHandler,
        blocks: Arc<dyn EvmBlockRepository>,
        chain: Arc<dyn ChainHeaders>,
        window_size: u64,
    ) -> Self {
        Self {
            handler,
            blocks,
            chain,
            window: BlockChainWindow::new(window_size),
            admitted: 0,
            started: false,
            recheck: true,
            doubts: 0,
            hint: None,
            halt: None,
            orphan: None,
        }
    }

    /// The newest accepted block, stored or still buffered.
    pub fn tip(&self) -> Option<BlockRef> {
        self.window.tip()
    }

    /// The halt in force.
    pub fn halt(&self) -> Option<Halt> {
        self.halt
    }

    /// Replaces the window with the stored blocks that end in `tip`.
    pub async fn reload(&mut self, tip: Option<BlockRef>) -> Result<(), StoreError> {
        let mut window = BlockChainWindow::new(self.window.size());
        if let Some(tip) = tip {
            let first = tip.number.saturating_sub(window.size() - 1);
            for block in self.blocks.hashes(first..=tip.number).await? {
                window.record_hash(block.number, block.hash);
            }
        }
        if window.tip() != tip {
            return Err(StoreError::Conflict);
        }
        (self.window, self.admitted) = (window, 0);
        (self.recheck, self.doubts, self.halt) = (true, 0, None);
        Ok(())
    }

    /// Makes the next poll look the tip up, even if the head is far above it.
    pub fn recheck(&mut self) {
        self.recheck = true;
    }

    /// Notes a signal, so that a fork which it announces is credited to it.
    pub fn hint(&mut self, signal: Signal) {
        if signal != Signal::NewHead && self.announcer(signal).is_some() {
            self.recheck = true;
            self.hint.get_or_insert((signal, HINT_POLLS));
        }
    }

    /// Compares the node's `head` with the accepted blocks. Call it once a poll.
    pub async fn check_head(&mut self, head: &Header) -> Result<Verdict, ChainError> {
        self.hint = self.hint.and_then(|(signal, polls)| Some((signal, polls.checked_sub(1)?)));
        let Some(tip) = self.tip() else { return Ok(self.agree()) };
        if let Some(halt) = self.halt {
            if !self.chain.insist_on(halt.guard).await? {
                return Ok(Verdict::Halted(halt));
            }
            (self.halt, self.recheck) = (None, true);
        }

        if head.number <= tip.number {
            return match self.handler.accepted_hash(head.number, &self.window).await? {
                Some(hash) if hash != head.hash => self.doubt(head.id(), tip).await,
                _ if head.number == tip.number => Ok(self.agree()),
                _ => {
                    self.doubts = 0;
                    Ok(Verdict::Lagging)
                }
            };
        }
        let theirs = match head.parent().filter(|parent| parent.number == tip.number) {
            None if self.recheck => {
                self.chain.headers(tip.number..=tip.number).await?.pop().map(|header| header.id())
            }
            parent => parent,
        };
        match theirs {
            Some(rival) if rival != tip => self.recover(rival, tip).await,
            // When the head is far ahead, the parent hash of the next block is check enough.
            _ => Ok(self.agree()),
        }
    }

    /// Accepts the block after the tip, or recovers from the fork that it reveals.
    pub async fn admit(&mut self, block: &Header) -> Result<Verdict, ChainError> {
        // A cache may go on serving an orphan, which would be stored and rolled back without end.
        if self.orphan == Some(block.id()) && !self.chain.serves(block.id()).await? {
            return Ok(Verdict::Doubtful);
        }
        match block.parent().filter(|parent| is_rival(*parent, &self.window)).zip(self.tip()) {
            Some((rival, tip)) => self.recover(rival, tip).await,
            None => {
                self.window.record_hash(block.number, block.hash);
                self.admitted += 1;
                Ok(Verdict::Agrees)
            }
        }
    }

    fn agree(&mut self) -> Verdict {
        (self.started, self.recheck, self.doubts) = (true, false, 0);
        Verdict::Agrees
    }

    /// A branch no higher than the tip may come from one stale backend behind a load balancer.
    async fn doubt(&mut self, rival: BlockRef, tip: BlockRef) -> Result<Verdict, ChainError> {
        self.doubts = if self.chain.serves(tip).await? { 0 } else { self.doubts + 1 };
        if self.doubts < DOUBTING_POLLS {
            return Ok(Verdict::Doubtful);
        }
        self.recover(rival, tip).await
    }

    /// `rival` is the chain's block at a height where another was accepted.
    async fn recover(&mut self, rival: BlockRef, tip: BlockRef) -> Result<Verdict, ChainError> {
        // Below the window, the search knows only the blocks that are stored.
        if self.admitted > self.window.size() {
            self.handler.flush().await?;
        }
        match self.handler.find_fork(rival, &self.window, &*self.chain).await? {
            Fork::Unsettled => Ok(Verdict::Doubtful),
            Fork::Beyond(halt) if self.chain.insist_on(halt.guard).await? => Ok(Verdict::Doubtful),
            Fork::Beyond(halt) => {
                self.halt = Some(halt);
                Ok(Verdict::Halted(halt))
            }
            Fork::At(fork_block) => {
                let announced = self.hint.and_then(|(signal, _)| self.announcer(signal));
                let source = match announced {
                    _ if !self.started => ReorgSource::Startup,
                    Some((source, orphan)) if orphan > fork_block => source,
                    _ => ReorgSource::ParentHash,
                };
                let cause = RollbackCause::Detected { source, tip };
                let reorg = self.handler.handle_reorg(fork_block, cause).await?;
                (self.started, self.hint) = (true, None);
                self.orphan =
                    reorg.orphaned_blocks.iter().find(|block| block.number > fork_block).copied();
                let kept = self.blocks.at_or_below(fork_block).await?;
                self.reload(kept).await?;
                Ok(Verdict::Recovered(reorg))
            }
        }
    }

    /// The source of `signal` and the height that it calls orphaned, if that block is accepted.
    fn announcer(&self, signal: Signal) -> Option<(ReorgSource, u64)> {
        let (lowest, tip) = self.window.bounds()?;
        match signal {
            Signal::RemovedLog(block)
                if block.number < lowest
                    || block.number > tip
                    || self.window.get_hash(block.number) == Some(block.hash) =>
            {
                Some((ReorgSource::RemovedLog, block.number))
            }
            Signal::RethReorg { first_orphaned } if first_orphaned <= tip => {
                Some((ReorgSource::Reth, first_orphaned))
            }
            _ => None,
        }
    }
}
