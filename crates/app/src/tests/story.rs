//! The cast of every test: a node, a database, and a follower that steps when told to.

use std::{
    path::Path,
    pin::pin,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use prism_domain::{
    Activity, ChainId, Condition,
    ports::{ChainStore, NetworkRegistry},
};
use prism_infra_postgres::Database;
use prism_testkit::{SimChain, SimNode};
use tokio::net::{TcpListener, TcpStream};

use super::support::{DEFAULT_TABLES, PATIENCE, TestDatabase};
use crate::{
    config::Config,
    follow::{Follower, Inbox, Pace, register},
    service::chain_source,
};

pub(super) struct Story {
    pub node: SimNode,
    pub db: Arc<TestDatabase>,
    pub database: Database,
    pub config: Config,
    pub follower: Follower,
    pub inbox: Arc<Inbox>,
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
        Self::on(Arc::new(TestDatabase::new().await), chain, settings, "").await
    }

    /// A story whose follower has caught up with `length` blocks.
    pub(super) async fn caught_up(length: u64, settings: &str) -> Self {
        let mut story = Self::new(chain(length), settings).await;
        story.converge().await;
        story
    }

    /// `sections` are further top-level keys of the config. `${NODE}` is the node's URL.
    pub(super) async fn on(
        db: Arc<TestDatabase>,
        chain: SimChain,
        settings: &str,
        sections: &str,
    ) -> Self {
        let start = chain.blocks()[0].number;
        let node = SimNode::start(chain).await.unwrap();
        let defaults = format!(
            "name: test, rpc: ${{NODE}}, start_block: {start}, poll_interval_ms: 1, index: [transactions, token_transfers, accounts, logs]"
        );
        let yaml = format!("networks: [{{ <<: {{ {defaults} }}, {settings} }}]\n{sections}");
        let config =
            Config::parse(&yaml, Path::new(""), &[("NODE".to_owned(), node.url())].into()).unwrap();
        let database =
            Database::connect(&relayed(&db.url).await.parse().unwrap(), "public").await.unwrap();
        database.migrate().await.unwrap();
        let inbox = Arc::default();
        let follower = Self::boot(&config, &database, &inbox).await;
        Self { node, db, database, config, follower, inbox }
    }

    pub(super) async fn boot(config: &Config, database: &Database, inbox: &Arc<Inbox>) -> Follower {
        let (network, started) = (&config.networks[0], Instant::now());
        let source = chain_source(network).unwrap();
        let spec = loop {
            match register(network, &*source, database, &<_>::default()).await {
                Ok(spec) => break spec,
                Err(error) => assert!(started.elapsed() < PATIENCE, "{error}"),
            }
        };
        Follower::new(network, &spec, source, database.chain(spec.chain_id), inbox.clone())
    }

    /// Forgets all that was in memory.
    pub(super) async fn restart(&mut self) {
        self.follower = Self::boot(&self.config, &self.database, &self.inbox).await;
    }

    pub(super) fn store(&self) -> Arc<dyn ChainStore> {
        self.database.chain(ChainId(self.node.chain().chain_id))
    }

    pub(super) async fn step(&mut self) -> Condition {
        let (condition, pace) = self.follower.step().await;
        if pace == Pace::Retry {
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
