//! Real restores and failovers, and the restarts that are neither.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use prism_private_postgres::PrivateServer;
use prism_testkit::SimNode;
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};
use tempfile::TempDir;
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    pgbouncer::PgBouncer,
    project::{Project, node},
    servers::Receiver,
    streams::await_delivered,
    support::{TestDatabase, eventually},
};

async fn succeed(command: &mut Command) {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A server of one test's own.
struct Cluster {
    server: PrivateServer,
    home: TempDir,
}

impl Cluster {
    fn home() -> TempDir {
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap()
    }

    async fn start(home: TempDir) -> Self {
        Self { server: PrivateServer::start(home.path()).await.unwrap(), home }
    }

    fn url(&self) -> &str {
        self.server.url().expose()
    }

    fn port(&self) -> u16 {
        reqwest::Url::parse(self.url()).unwrap().port().unwrap()
    }

    async fn execute(&self, sql: &str) {
        let mut connection = PgConnection::connect(self.url()).await.unwrap();
        raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    }

    /// Starts a base backup. As a standby, it is cut off from its primary and falls behind.
    async fn copy(&self, as_standby: bool) -> Self {
        let home = Self::home();
        let (folder, data) = (home.path().join("postgres"), home.path().join("postgres/data"));
        let options = ["--checkpoint=fast", "--no-sync", "--dbname", self.url(), "--pgdata"];
        succeed(Command::new("pg_basebackup").args(options).arg(&data)).await;
        if as_standby {
            fs::write(data.join("standby.signal"), "").unwrap();
        }
        fs::copy(self.home.path().join("pgpass"), home.path().join("pgpass")).unwrap();
        let mut chown = Command::new("chown");
        succeed(chown.args(["-R", "--reference"]).arg(self.server.data_dir()).arg(folder)).await;
        Self::start(home).await
    }

    /// `SIGINT` shuts it down cleanly, and `SIGQUIT` leaves it to crash recovery.
    async fn restart_after(&self, signal: Signal) {
        let pid_file = self.server.data_dir().join("postmaster.pid");
        let pid = fs::read_to_string(&pid_file).unwrap().lines().next().unwrap().parse().unwrap();
        kill(Pid::from_raw(pid), signal).unwrap();
        eventually("the server stopped", async || !pid_file.exists()).await;
        self.server.revive().await.unwrap();
    }
}

/// One address for whichever server is the primary. A change of `port` cuts its connections.
async fn primary_address(port: watch::Receiver<u16>) -> (u16, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().port();
    let task = tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut port = port.clone();
            let server = *port.borrow_and_update();
            let mut far = TcpStream::connect(("127.0.0.1", server)).await.unwrap();
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            tokio::spawn(async move {
                tokio::select! {
                    _ = port.changed() => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    (address, AbortOnDropHandle::new(task))
}

/// A chain, and a consumer of one stream.
struct Site {
    node: SimNode,
    receiver: Receiver,
    project: Project,
}

impl Site {
    async fn new() -> Self {
        let (node, receiver) = (node(20).await, Receiver::start().await);
        let project = Project::without_database();
        let config = format!(
            "networks: {{ name: test, rpc: {}, start_block: 0, poll_interval_ms: 20, finality: 10 }}\n\
             streams: [{}, {{ name: files, type: csv, path: out }}]",
            node.url(),
            receiver.stream("notify_finalized: true"),
        );
        project.write("prism.yaml", config);
        Self { node, receiver, project }
    }

    fn start(&self, url: &str) -> crate::project::Prism {
        self.project.start(&format!("run --database-url {url}"))
    }

    async fn await_chain(&self) {
        let chain = self.node.chain();
        await_delivered(&self.receiver, &chain, chain.head().number).await;
    }

    async fn fork(&self, depth: u64) {
        self.node.update(|chain| chain.reorg(depth, depth + 1));
        self.await_chain().await;
    }

    /// Fails unless the consumer has heard of this many restores, each from a store of its own.
    fn assert_restores(&self, count: usize) {
        let consumer = &self.receiver.inbox().consumer;
        let distinct = |field: &str, restores_only: bool| {
            let messages = consumer.received.iter();
            let messages = messages.filter(|it| !restores_only || it["source"] == "restore");
            messages.map(|it| &it[field]).collect::<std::collections::HashSet<_>>().len()
        };
        assert_eq!((distinct("id", true), distinct("store", false)), (count, count + 1));
    }
}

#[tokio::test]
#[ignore = "needs pg_dump and pg_restore; `cargo xtask test` runs it"]
async fn replicas_that_start_on_a_restored_dump_tell_of_it_once() {
    let (old, new, site) =
        (TestDatabase::new().await, TestDatabase::new().await, Site::new().await);
    let dump = site.project.path().join("prism.dump");
    let mut prism = site.start(&old.url);
    site.await_chain().await;
    succeed(Command::new("pg_dump").args(["-Fc", &old.url, "--file"]).arg(&dump)).await;
    for depth in [6, 5, 4] {
        site.fork(depth).await;
    }
    prism.stop().await;

    // Into another database, and then over that one.
    for restores in 1..=2 {
        new.execute("DROP SCHEMA IF EXISTS public, events CASCADE; CREATE SCHEMA public").await;
        succeed(Command::new("pg_restore").args(["--dbname", &new.url]).arg(&dump)).await;
        let mut replicas = [(); 3].map(|()| site.start(&new.url));
        site.fork(3).await;
        new.await_text(
            "SELECT count(*) FROM stream_cursors JOIN networks USING (chain_id, epoch)",
            2,
        )
        .await;
        for replica in &mut replicas {
            replica.kill().await;
        }
        site.assert_restores(restores);
    }
    let file = fs::read_to_string(site.project.path().join("out/test/invalidations.csv")).unwrap();
    assert!(file.lines().next().unwrap().ends_with(",message_id,store,source"));
    assert!(file.lines().any(|line| line.ends_with(",restore")));
}

#[tokio::test]
#[ignore = "needs pg_basebackup and pgbouncer; `cargo xtask test` runs it"]
async fn a_failover_is_noticed_while_running_through_a_pooler_as_a_plain_role() {
    let (primary, site) = (Cluster::start(Cluster::home()).await, Site::new().await);
    primary.execute("CREATE ROLE plain LOGIN PASSWORD 'secret'").await;
    primary.execute("CREATE DATABASE plain OWNER plain").await;
    let port = watch::Sender::new(primary.port());
    let (address, _task) = primary_address(port.subscribe()).await;
    let url = format!("postgres://plain:secret@127.0.0.1:{address}/plain?sslmode=disable");
    let pooler = PgBouncer::in_front_of(&url).await;
    let prism = site.start(&pooler.url);
    site.await_chain().await;
    let standby = primary.copy(true).await;
    for depth in [6, 5, 4] {
        site.fork(depth).await;
    }
    site.assert_restores(0);

    standby.execute("SELECT pg_promote()").await;
    port.send_replace(standby.port());
    site.fork(3).await;
    site.assert_restores(1);
    prism.assert_logged("the database was restored or has failed over");
}

#[tokio::test]
#[ignore = "needs pg_basebackup; `cargo xtask test` runs it"]
async fn a_base_backup_is_a_restore_and_a_restart_a_crash_or_a_vacuum_is_none() {
    let (original, site) = (Cluster::start(Cluster::home()).await, Site::new().await);
    let mut prism = site.start(original.url());
    site.await_chain().await;
    let copy = original.copy(false).await;
    original.execute("VACUUM (FULL, FREEZE) prism_migrations, store_identity").await;
    for (signal, depth) in [(Signal::SIGINT, 6), (Signal::SIGQUIT, 5)] {
        original.restart_after(signal).await;
        site.fork(depth).await;
    }
    prism.stop().await;
    let mut prism = site.start(original.url());
    site.fork(4).await;
    prism.stop().await;
    site.assert_restores(0);

    let _prism = site.start(copy.url());
    site.fork(3).await;
    copy.restart_after(Signal::SIGQUIT).await;
    site.fork(2).await;
    site.assert_restores(1);
}
