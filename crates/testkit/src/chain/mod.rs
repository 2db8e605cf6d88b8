//! A chain that a test can grow and fork at will.

mod block;
mod trace;
mod traffic;
mod transaction;

use std::sync::Arc;

use alloy_primitives::map::B256Map;
pub use block::SimBlock;
use fastrand::Rng;
use prism_domain::{B256, BlockNumber};
use serde_json::Value;
pub use traffic::Traffic;
pub use transaction::{SimEvent, SimTx};

/// Blocks that were cut off the chain, oldest first.
pub type Branch = Vec<Arc<SimBlock>>;

/// A chain whose hashes, roots and blooms are real. The same seed and calls give the same chain.
///
/// A clone is a snapshot, which can stand in for a node that has fallen behind.
#[derive(Debug, Clone)]
pub struct SimChain {
    /// What `eth_chainId` answers.
    pub chain_id: u64,
    /// What the `finalized` and `safe` tags name; `None` on a chain without them.
    pub finalized: Option<BlockNumber>,
    /// What [`mine`](Self::mine) fills blocks with.
    pub traffic: Traffic,
    /// Whether its node answers `debug_traceBlockByHash`.
    #[doc(hidden)]
    pub has_traces: bool,
    rng: Rng,
    blocks: Branch,
    /// The height of every block that has been canonical.
    heights: B256Map<BlockNumber>,
}

impl SimChain {
    /// A chain with only its genesis block.
    pub fn new(seed: u64) -> Self {
        Self::starting_at(seed, 0)
    }

    /// A chain whose history before `number` has been pruned.
    pub fn starting_at(seed: u64, number: BlockNumber) -> Self {
        let mut rng = Rng::with_seed(seed);
        let first = SimBlock::seal(number, B256::ZERO, Vec::new(), &mut rng);
        Self {
            chain_id: 31337,
            finalized: None,
            traffic: Traffic::Varied,
            has_traces: false,
            rng,
            heights: B256Map::from_iter([(first.hash, number)]),
            blocks: vec![first.into()],
        }
    }

    /// Consecutive blocks from a real node, each with its receipts.
    ///
    /// # Panics
    /// If there are none, or one lacks its number or hashes.
    pub fn recorded(chain_id: u64, blocks: impl IntoIterator<Item = (Value, Value)>) -> Self {
        let blocks =
            blocks.into_iter().map(|(block, receipts)| SimBlock::recorded(block, &receipts).into());
        let mut chain = Self { chain_id, blocks: Vec::new(), ..Self::new(0) };
        chain.extend(blocks);
        assert!(!chain.blocks.is_empty(), "a chain needs a block");
        chain
    }

    /// The canonical blocks, oldest first.
    pub fn blocks(&self) -> &[Arc<SimBlock>] {
        &self.blocks
    }

    /// The newest block.
    pub fn head(&self) -> &Arc<SimBlock> {
        &self.blocks[self.blocks.len() - 1]
    }

    /// The canonical block at `number`.
    pub fn block(&self, number: BlockNumber) -> Option<&Arc<SimBlock>> {
        self.blocks.get(usize::try_from(number.checked_sub(self.blocks[0].number)?).ok()?)
    }

    /// Adds `count` blocks of random traffic.
    pub fn mine(&mut self, count: u64) {
        for _ in 0..count {
            let transactions = self.traffic.block(&mut self.rng);
            self.mine_block(transactions);
        }
    }

    /// Adds a block with just these transactions.
    pub fn mine_block(&mut self, transactions: Vec<SimTx>) {
        let (number, parent) = (self.head().number + 1, self.head().hash);
        let block = SimBlock::seal(number, parent, transactions, &mut self.rng);
        self.extend([block.into()]);
    }

    /// Cuts off the newest `depth` blocks, though never the first, and returns them.
    pub fn fork(&mut self, depth: u64) -> Branch {
        self.blocks.split_off(self.blocks.len().saturating_sub(depth as usize).max(1))
    }

    /// Replaces the newest `depth` blocks with `length` new ones, and returns the old.
    pub fn reorg(&mut self, depth: u64, length: u64) -> Branch {
        let orphans = self.fork(depth);
        self.mine(length);
        orphans
    }

    /// Makes `branch` canonical again and returns what it displaces; `None`, with no change, if
    /// its parent is not on the chain.
    pub fn restore(&mut self, branch: Branch) -> Option<Branch> {
        let first = branch.first()?;
        let parent =
            self.block(first.number - 1).filter(|parent| parent.hash == first.parent_hash)?;
        let displaced = self.fork(self.head().number - parent.number);
        self.extend(branch);
        Some(displaced)
    }

    pub(crate) fn by_hash(&self, hash: B256) -> Option<&Arc<SimBlock>> {
        self.block(*self.heights.get(&hash)?).filter(|block| block.hash == hash)
    }

    fn extend(&mut self, blocks: impl IntoIterator<Item = Arc<SimBlock>>) {
        for block in blocks {
            self.heights.insert(block.hash, block.number);
            self.blocks.push(block);
        }
    }
}
