//! The cast of every test: a node, a database, and a follower that steps when told to.

use std::{
    future::pending,
    path::Path,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    time::{Duration, Instant},
};

use prism_domain::{
    ChainId,
    internal::{Activity, Condition, NetworkRegistry, NetworkStore, StreamRegistry},
    ports::ChainSource,
};
use prism_engine::{
    Backfill, ContractProgress, EventHistory, Follower, Inbox, NetworkMetrics, NextStep, Relay,
    TableHistory, Wiring, register,
};
use prism_infra_postgres::Database;
use prism_testkit::{SimChain, SimNode, SimSink};
use tokio::net::{TcpListener, TcpStream};

use super::support::{DEFAULT_TABLES, PATIENCE, TestDatabase};
use crate::{Prism, config::Config};

type History = (TableHistory, EventHistory);

pub(super) struct Story {
    pub node: SimNode,
    pub db: Arc<TestDatabase>,
    pub database: Database,
    pub prism: Prism,
    pub config: Config,
    pub inbox: Arc<Inbox>,
    pub source: Arc<dyn ChainSource>,
    pub follower: Follower,
    pub backfill: Backfill,
    history: History,
    pub relays: Vec<Relay>,
    /// Those of the streams with `type: sim`, in order.
    sinks: Arc<Mutex<Vec<SimSink>>>,
}

#[derive(serde::Deserialize)]
struct SimOptions {
    bytes: Option<usize>,
    batch: Option<usize>,
    /// The sink to go on with, once there is one.
    same_as: Option<usize>,
}

/// A chain with this many blocks after its genesis.
pub(super) fn chain(length: u64) -> SimChain {
    let mut chain = SimChain::new(1);
    chain.mine(length);
    chain
}

impl Story {
    /// `settings` are the network's keys, in YAML's flow style.
    pub(super) async fn new(chain: SimChain, settings: &str) -> Self {
        Self::with(chain, settings, "").await
    }

    /// `sections` are further top-level keys of the config. `${NODE}` is the node's URL.
    pub(super) async fn with(chain: SimChain, settings: &str, sections: &str) -> Self {
        Self::on(Arc::new(TestDatabase::new().await), chain, settings, sections).await
    }

    /// A story whose follower has caught up with `length` blocks.
    pub(super) async fn caught_up(length: u64, settings: &str) -> Self {
        let mut story = Self::new(chain(length), settings).await;
        story.converge().await;
        story
    }

