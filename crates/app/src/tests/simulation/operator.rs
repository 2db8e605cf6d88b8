//! A world's instances of prism, and the person who kills, configures and commands them.

use std::{path::Path, sync::Arc};

use fastrand::Rng;
use prism_domain::{
    ChainId, RollbackCause,
    internal::{NetworkRegistry, StreamRegistry},
    ports::StoreError,
};
use prism_infra_postgres::Database;
use prism_testkit::{SimChain, SimSink};
use sqlx::{AssertSqlSafe, raw_sql};
use tokio::sync::watch;

use super::{
    derived::Definition,
    instance::Instance,
    node::Node,
    setup::{Setup, Stream},
};
use crate::{
    Prism,
    config::Config,
    tests::{
        backup::Backup,
        story::tables,
        support::{TestDatabase, eventually},
    },
};

pub(super) const CHAIN: ChainId = ChainId(31337);

#[derive(serde::Deserialize)]
struct SinkOptions {
    sink: usize,
}

pub(super) struct Operator {
    rng: Rng,
    pub setup: Setup,
    /// One for each [`Stream`]. They outlive prism.
    pub sinks: [SimSink; 3],
    db: Arc<TestDatabase>,
    pub database: Database,
    rpc: String,
    pub prism: Prism,
    instances: Vec<Instance>,
    /// Those of the instances' APIs.
    pub ports: watch::Sender<Vec<u16>>,
    /// The highest block that the store has begun at, if the config has had an addition.
    pub start_before_additions: Option<u64>,
    backup: Option<Backup>,
    /// The blocks above it may have been final, and been taken back.
    pub lowest_rollback: u64,
}

impl Operator {
    pub(super) async fn start(
        db: Arc<TestDatabase>,
        setup: Setup,
        node: &Node,
        mut rng: Rng,
    ) -> Self {
        db.cut_connections().await;
        insist(&db, "DROP SCHEMA IF EXISTS public, events, derived, fresh, fresh_events CASCADE; CREATE SCHEMA public").await;
        let database = Database::connect(&db.url.parse().unwrap(), "public").await.unwrap();
        database.migrate().await.unwrap();
        let sinks = Stream::ALL.map(|_| SimSink::new(2_500, rng.usize(1..5)));
        sinks[Stream::Finalized as usize].take_events_as_final();
        for sink in &sinks {
            if rng.bool() {
                sink.misbehave(rng.u64(..));
            }
            if rng.bool() {
                sink.reorder(rng.u64(..));
            }
        }
        let made = sinks.clone();
        let prism = Prism::new().sink("sim", move |it: SinkOptions, _| Ok(made[it.sink].clone()));
        let prism = prism.signals("test", node.rumours.clone());
        let rpc = node.urls();
        let mut operator = Self {
            rng,
            setup,
            sinks,
            db,
            database,
            rpc,
            prism,
            instances: Vec::new(),
            ports: <_>::default(),
            start_before_additions: None,
            backup: None,
            lowest_rollback: u64::MAX,
        };
        operator.run();
        operator
    }

    fn yaml(&self) -> String {
        self.setup.yaml(&self.db.url, &self.rpc)
    }

    pub(super) fn config(&self) -> Config {
        Config::parse(&self.yaml(), Path::new(""), &<_>::default(), &self.prism.sink_types).unwrap()
    }

    /// Starts those that aren't running, with the newest config.
    fn run(&mut self) {
        while self.instances.len() < self.setup.replicas {
            self.instances.push(Instance::start(&self.prism, &self.yaml()));
        }
        self.ports.send_replace(self.instances.iter().map(|it| it.port).collect());
    }

    /// Only one that is alone as it applies an older config may end, by refusing that.
    pub(super) async fn assert_running(&mut self) {
        for ended in Vec::from_iter(self.instances.extract_if(.., |it| it.run.is_finished())) {
            let is_outdated = |why: String| {
                ended.config != self.yaml()
                    || ended.was_overtaken && why.contains("its start block has risen")
            };
            match ended.run.await {
                Ok(Err(refusal))
                    if refusal.exit_code() == 2 && is_outdated(refusal.to_string()) => {}
                outcome => panic!("prism ended: {outcome:?}"),
            }
            self.forget_instances().await;
            self.run();
        }
    }

