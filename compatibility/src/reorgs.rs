//! The reorg services, on a store in memory.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use prism_domain::{
    BlockChainWindow, BlockHash, BlockNumber, BlockRef, BlockRows, ChainError, Epoch, Fork, Halt,
    HaltCause, Position, Reorg, ReorgCoordinator, ReorgHandler, ReorgSource, RollbackCause,
    Verdict,
    ports::{
        ChainHeaders, ChainSource, EvmBlockRepository, EvmTransactionBatchService,
        ParentHashTracker, ReorgCascadeDeleter, Signal, SourceError, StoreError,
    },
};
use prism_testkit::{SimChain, SimNode};

use crate::ports::OwnSource;

#[derive(Default)]
struct Memory {
    stored: Mutex<Vec<BlockRef>>,
    buffered: Mutex<Vec<BlockRef>>,
}

#[async_trait]
impl EvmBlockRepository for Memory {
    async fn position(&self) -> Result<Position, StoreError> {
        let mut position = Position::default();
        position.tip = self.stored.lock().unwrap().last().copied();
        Ok(position)
    }

    async fn hashes(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockRef>, StoreError> {
        let stored = self.stored.lock().unwrap();
        Ok(stored.iter().copied().filter(|block| range.contains(&block.number)).collect())
    }

    async fn at_or_below(&self, number: BlockNumber) -> Result<Option<BlockRef>, StoreError> {
        Ok(self.hashes(0..=number).await?.pop())
    }
}

#[async_trait]
impl EvmTransactionBatchService for Memory {
    fn push(&self, block: BlockRows) {
        self.buffered.lock().unwrap().push(block.header.id());
    }

    fn due_in(&self) -> Option<Duration> {
        None
    }

    async fn send_ahead(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn flush(&self) -> Result<(), StoreError> {
        self.stored.lock().unwrap().append(&mut self.buffered.lock().unwrap());
        Ok(())
    }

    fn discard(&self) {
        self.buffered.lock().unwrap().clear();
    }
}

#[async_trait]
impl ReorgCascadeDeleter for Memory {
    async fn delete_above_block(
        &self,
        fork_block: BlockNumber,
        cause: RollbackCause,
    ) -> Result<Reorg, StoreError> {
        let mut reorg = Reorg::new(Epoch(1), fork_block, cause.source());
        reorg.orphaned_blocks = self.stored.lock().unwrap().split_off(fork_block as usize + 1);
        Ok(reorg)
    }
}

struct OwnTracker(BlockChainWindow);

impl ParentHashTracker for OwnTracker {
    fn get_hash(&self, number: BlockNumber) -> Option<BlockHash> {
        self.0.get_hash(number)
    }

    fn record_hash(&mut self, number: BlockNumber, hash: BlockHash) {
        self.0.record_hash(number, hash);
    }

    fn bounds(&self) -> Option<(BlockNumber, BlockNumber)> {
        self.0.bounds()
    }
}

pub(crate) async fn check() {
    let node = SimNode::start(SimChain::new(1)).await.unwrap();
    node.update(|chain| chain.mine(5));
    let (source, memory) = (Arc::new(OwnSource::of(&node)), Arc::new(Memory::default()));
    source.identify(None).await.unwrap();
    let handler = |depth| ReorgHandler::new(memory.clone(), memory.clone(), memory.clone(), depth);
    let mut coordinator = ReorgCoordinator::new(handler(None), memory.clone(), source.clone(), 8);
    let mut tracker = OwnTracker(BlockChainWindow::new(8));
    coordinator.reload(None).await.unwrap();
    for header in source.headers(0..=5).await.unwrap() {
        assert_eq!(coordinator.admit(&header).await, Ok(Verdict::Agrees));
        tracker.record_hash(header.number, header.hash);
        memory.push(BlockRows::new(header));
    }
    memory.flush().await.unwrap();
    assert_eq!((tracker.0.size(), tracker.0.tip()), (8u64, coordinator.tip()));
    let older = &source.headers(4..=4).await.unwrap()[0];
    assert_eq!(coordinator.check_head(older).await, Ok(Verdict::Lagging));
    assert_eq!(coordinator.check_head(&source.head().await.unwrap()).await, Ok(Verdict::Agrees));

    node.update(|chain| chain.reorg(2, 3));
    let head = source.head().await.unwrap();
    let detect = async |depth: Option<u64>| -> Result<Option<Fork>, ChainError> {
        handler(depth).detect_reorg(head.number, head.parent_hash, &tracker, &*source).await
    };
    assert_eq!(detect(None).await, Ok(Some(Fork::At(3))));
    let Ok(Some(Fork::Beyond(halt))) = detect(Some(1)).await else { panic!("it is too deep") };
    let Halt { cause, guard, fork_block, .. } = halt;
    assert_eq!((cause, guard.number, fork_block), (HaltCause::TooDeep(1), 4, Some(3)));
    assert!(halt.explain(&"test".parse().unwrap()).contains("--network test --to 3"));
    let _ = (HaltCause::BelowFinalized(0), Fork::Unsettled);
    let _ = [Verdict::Doubtful, Verdict::Halted(halt)];

    coordinator.recheck();
    coordinator.hint(Signal::RethReorg { first_orphaned: 4 });
    coordinator.hint(Signal::RemovedLog(guard));
    let Ok(Verdict::Recovered(reorg)) = coordinator.check_head(&head).await else {
        panic!("it rolls back")
    };
    assert_eq!((reorg.fork_block, reorg.source, coordinator.halt()), (3, ReorgSource::Reth, None));
    assert_eq!(handler(None).handle_reorg(1, RollbackCause::Manual).await.unwrap().depth(), 2);

    let failures =
        [StoreError::Conflict, StoreError::Unavailable("".into()), StoreError::Refused("".into())];
    for failure in failures {
        match ChainError::from(failure.clone()) {
            ChainError::Store(error) => assert_eq!(error, failure),
            ChainError::Source(SourceError { endpoint, fault }) => panic!("{endpoint}: {fault}"),
        }
    }
}
