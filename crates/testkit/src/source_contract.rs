//! What every [`ChainSource`] has to do, as a suite to run against its real origin.

use std::collections::BTreeSet;

use prism_domain::{
    B256, BlockRef, ChainId, Header, LogFilter,
    ports::{ChainSource, LogQuery, SourceFault},
};

/// How many of the newest blocks are read.
const DEPTH: u64 = 8;

/// Checks that headers link, that blocks and logs agree with them, and that a source says so
/// when it lacks a block or serves another chain. The chain has to stand still meanwhile, and its
/// newest eight blocks need a log with a topic.
///
/// # Panics
/// If a source from `connect` fails any of that.
pub async fn check_source<S: ChainSource>(connect: impl Fn() -> S) {
    let source = connect();
    let chain_id = source.identify(None).await.expect("it names its chain");
    let refusal = connect().identify(Some(ChainId(chain_id.0 + 1))).await.map_err(|it| it.fault);
    assert!(matches!(refusal, Err(SourceFault::WrongChain { .. })), "it refuses another chain");

    let head = source.head().await.expect("it has a head");
    let first = head.number.saturating_sub(DEPTH - 1);
    let headers = source.headers(first..=head.number).await.expect("it serves headers");
    assert!(headers.iter().map(|it| it.number).eq(first..=head.number), "it serves every header");
    assert!(headers.windows(2).all(|pair| pair[1].extends(pair[0].id())), "the headers link");
    assert_eq!(headers.last().map(Header::id), Some(head.id()), "they end in the head");

    let beyond = head.number + 1;
    assert!(source.block(beyond).await.is_err(), "a block above the head is an error");
    assert!(source.headers(first..=beyond).await.is_err(), "a range is never cut short");
    assert_eq!(source.serves(head.id()).await, Ok(true), "it serves its head");
    let rival = BlockRef { hash: B256::repeat_byte(1), ..head.id() };
    assert_eq!(source.serves(rival).await, Ok(false), "it doesn't serve a rival");

    let mut logs = Vec::new();
    for header in &headers {
        let block = source.block(header.number).await.expect("it serves whole blocks");
        assert_eq!(block.header.id(), header.id(), "a block is the one that its header names");
        let positions = block.transactions.iter().map(|tx| tx.index);
        assert!(positions.eq(0..block.header.transaction_count), "it has every transaction");
        let in_order =
            block.logs.is_sorted_by(|a, b| (a.tx_index, a.log_index) < (b.tx_index, b.log_index));
        assert!(in_order, "its logs are in order, and none is repeated");
        logs.extend(block.logs.into_iter().map(|log| (header.id(), log)));
    }

    let topic = logs.iter().find_map(|(_, log)| log.topics.first().copied());
    let filter = LogFilter::any_emitter(vec![topic.expect("the newest blocks have a log")]);
    logs.retain(|(_, log)| filter.matches(log));
    let (mut next, mut found, mut named) = (first, Vec::new(), BTreeSet::new());
    while next <= head.number {
        let query = LogQuery::new(filter.clone(), next..=head.number, first);
        let page = source.logs(&query).await.expect("it serves logs");
        assert!(query.range.contains(&page.through), "a page covers a part of the range");
        for block in page.blocks {
            named.insert(block.id.number);
            found.extend(block.logs.into_iter().map(|log| (block.id, log)));
        }
        next = page.through + 1;
    }
    assert_eq!(found, logs, "its logs are those of its blocks");
    assert!(named.into_iter().eq(first..=head.number), "it names each block that it has to");
}
