//! Several processes on one database.

use nix::sys::signal::Signal;
use prism_testkit::{SimChain, SimNode};
use serde_json::Value;

use crate::{
    pgbouncer::PgBouncer,
    project::{Prism, Project, node},
    servers::{Gate, Receiver},
    streams::await_delivered,
    support::{DEFAULT_TABLES, TestDatabase, eventually},
};

/// One network with one stream.
struct Site {
    db: TestDatabase,
    node: SimNode,
    receiver: Receiver,
    project: Project,
}

impl Site {
    async fn new() -> Self {
        let (db, node, receiver) =
            (TestDatabase::new().await, node(30).await, Receiver::start().await);
        let streams = format!("streams: {}", receiver.stream(""));
        Self { project: Project::following(&db, &node, "", &streams), db, node, receiver }
    }

    async fn behind_pgbouncer() -> (Self, PgBouncer) {
        let mut site = Self::new().await;
        let pooler = PgBouncer::start(&site.db).await;
        site.project.environment = vec![("DATABASE_URL".into(), pooler.url.clone())];
        (site, pooler)
    }

    /// Starts two at once on an empty database, and returns the network's owner first.
    async fn start_pair(&self) -> [Prism; 2] {
        let mut pair = [0; 2].map(|_| self.project.start("run"));
        self.assert_converges().await;
        self.db.await_text("SELECT count(*) FROM instances", 2).await;
        let status = self.project.status().await;
        pair.sort_by_key(|prism| !owns(prism, &status["networks"][0]));
        pair
    }

    async fn await_owner(&self, prism: &Prism) {
        eventually("it owned the network and the stream", async || {
            let status = self.project.status().await;
            owns(prism, &status["networks"][0]) && owns(prism, &status["streams"][0])
        })
        .await;
    }

    async fn assert_converges(&self) {
        let chain = self.node.chain();
        self.db.await_head(&chain).await;
        self.db.assert_holds(&chain, 0, &DEFAULT_TABLES).await;
        await_delivered(&self.receiver, &chain, chain.head().number).await;
    }

