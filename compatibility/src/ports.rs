//! The ports that the builder takes, implemented with only their required methods.

use std::{
    error::Error,
    ops::RangeInclusive,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use prism_domain::{
    Block, BlockNumber, BlockRef, ChainId, FinalityTag, Header, LogFilter, Message, ReorgNotice,
    ports::{
        ChainHeaders, ChainSource, LogBlock, LogPage, LogQuery, ReorgCallback, Signal, SignalError,
        SignalSource, Sink, SinkError, SourceError, SourceFault,
    },
};
use prism_infra_rpc::{RpcConfig, RpcSource};
use prism_testkit::{Consumer, Destination, SimChain, SimNode, check_sink, check_source};
use serde_json::Value;

pub(crate) struct OwnSource(RpcSource);

impl OwnSource {
    pub(crate) fn of(node: &SimNode) -> Self {
        let url: prism_domain::SecretUrl = node.url().parse().unwrap();
        Self(RpcSource::new(&RpcConfig::new(vec![url.into()])).unwrap())
    }
}

#[async_trait]
impl ChainHeaders for OwnSource {
    async fn headers(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<Header>, SourceError> {
        self.0.headers(range).await
    }

    async fn serves(&self, block: BlockRef) -> Result<bool, SourceError> {
        self.0.serves(block).await
    }
}

#[async_trait]
impl ChainSource for OwnSource {
    async fn identify(&self, expected: Option<ChainId>) -> Result<ChainId, SourceError> {
        self.0.identify(expected).await
    }

    async fn head(&self) -> Result<Header, SourceError> {
        self.0.head().await
    }

    async fn tagged(&self, tag: FinalityTag) -> Result<Option<BlockRef>, SourceError> {
        self.0.tagged(tag).await
    }

    async fn block(&self, number: BlockNumber) -> Result<Block, SourceError> {
        self.0.block(number).await
    }

    fn endpoint(&self) -> String {
        "own".into()
    }
}

pub(crate) struct OwnSignals;

#[async_trait]
impl SignalSource for OwnSignals {
    fn label(&self) -> String {
        "own".into()
    }

    async fn listen(&self, emit: &(dyn Fn(Signal) + Send + Sync)) -> SignalError {
        emit(Signal::NewHead);
        SignalError::new("that was all")
    }
}

/// A sink, its destination and a callback. Clones share what has arrived.
#[derive(Clone, Default)]
pub(crate) struct Inbox {
    pub consumer: Arc<Mutex<Consumer>>,
    pub notices: Arc<Mutex<Vec<ReorgNotice>>>,
    down: Arc<Mutex<bool>>,
}

#[async_trait]
impl Sink for Inbox {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        if *self.down.lock().unwrap() {
            return Err(SinkError::new("down"));
        }
        messages.iter().for_each(|message| self.consumer.lock().unwrap().receive(&message.body));
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        100_000
    }
}

#[async_trait(?Send)]
impl Destination for Inbox {
    async fn set_down(&mut self, down: bool) {
        *self.down.lock().unwrap() = down;
    }

    async fn received(&mut self) -> Vec<Value> {
        self.consumer.lock().unwrap().received.clone()
    }
}

#[async_trait]
impl ReorgCallback for Inbox {
    async fn on_reorg(&self, notice: ReorgNotice) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.notices.lock().unwrap().push(notice);
        Ok(())
    }
}

pub(crate) async fn check() {
    let inbox = Inbox::default();
    check_sink(&inbox.clone(), &mut inbox.clone()).await;
    assert_eq!(inbox.max_batch(), 1);
    assert_eq!(SinkError::caused_by(&SignalError::new("cause")), SinkError::new("cause"));

    let mut chain = SimChain::new(1);
    chain.mine(7);
    chain.mine_block(vec![crate::testkit::busy_transaction()]);
    let node = SimNode::start(chain).await.unwrap();
    check_source(|| OwnSource::of(&node)).await;

    let source: &dyn ChainSource = &OwnSource::of(&node);
    source.identify(None).await.unwrap();
    let Block { header, mut logs, .. } = source.block(8).await.unwrap();
    assert_eq!(source.insist_on(header.id()).await, Ok(true));
    assert_eq!(source.health(), vec![("own".to_owned(), None::<SourceFault>)]);

    let query = LogQuery::new(LogFilter::any_emitter(vec![logs[0].topics[0]]), 8..=8, 8);
    assert_eq!((&query.range, query.witness_from), (&(8..=8u64), 8u64));
    logs.retain(|log| query.filter.matches(log));
    let blocks = vec![LogBlock { id: header.id(), timestamp: header.timestamp, logs }];
    assert_eq!(source.logs(&query).await, Ok(LogPage { through: 8, blocks }));

    for fault in [
        SourceFault::Unavailable(String::new()),
        SourceFault::Throttled(String::new()),
        SourceFault::Missing(String::new()),
        SourceFault::Inconsistent(String::new()),
        SourceFault::RemovedLog(header.id()),
        SourceFault::Unsupported(String::new()),
        SourceFault::WrongChain { expected: ChainId(1), actual: ChainId(2) },
    ] {
        let error = SourceError { endpoint: String::from("own"), fault };
        assert!(error.to_string().starts_with("own: "));
    }
}