    /// Their leases then end at once, and not when they expire.
    async fn forget_instances(&self) {
        self.db.cut_connections().await;
        insist(&self.db, "DELETE FROM instances; DELETE FROM network_conditions").await;
    }

    /// Of all instances, this many.
    async fn kill(&mut self, count: usize) {
        self.assert_running().await;
        self.rng.shuffle(&mut self.instances);
        for instance in self.instances.split_off(self.instances.len() - count) {
            instance.kill().await;
        }
        self.forget_instances().await;
    }

    pub(super) async fn kill_and_restart(&mut self) -> String {
        self.kill(1).await;
        self.run();
        "prism is killed".to_owned()
    }

    /// By a reload or a restart of one instance. Any other keeps its older config.
    pub(super) async fn add_to_config(&mut self) -> String {
        // A derived table can't be built again from pruned blocks.
        if !self.has_started().await || self.setup.pruning.and(self.setup.derived).is_some() {
            return "nothing happens".to_owned();
        }
        let start = async |column| {
            self.db.text(&format!("SELECT {column} FROM networks")).await.parse().unwrap()
        };
        let (first_stored, history_from) =
            (start("start_block").await, start("history_from").await);
        let first_stored = if self.setup.pruning.is_some() { history_from } else { first_stored };
        self.start_before_additions = self.start_before_additions.max(Some(first_stored));
        self.assert_running().await;
        let threshold = self.setup.threshold;
        let addition = self.setup.add(history_from, &mut self.rng);
        // An older threshold is a new one too, to an instance that has yet to apply its config.
        let count = if threshold == self.setup.threshold { 1 } else { self.setup.replicas };
        if count == 1 && self.rng.u8(..3) > 0 {
            let config = self.yaml();
            self.rng.choice(&mut self.instances).unwrap().reload(&config);
            return format!("{addition}, by a reload");
        }
        self.kill(count).await;
        self.run();
        format!("{addition}, by a restart")
    }

    /// By a reload of one instance.
    pub(super) async fn redefine_tables(&mut self) -> String {
        if self.setup.pruning.is_some() {
            return "nothing happens".to_owned();
        }
        self.assert_running().await;
        self.setup.derived = Definition::any(&self.setup, &mut self.rng);
        let config = self.yaml();
        self.rng.choice(&mut self.instances).unwrap().reload(&config);
        format!("the derived tables are now {:?}", self.setup.derived)
    }

    /// Gives every instance the newest config.
    pub(super) fn reload_all(&mut self) -> String {
        let config = self.yaml();
        self.instances.iter_mut().for_each(|instance| instance.reload(&config));
        "all instances reload".to_owned()
    }