    pub(super) async fn on(
        db: Arc<TestDatabase>,
        chain: SimChain,
        settings: &str,
        sections: &str,
    ) -> Self {
        let (node, sinks) = (SimNode::start(chain).await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let made = sinks.clone();
        let prism = Prism::new().sink("sim", move |SimOptions { bytes, batch, same_as }, _| {
            if let Some(earlier) =
                same_as.and_then(|at: usize| made.lock().unwrap().get(at).cloned())
            {
                return Ok::<SimSink, _>(earlier);
            }
            let sink = SimSink::new(bytes.unwrap_or(100_000), batch.unwrap_or(1));
            made.lock().unwrap().push(sink.clone());
            Ok(sink)
        });
        let config = configure(&prism, &node, settings, sections);
        let database =
            Database::connect(&relayed(&db.url).await.parse().unwrap(), "public").await.unwrap();
        database.migrate().await.unwrap();
        let inbox = Arc::default();
        let (source, follower, backfill, history, relays) =
            boot(&prism, &config, &database, &inbox).await;
        Self {
            node,
            db,
            database,
            prism,
            config,
            inbox,
            source,
            follower,
            backfill,
            history,
            relays,
            sinks,
        }
    }

    /// Forgets all that was in memory.
    pub(super) async fn restart(&mut self) {
        (self.source, self.follower, self.backfill, self.history, self.relays) =
            boot(&self.prism, &self.config, &self.database, &self.inbox).await;
    }

    pub(super) async fn reconfigure(&mut self, settings: &str, sections: &str) {
        self.config = configure(&self.prism, &self.node, settings, sections);
        self.restart().await;
    }

    pub(super) fn sink(&self, stream: usize) -> SimSink {
        self.sinks.lock().unwrap()[stream].clone()
    }

    /// Takes a step of the backfill, and returns where the first contract then stands.
    pub(super) async fn backfill_step(&mut self) -> ContractProgress {
        self.backfill.step(pending::<()>()).await;
        self.backfill.progress().pop_first().unwrap().1
    }

    /// Takes a step with the history of tables and of contracts. Returns whether there was any gap.
    pub(super) async fn fill(&mut self) -> bool {
        let coverage = self.store().coverage.coverage().await.unwrap();
        self.history.0.step(&coverage).await;
        self.history.1.step(&coverage).await;
        !coverage.gaps.is_empty()
    }

    pub(super) fn history_trouble(&self) -> Option<String> {
        self.history.0.trouble().or(self.history.1.trouble())?.reason
    }

    /// Why this config is refused.
    pub(super) async fn refusal(&self, settings: &str, sections: &str) -> String {
        let config = configure(&self.prism, &self.node, settings, sections);
        let claims = <_>::default();
        let outcome =
            register(&config.networks[0], &*self.source, &self.database, &claims, false).await;
        outcome.unwrap_err().to_string()
    }

    /// As `prism reindex` would, with a config whose first contract is the one.
    pub(super) async fn reindex(&self, sections: &str) {
        let config = configure(&self.prism, &self.node, "", sections);
        let wanted = [(ChainId(self.node.chain().chain_id), &*config.networks[0].contracts[0])];
        self.database.reindex(&wanted.into()).await.unwrap();
    }

    /// Takes a step with the backfill, the history and each relay. Returns whether all were idle.
    pub(super) async fn work(&mut self) -> bool {
        let mut idle = !self.backfill.step(pending::<()>()).await;
        idle &= !self.fill().await;
        for relay in &mut self.relays {
            idle &= matches!(relay.step().await, Ok(Some(relayed)) if relayed.idle);
        }
        idle
    }

    /// Steps until the blocks, finality, the contracts and the streams are all up to date.
    pub(super) async fn settle(&mut self) {
        self.catch_up().await;
        let started = Instant::now();
        while !self.work().await {
            assert!(started.elapsed() < PATIENCE, "a contract or a stream is stuck");
        }
    }

    pub(super) fn store(&self) -> NetworkStore {
        self.database.chain(ChainId(self.node.chain().chain_id))
    }

    pub(super) async fn step(&mut self) -> Condition {
        let (condition, next_step) = self.follower.step().await;
        if next_step == NextStep::Retry {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        condition
    }

    pub(super) async fn steps(&mut self, count: u32) {
        for _ in 0..count {
            self.step().await;
        }
    }

    /// Takes a step, and dies at its `nth` wait. Returns whether it got that far.
    pub(super) async fn crash_at(&mut self, nth: u32) -> bool {
        let crashed = until_wait(self.follower.step(), nth).await.is_none();
        self.restart().await;
        crashed
    }

    pub(super) async fn step_until(
        &mut self,
        done: impl Fn(&Self, &Condition) -> bool,
    ) -> Condition {
        let started = Instant::now();
        loop {
            let condition = self.step().await;
            if done(self, &condition) {
                return condition;
            }
            assert!(started.elapsed() < PATIENCE, "stuck at {condition:?}");
        }
    }

    pub(super) async fn reach(&mut self, activity: Activity) -> Condition {
        self.step_until(|_, condition| condition.activity == activity).await
    }

    /// Steps until the reason for waiting or halting contains `words`.
    pub(super) async fn complains_of(&mut self, words: &str) -> Condition {
        self.step_until(|_, condition| {
            condition.reason.as_ref().is_some_and(|reason| reason.contains(words))
        })
        .await
    }

    /// Steps until the stored tip is the node's head.
    pub(super) async fn catch_up(&mut self) {
        self.step_until(|story, condition| {
            let position = story.follower.position().unwrap_or_default();
            condition.activity == Activity::Following
                && position.settled_epoch == position.epoch
                && position.tip.is_some_and(|tip| tip.hash == story.node.chain().head().hash)
        })
        .await;
    }

    /// Catches up, and fails unless every table then equals the chain.
    pub(super) async fn converge(&mut self) {
        self.catch_up().await;
        let first = self.follower.position().unwrap().start_block;
        self.db.assert_holds(&self.node.chain(), first, &tables()).await;
    }

    pub(super) async fn tip(&self) -> String {
        self.db.text("SELECT max(block_number) FROM blocks").await
    }

    pub(super) async fn finalized(&self) -> String {
        self.db.text("SELECT finalized_block FROM networks").await
    }
}

fn configure(prism: &Prism, node: &SimNode, settings: &str, sections: &str) -> Config {
    let (start, index) =
        (node.chain().blocks()[0].number, "[transactions, token_transfers, accounts, logs]");
    let defaults = format!(
        "name: test, rpc: ${{NODE}}, start_block: {start}, poll_interval_ms: 1, index: {index}"
    );
    let yaml = format!("networks: [{{ <<: {{ {defaults} }}, {settings} }}]\n{sections}");
    Config::parse(
        &yaml,
        Path::new(""),
        &[("NODE".to_owned(), node.url())].into(),
        &prism.sink_types,
    )
    .unwrap()
}

/// What a process would start with.
pub(super) async fn boot(
    prism: &Prism,
    config: &Config,
    database: &Database,
    inbox: &Arc<Inbox>,
) -> (Arc<dyn ChainSource>, Follower, Backfill, History, Vec<Relay>) {
    let (network, started) = (&config.networks[0], Instant::now());
    let source = prism.source_for(network).unwrap();
    let spec = loop {
        match register(network, &*source, database, &<_>::default(), false).await {
            Ok(wanted) => break wanted.spec,
            Err(error) => assert!(started.elapsed() < PATIENCE, "{error}"),
        }
    };
    let (chain_id, store) = (spec.chain_id, database.chain(spec.chain_id));
    let metrics = Arc::new(NetworkMetrics::new(&spec.name));
    let backfill = Backfill::new(network, source.clone(), store.clone(), metrics.clone());
    let history = (
        TableHistory::new(network, source.clone(), store.clone(), metrics.clone(), <_>::default()),
        EventHistory::new(source.clone(), store.clone(), metrics.clone(), <_>::default()),
    );
    let relays = config.streams.iter().map(|stream| {
        let (subscription, outbox) =
            (stream.subscriptions[0].1.clone(), database.outbox(&stream.name, chain_id));
        Relay::new(
            stream.name.clone(),
            spec.name.clone(),
            chain_id,
            subscription,
            outbox,
            stream.sink.clone(),
        )
    });
    let callbacks = prism.callbacks_for(config, database).unwrap();
    let wiring = Wiring {
        source: source.clone(),
        store,
        inbox: inbox.clone(),
        callbacks,
        metrics,
        committed: <_>::default(),
        right_of_way: <_>::default(),
    };
    (source, Follower::new(network, &spec, wiring), backfill, history, relays.collect())
}

pub(super) fn tables() -> Vec<&'static str> {
    [&DEFAULT_TABLES[..], &["logs"]].concat()
}

/// Runs `work`, but drops it at its `nth` wait.
pub(super) async fn until_wait<T>(work: impl Future<Output = T>, nth: u32) -> Option<T> {
    let (mut work, mut waits) = (pin!(work), 0..nth);
    std::future::poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Pending if waits.next().is_some() => Poll::Pending,
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(output) => Poll::Ready(Some(output)),
    })
    .await
}

/// `url`, by way of a task on this thread. No reply can then be ready before it is awaited, so
/// [`until_wait`] can stop at every exchange with the database.
async fn relayed(url: &str) -> String {
    let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(&server).await.unwrap();
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    url
}
