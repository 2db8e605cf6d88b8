use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;
use mockall::{Sequence, mock, predicate::eq};

use crate::{ports::*, *};

mock! {
    Chain {}
    #[async_trait]
    impl ChainHeaders for Chain {
        async fn headers(&self, range: RangeInclusive<u64>) -> Result<Vec<Header>, SourceError>;
        async fn serves(&self, block: BlockRef) -> Result<bool, SourceError>;
    }
}

/// The block at `number` on the stored branch.
fn ours(number: u64) -> BlockRef {
    BlockRef { number, hash: U256::from(number).into() }
}

/// The block at `number` on a branch that leaves the stored one after `fork`.
fn theirs(number: u64, fork: u64) -> BlockRef {
    BlockRef { number, hash: U256::from(number + if number > fork { 1 << 32 } else { 0 }).into() }
}

fn headers(range: RangeInclusive<u64>, fork: u64) -> Vec<Header> {
    let header = |number| Header {
        number,
        hash: theirs(number, fork).hash,
        parent_hash: theirs(number - 1, fork).hash,
        ..Header::default()
    };
    range.map(header).collect()
}

fn window(numbers: RangeInclusive<u64>) -> BlockChainWindow {
    let mut window = BlockChainWindow::new(1_000);
    numbers.for_each(|number| window.record_hash(number, ours(number).hash));
    window
}

/// Mocks that fail the test on any call that it doesn't expect.
#[derive(Default)]
struct Ports {
    blocks: MockEvmBlockRepository,
    batch: MockEvmTransactionBatchService,
    deleter: MockReorgCascadeDeleter,
}

impl Ports {
    /// A store that holds our branch from block 10 on.
    fn storing(finalized: Option<u64>) -> Self {
        let mut ports = Self::default();
        let position = Position { start_block: 10, finalized, ..Position::default() };
        ports.blocks.expect_position().return_const(Ok(position));
        ports
            .blocks
            .expect_hashes()
            .returning(|range| Ok(range.filter(|n| *n >= 10).map(ours).collect()));
        ports.blocks.expect_at_or_below().returning(|number| Ok(Some(ours(number))));
        ports
    }

    fn handler(self, max_reorg_depth: Option<u64>) -> ReorgHandler {
        let Self { blocks, batch, deleter } = self;
        ReorgHandler::new(Arc::new(blocks), Arc::new(batch), Arc::new(deleter), max_reorg_depth)
    }
}

/// Offers block 1001 of a branch that forks after `fork` to a store whose window is 991 to 1000.
async fn detect(fork: u64, finalized: Option<u64>, max_depth: Option<u64>) -> Option<Fork> {
    let mut chain = MockChain::new();
    chain.expect_headers().returning(move |range| Ok(headers(range, fork)));
    let handler = Ports::storing(finalized).handler(max_depth);
    handler.detect_reorg(1001, theirs(1000, fork).hash, &window(991..=1000), &chain).await.unwrap()
}

const CAUSE: RollbackCause = RollbackCause::Manual;

fn reorg(fork_block: u64, tip: u64) -> Reorg {
    Reorg {
        epoch: Epoch(1),
        fork_block,
        source: ReorgSource::Manual,
        orphaned_blocks: (fork_block + 1..=tip).map(ours).collect(),
        invalidated_tx_hashes: Vec::new(),
        deleted_rows: 0,
    }
}

#[tokio::test]
async fn flushes_before_the_cascade_delete() {
    let (mut ports, mut order) = (Ports::default(), Sequence::new());
    ports.batch.expect_flush().once().in_sequence(&mut order).return_const(Ok(()));
    ports
        .deleter
        .expect_delete_above_block()
        .once()
        .in_sequence(&mut order)
        .return_const(Ok(reorg(7, 8)));

    ports.handler(None).handle_reorg(7, CAUSE).await.unwrap();
}

#[tokio::test]
async fn only_the_deleter_deletes_and_it_gets_the_fork_block() {
    let mut ports = Ports::default();
    ports.batch.expect_flush().return_const(Ok(()));
    ports.batch.expect_discard().never();
    ports.blocks.expect_position().never();
    ports.blocks.expect_hashes().never();
    ports.blocks.expect_at_or_below().never();
    ports
        .deleter
        .expect_delete_above_block()
        .with(eq(7), eq(CAUSE))
        .once()
        .return_const(Ok(reorg(7, 12)));

    assert_eq!(ports.handler(None).handle_reorg(7, CAUSE).await.unwrap().depth(), 5);
}

#[tokio::test]
async fn a_failed_flush_deletes_nothing() {
    let mut ports = Ports::default();
    let failure = StoreError::Unavailable("down".into());
    ports.batch.expect_flush().return_const(Err(failure.clone()));
    ports.deleter.expect_delete_above_block().never();

    assert_eq!(ports.handler(None).handle_reorg(7, CAUSE).await, Err(failure));
}

#[tokio::test]
async fn a_matching_parent_is_no_reorg() {
    let handler = Ports::default().handler(None);
    let found = handler.detect_reorg(21, ours(20).hash, &window(15..=20), &MockChain::new()).await;
    assert_eq!(found, Ok(None));
}

#[tokio::test]
async fn without_history_there_is_no_reorg() {
    let (handler, empty) = (Ports::default().handler(None), BlockChainWindow::new(8));
    for number in [0, 21] {
        let found = handler.detect_reorg(number, ours(99).hash, &empty, &MockChain::new()).await;
        assert_eq!(found, Ok(None));
    }
}

#[tokio::test]
async fn a_shallow_fork_is_found_from_a_few_headers() {
    let mut chain = MockChain::new();
    chain.expect_headers().with(eq(17..=20)).once().returning(|range| Ok(headers(range, 17)));
    let handler = Ports::storing(None).handler(None);

    let found = handler.detect_reorg(21, theirs(20, 17).hash, &window(15..=20), &chain).await;

    assert_eq!(found, Ok(Some(Fork::At(17))));
}

#[tokio::test]
async fn the_walk_goes_on_below_the_window() {
    for fork in [999, 991, 990, 989, 735, 734, 300, 10] {
        assert_eq!(detect(fork, None, None).await, Some(Fork::At(fork)));
    }
}

#[tokio::test]
async fn with_no_survivor_the_fork_is_before_the_start() {
    assert_eq!(detect(3, None, None).await, Some(Fork::At(9)));
}

#[tokio::test]
async fn the_walk_respects_max_reorg_depth() {
    assert_eq!(detect(950, None, Some(50)).await, Some(Fork::At(950)));
    for fork in [949, 500, 10, 9] {
        let halt = Halt { cause: HaltCause::TooDeep(50), guard: ours(950), fork_block: Some(fork) };
        assert_eq!(detect(fork, None, Some(50)).await, Some(Fork::Beyond(halt)));
    }
}

#[tokio::test]
async fn the_walk_stops_at_the_finalized_block() {
    assert_eq!(detect(995, Some(995), Some(50)).await, Some(Fork::At(995)));
    let halt =
        Halt { cause: HaltCause::BelowFinalized(995), guard: ours(995), fork_block: Some(994) };
    assert_eq!(detect(994, Some(995), Some(50)).await, Some(Fork::Beyond(halt)));
}

#[tokio::test]
async fn a_chain_that_switches_back_decides_nothing() {
    let mut chain = MockChain::new();
    chain.expect_headers().returning(|range| Ok(headers(range, u64::MAX)));
    let handler = Ports::storing(None).handler(None);

    let found = handler.detect_reorg(21, theirs(20, 17).hash, &window(15..=20), &chain).await;

    assert_eq!(found, Ok(Some(Fork::Unsettled)));
}