    /// Makes `change`, and calls `interrupt` during the transaction that then writes to `table`.
    async fn while_writing(
        &self,
        table: &str,
        change: fn(&mut SimChain),
        interrupt: impl FnOnce(),
    ) {
        let mut obstacle = self.db.pool.begin().await.unwrap();
        let lock = sqlx::AssertSqlSafe(format!("LOCK {table} IN EXCLUSIVE MODE"));
        sqlx::raw_sql(lock).execute(&mut *obstacle).await.unwrap();
        self.node.update(change);
        let blocked = format!(
            "SELECT count(*) FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        );
        self.db.await_text(&blocked, 1).await;
        interrupt();
        obstacle.rollback().await.unwrap();
    }

    async fn survives_kill_9(&self) {
        let [mut owner, mut other] = self.start_pair().await;
        for _ in 0..2 {
            self.node.update(|chain| chain.reorg(4, 9));
            owner.kill().await;
            self.node.update(|chain| chain.reorg(2, 3));
            self.await_owner(&other).await;
            self.assert_converges().await;
            (owner, other) = (other, self.project.start("run"));
            other.await_log("standing by").await;
        }
    }

    async fn survives_freezing(&self) {
        let [first, second] = self.start_pair().await;
        self.while_writing(
            "reorgs",
            |chain| drop(chain.reorg(5, 7)),
            || first.signal(Signal::SIGSTOP),
        )
        .await;
        self.await_owner(&second).await;
        self.assert_converges().await;
        self.node.update(|chain| chain.reorg(9, 12));
        self.assert_converges().await;

        first.signal(Signal::SIGCONT);
        first.await_log("giving up `test`").await;
        self.await_owner(&second).await;
        self.assert_converges().await;
        let reorgs =
            "SELECT string_agg(fork_block || '+' || depth, ' ' ORDER BY epoch) FROM reorgs";
        assert_eq!(self.db.text(reorgs).await, "25+5 23+9");

        // No timeout of the server's ends a `COPY` that waits for its rows.
        self.while_writing("blocks", |chain| chain.mine(3), || second.signal(Signal::SIGSTOP))
            .await;
        self.await_owner(&first).await;
        self.node.update(|chain| chain.reorg(4, 6));
        self.assert_converges().await;
        second.signal(Signal::SIGCONT);
        second.await_log("giving up `test`").await;
        self.assert_converges().await;
    }
}

fn owns(prism: &Prism, duty: &Value) -> bool {
    duty["owner"].as_str().is_some_and(|owner| owner.ends_with(&format!(":{}", prism.pid())))
}

#[tokio::test]
async fn a_killed_owner_is_replaced() {
    Site::new().await.survives_kill_9().await;
}

#[tokio::test]
async fn an_owner_frozen_in_a_transaction_is_replaced_and_does_no_harm_on_waking() {
    Site::new().await.survives_freezing().await;
}

#[tokio::test]
#[ignore = "needs pgbouncer; `cargo xtask test` runs it"]
async fn a_killed_owner_is_replaced_through_pgbouncer() {
    let (site, _pooler) = Site::behind_pgbouncer().await;
    site.survives_kill_9().await;
}

#[tokio::test]
#[ignore = "needs pgbouncer; `cargo xtask test` runs it"]
async fn a_frozen_owner_is_replaced_through_pgbouncer() {
    let (site, _pooler) = Site::behind_pgbouncer().await;
    site.survives_freezing().await;
}

#[tokio::test]
#[ignore = "needs pgbouncer; `cargo xtask test` runs it"]
async fn contracts_the_api_and_every_command_work_through_pgbouncer() {
    let (Site { db, node, project, .. }, _pooler) = Site::behind_pgbouncer().await;
    let config = std::fs::read_to_string(project.path().join("prism.yaml")).unwrap();
    let event = "event Transfer(address indexed from, address indexed to, uint256 value)";
    let config = config.split("streams:").next().unwrap();
    project.write("prism.yaml", format!("{config}contracts: {{ name: T, events: '{event}' }}"));
    let prism = project.start("run");
    db.await_text("SELECT next_block FROM contracts", 31).await;
    for command in ["rollback --network test --to 20 --yes", "reindex --contract T --yes"] {
        project.run(command, 0).await;
    }
    db.await_head(&node.chain()).await;
    db.await_text("SELECT next_block FROM contracts", 31).await;
    for command in ["check", "migrate", "status", "verify"] {
        project.run(command, 0).await;
    }
    let url = format!("{}/api/v1/test/events/T/Transfer?limit=1000", prism.api_url().await);
    let page: Value = reqwest::get(url).await.unwrap().json().await.unwrap();
    let erc20 = db.text("SELECT count(*) FROM token_transfers WHERE standard = 'erc20'").await;
    assert_eq!(page["data"].as_array().unwrap().len().to_string(), erc20);
}

#[tokio::test]
async fn a_newcomer_gets_its_share_and_each_exits_when_all_is_done() {
    let (db, mut sites) = (TestDatabase::new().await, Vec::new());
    for chain_id in [101, 102] {
        let mut chain = SimChain::new(chain_id);
        (chain.chain_id, _) = (chain_id, chain.mine(10));
        sites.push((SimNode::start(chain).await.unwrap(), Receiver::start().await));
    }
    let (mut networks, mut streams) = (String::new(), String::new());
    for (name, (node, receiver)) in ["a", "b"].iter().zip(&sites) {
        networks +=
            &format!("{{ name: {name}, rpc: {}, start_block: 0, end_block: 20 }},", node.url());
        streams += &(receiver.stream(&format!("name: {name}, networks: {name}")) + ",");
    }
    let project = Project::new(&db);
    project.write("prism.yaml", format!("networks: [{networks}]\nstreams: [{streams}]"));
    let shares = "SELECT string_agg(count::text, ' ') FROM (SELECT count(*) FROM leases GROUP BY instance) t";
    let first = project.start("run");
    db.await_text(shares, "4").await;
    let second = project.start("run");
    db.await_text(shares, "2 2").await;

    sites.iter().for_each(|(node, _)| drop(node.update(|chain| chain.reorg(3, 13))));
    for mut prism in [first, second] {
        prism.exits_with(0).await;
    }
    for (node, receiver) in &sites {
        db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
        await_delivered(receiver, &node.chain(), 20).await;
    }
    assert_eq!(db.text("SELECT count(*) FROM instances").await, "0");
}

#[tokio::test]
async fn a_standby_serves_the_owners_position_and_all_stop_at_a_newer_schema() {
    let site = Site::new().await;
    let [mut owner, mut standby] = site.start_pair().await;
    for (prism, owning) in [(&owner, 1), (&standby, 0)] {
        let url = format!("{}/metrics", prism.api_url().await);
        eventually("the metrics gave the tip", async || {
            let metrics = reqwest::get(&url).await.unwrap().text().await.unwrap();
            metrics.contains("prism_tip_block{network=\"test\"} 30\n")
                && metrics.contains(&format!("prism_owner{{network=\"test\"}} {owning}\n"))
        })
        .await;
    }
    site.db.execute("INSERT INTO prism_migrations VALUES (999, '', now(), true, '', 0)").await;
    for prism in [&mut owner, &mut standby] {
        prism.exits_with(1).await;
        prism.assert_logged("upgrade prism");
    }
}

#[tokio::test]
async fn a_lone_instance_goes_on_after_its_connections_fall_silent() {
    let site = Site::new().await;
    let mut url = reqwest::Url::parse(&site.db.url).unwrap();
    let gate = Gate::to(url.port().unwrap()).await;
    url.set_port(Some(gate.port)).unwrap();
    let _prism = site.project.start(&format!("run --database-url {url}"));
    site.assert_converges().await;
    site.while_writing("blocks", |chain| chain.mine(3), || gate.black_hole.send_replace(())).await;
    site.assert_converges().await;
}

#[tokio::test]
async fn a_halt_ends_each_bounded_run_though_the_others_stream_trails() {
    let (db, node, receiver) = (TestDatabase::new().await, node(30).await, Receiver::start().await);
    let sections = format!(
        "contracts: {{ name: T, events: 'Ping()', reorg_safe_distance: 5 }}\nstreams: [{}, {}]",
        receiver.stream("name: a"),
        receiver.stream("name: b")
    );
    let project = Project::following(&db, &node, "end_block: 90, finality: 2", &sections);
    let pair = [0; 2].map(|_| project.start("run"));
    db.await_text("SELECT count(DISTINCT instance) FROM leases", 2).await;
    db.await_text("SELECT finalized_block FROM networks", 28).await;
    node.update(|chain| chain.reorg(9, 10));
    for mut prism in pair {
        prism.exits_with(3).await;
    }
}