    /// Makes writes to one table fail, and names it.
    pub(super) async fn refuse_writes(&mut self) -> &'static str {
        let targets =
            [&tables()[..], &["reorgs", "gap_emitters", "event_blocks", "stream_cursors"]].concat();
        let table = self.rng.choice(targets).unwrap();
        let sabotage = format!(
            "CREATE FUNCTION sabotage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
             CREATE TRIGGER sabotage AFTER INSERT OR UPDATE OR DELETE ON {table} EXECUTE FUNCTION sabotage()"
        );
        insist(&self.db, &sabotage).await;
        table
    }

    pub(super) async fn accept_writes(&self) {
        insist(&self.db, "DROP FUNCTION sabotage CASCADE").await;
    }

    /// Whether the network, its contracts and all its streams are known to the database.
    pub(super) async fn has_started(&self) -> bool {
        let counts =
            "SELECT (SELECT count(*) FROM stream_cursors) + (SELECT count(*) FROM contracts)";
        self.db.text(counts).await == (Stream::ALL.len() + self.setup.contracts.len()).to_string()
    }

    pub(super) async fn command(&mut self, chain: &SimChain) -> String {
        if !self.has_started().await {
            return "nothing happens".to_owned();
        }
        let store = self.database.chain(CHAIN);
        let position = retry(async || store.blocks.position().await).await;
        let lowest = position.start_block;
        let block = chain.head().number.saturating_sub(self.rng.u64(..8)).max(lowest);
        let reindexes =
            if self.setup.pruning.is_some() { 0 } else { self.setup.contracts.len().min(2) };
        match self.rng.usize(..2 + reindexes) {
            0 => {
                // It fails if there is nothing to delete, or its connection was cut.
                let outcome = store.deleter.delete_above_block(block, RollbackCause::Manual).await;
                self.lowest_rollback = self.lowest_rollback.min(block);
                // The manual says to repeat a rollback that a restore has undone.
                self.backup = None;
                format!("prism rollback --to {block}: {}", outcome.is_ok())
            }
            1 => {
                let stream = self.rng.choice([Stream::Instant, Stream::Finalized]).unwrap();
                let sent = format!(
                    "SELECT CASE delivery WHEN 'instant' THEN next_final ELSE next_block END FROM stream_cursors WHERE stream = '{}'",
                    stream.name()
                );
                let sent: u64 = self.db.text(&sent).await.parse().unwrap();
                // No reorg moves a cursor below the finalized block, so this skips nothing.
                let from = self
                    .rng
                    .u64(..=sent.min(position.finalized.unwrap_or(0)).min(self.lowest_rollback));
                self.replay(stream, from).await;
                format!("prism replay --stream {} --from {from}", stream.name())
            }
            _ => self.reindex().await,
        }
    }

    async fn replay(&self, stream: Stream, from: u64) {
        let control = self.database.control(&stream.name().parse().unwrap(), CHAIN);
        let may_be_refused = self.setup.pruning.is_some();
        retry(async || match control.replay(from).await {
            Err(StoreError::Refused(_)) if may_be_refused => Ok(()),
            outcome => outcome,
        })
        .await;
    }

    /// Beside the running instances, and from the same block or an earlier one.
    async fn reindex(&mut self) -> String {
        let at = self.rng.usize(..4).min(self.setup.contracts.len() - 1);
        let contract = &mut self.setup.contracts[at];
        let start = self.rng.u64(self.setup.first..=contract.start);
        self.instances.iter_mut().for_each(|it| it.was_overtaken |= start < contract.start);
        contract.start = start;
        let (happened, config) = (format!("prism reindex, to {contract:?}"), self.config());
        let wanted = [(CHAIN, &*config.networks[0].contracts[at])].into();
        retry(async || self.database.reindex(&wanted).await).await;
        for stream in [Stream::Instant, Stream::Finalized] {
            self.replay(stream, self.setup.first).await;
        }
        // It has the cursors from before the replay.
        self.backup = None;
        happened
    }

    pub(super) async fn back_up_or_restore(&mut self) -> String {
        let Some(backup) = self.backup.take() else {
            // It can't bring back a partition that is dropped.
            if self.has_started().await && (self.setup.pruning.is_none() || self.setup.first == 0) {
                self.backup = Some(Backup::take(&self.db).await);
            }
            return "a backup is taken".to_owned();
        };
        self.kill(self.setup.replicas).await;
        backup.restore(&self.db).await;
        self.run();
        "the backup is restored".to_owned()
    }
}

/// The operator's connections are cut with prism's, and a lock may lose to one of prism's.
async fn retry<T, E>(attempt: impl AsyncFn() -> Result<T, E>) -> T {
    let mut outcome = None;
    eventually("a command succeeded", async || {
        outcome = attempt().await.ok();
        outcome.is_some()
    })
    .await;
    outcome.unwrap()
}

async fn insist(db: &TestDatabase, sql: &str) {
    retry(async || raw_sql(AssertSqlSafe(sql)).execute(&db.pool).await).await;
}
