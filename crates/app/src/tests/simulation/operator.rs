//! A world's instance of prism, and the person who kills it, commands it and restores its database.

use std::{future::pending, sync::Arc};

use fastrand::Rng;
use prism_domain::{
    ChainId, RollbackCause,
    internal::{NetworkRegistry, StreamRegistry},
};
use prism_infra_postgres::Database;
use prism_testkit::{SimChain, SimSink};
use sqlx::{AssertSqlSafe, raw_sql};
use tempfile::NamedTempFile;
use tokio_util::task::AbortOnDropHandle;

use super::{
    node::Node,
    setup::{Setup, Stream},
};
use crate::{
    Failure, Prism,
    tests::{
        backup::Backup,
        story::tables,
        support::{TestDatabase, eventually},
    },
};

const CHAIN: ChainId = ChainId(31337);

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
    prism: Prism,
    config: NamedTempFile,
    instance: Option<AbortOnDropHandle<Result<(), Failure>>>,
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
        insist(&db, "DROP SCHEMA IF EXISTS public, events CASCADE; CREATE SCHEMA public").await;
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
        let (config, rpc) = (NamedTempFile::new().unwrap(), node.urls());
        let mut operator = Self {
            rng,
            setup,
            sinks,
            db,
            database,
            rpc,
            prism,
            config,
            instance: None,
            backup: None,
            lowest_rollback: u64::MAX,
        };
        operator.write_config();
        operator.run();
        operator
    }

    fn write_config(&self) {
        std::fs::write(&self.config, self.setup.yaml(&self.db.url, &self.rpc)).unwrap();
    }

    fn run(&mut self) {
        let run = self.prism.clone().run(self.config.path().to_owned(), pending());
        self.instance = Some(AbortOnDropHandle::new(tokio::spawn(run)));
    }

    pub(super) async fn assert_running(&mut self) {
        if let Some(ended) = self.instance.take_if(|instance| instance.is_finished()) {
            panic!("prism ended: {:?}", ended.await);
        }
    }

    /// Wherever its loops are. Its leases then end at once, and not when they expire.
    async fn kill(&mut self) {
        self.assert_running().await;
        let instance = self.instance.take().unwrap();
        instance.abort();
        assert!(instance.await.unwrap_err().is_cancelled());
        self.db.cut_connections().await;
        insist(&self.db, "DELETE FROM instances; DELETE FROM network_conditions").await;
    }

    pub(super) async fn kill_and_restart(&mut self) -> String {
        self.kill().await;
        self.run();
        "prism is killed".to_owned()
    }

    /// Makes writes to one table fail, and names it.
    pub(super) async fn refuse_writes(&mut self) -> &'static str {
        let targets = [&tables()[..], &["reorgs", "event_blocks", "stream_cursors"]].concat();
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
        match self.rng.usize(..2 + self.setup.contracts.len().min(2)) {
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
        let outbox = self.database.outbox(&stream.name().parse().unwrap(), CHAIN);
        retry(async || outbox.replay(from).await).await;
    }

    /// Beside the running instance, and from the same block or an earlier one.
    async fn reindex(&mut self) -> String {
        let at = self.rng.choice([0, 1, 2, 2]).unwrap();
        let contract = &mut self.setup.contracts[at];
        contract.start = self.rng.u64(self.setup.first..=contract.start);
        let happened = format!("prism reindex, to {contract:?}");
        // One that is starting has read the old config, and would rightly refuse the new tables.
        let was_starting = self.db.text("SELECT count(*) FROM leases").await != "4"
            || self.db.text("SELECT activity FROM network_conditions").await != "following";
        if was_starting {
            self.kill().await;
        }
        self.write_config();
        let config = self.prism.load(self.config.path(), None).unwrap();
        let (store, contract) = (self.database.chain(CHAIN), &config.networks[0].contracts[at]);
        retry(async || store.schema.register_contract(&contract.definition, true).await).await;
        for stream in [Stream::Instant, Stream::Finalized] {
            self.replay(stream, self.setup.first).await;
        }
        if was_starting {
            self.run();
        }
        // It has the old start block, which the config no longer gives.
        self.backup = None;
        happened
    }

    pub(super) async fn back_up_or_restore(&mut self) -> String {
        let Some(backup) = self.backup.take() else {
            if self.has_started().await {
                self.backup = Some(Backup::take(&self.db).await);
            }
            return "a backup is taken".to_owned();
        };
        self.kill().await;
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
