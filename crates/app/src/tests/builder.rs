//! prism as a library, with adapters that it doesn't ship.

use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;
use prism_domain::{
    Block, BlockNumber, BlockRef, ChainId, FinalityTag, Header,
    ports::{ChainHeaders, ChainSource, Signal, SignalError, SignalSource, SourceError},
};
use prism_infra_rpc::{RpcConfig, RpcSource};
use prism_testkit::{SimNode, SimSink, Tables, check_source};
use serde::de::IgnoredAny;
use tokio::sync::Notify;

use super::{
    story::chain,
    support::{DEFAULT_TABLES, TestDatabase, eventually},
};
use crate::Prism;

fn rpc(node: &SimNode) -> RpcSource {
    let url: prism_domain::SecretUrl = node.url().parse().unwrap();
    RpcSource::new(&RpcConfig::new(vec![url.into()])).unwrap()
}

/// A source with only the required methods.
struct Minimal(RpcSource);

#[async_trait]
impl ChainHeaders for Minimal {
    async fn headers(&self, range: RangeInclusive<u64>) -> Result<Vec<Header>, SourceError> {
        self.0.headers(range).await
    }

    async fn serves(&self, block: BlockRef) -> Result<bool, SourceError> {
        self.0.serves(block).await
    }
}

#[async_trait]
impl ChainSource for Minimal {
    async fn identify(&self, expected: Option<ChainId>) -> Result<ChainId, SourceError> {
        self.0.identify(expected).await
    }

    async fn head(&self) -> Result<Header, SourceError> {
        self.0.head().await
    }

    async fn tagged(&self, _: FinalityTag) -> Result<Option<BlockRef>, SourceError> {
        Ok(None)
    }

    async fn block(&self, number: BlockNumber) -> Result<Block, SourceError> {
        self.0.block(number).await
    }

    fn endpoint(&self) -> String {
        "minimal".into()
    }
}

struct Bell(Arc<Notify>);

#[async_trait]
impl SignalSource for Bell {
    fn label(&self) -> String {
        "bell".into()
    }

    async fn listen(&self, emit: &(dyn Fn(Signal) + Send + Sync)) -> SignalError {
        loop {
            self.0.notified().await;
            emit(Signal::RethReorg { first_orphaned: 18 });
        }
    }
}

#[tokio::test]
async fn the_sources_keep_the_contract() {
    let node = SimNode::start(chain(20)).await.unwrap();
    check_source(|| rpc(&node)).await;
    check_source(|| Minimal(rpc(&node))).await;
}

#[tokio::test]
async fn a_source_a_signal_and_a_sink_of_ones_own_carry_a_reorg() {
    let (db, node) = (TestDatabase::new().await, SimNode::start(chain(20)).await.unwrap());
    let (folder, bell) = (tempfile::tempdir().unwrap(), Arc::new(Notify::new()));
    let config = folder.path().join("prism.yaml");
    let yaml = format!(
        "database: {{ url: '{}' }}\napi: {{ listen: '127.0.0.1:0' }}\n\
         networks: {{ name: own, start_block: 0, poll_interval_ms: 3600000 }}\n\
         contracts: {{ name: T, events: 'Transfer(address indexed from, address indexed to, uint256 value)' }}\n\
         streams: {{ type: sim, include: token_transfers }}",
        db.url
    );
    std::fs::write(&config, yaml).unwrap();
    let (sink, source) = (SimSink::new(100_000, 1), Minimal(rpc(&node)));
    let made = sink.clone();
    let prism = Prism::new()
        .chain_source("own", source)
        .signals("own", Bell(bell.clone()))
        .sink("sim", move |_: IgnoredAny, _| Ok(made.clone()));

    let misspelt = prism.clone().signals("owm", Bell(bell.clone())).run(&config, async {}).await;
    assert!(misspelt.unwrap_err().to_string().contains("did you mean `own`?"));

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let running = tokio::spawn(prism.run(config, async { drop(stopped.await) }));
    db.await_head(&node.chain()).await;
    node.update(|chain| chain.reorg(3, 4));
    bell.notify_one();
    let expected = Tables::expected(node.chain().blocks()).only(&["token_transfers"]);
    eventually("the consumer equalled the chain", async || sink.consumer().tables() == expected)
        .await;
    db.await_text("SELECT next_block FROM contracts", 22).await;
    drop(stop);
    running.await.unwrap().unwrap();

    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
    assert_eq!(db.reorgs().await, "reth:17+3");
}
