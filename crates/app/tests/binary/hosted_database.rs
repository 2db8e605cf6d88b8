//! A database as others run it: with limits on prism's role, and connections that break.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use reqwest::Url;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    project::{Project, node},
    support::{DEFAULT_TABLES, TestDatabase, eventually},
};

const CONTRACT: &str = "contracts: { name: Coin, events: 'Ping(address indexed who)' }";

/// Makes `db.url` that of a new role, which may create nothing, and returns its name.
async fn switch_role(db: &mut TestDatabase) -> String {
    let role = format!("role_{:x}", fastrand::u64(..));
    let mut url = Url::parse(&db.url).unwrap();
    db.execute(&format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", url.password().unwrap())).await;
    url.set_username(&role).unwrap();
    db.url = url.into();
    role
}

/// Every index build outlasts the limits of the role that `db.url` then has.
async fn limit_time(db: &mut TestDatabase) {
    let role = switch_role(db).await;
    db.execute(&format!(
        "ALTER ROLE {role} SUPERUSER;
         ALTER ROLE {role} SET statement_timeout = '300ms';
         ALTER ROLE {role} SET lock_timeout = '1ms';
         ALTER ROLE {role} SET idle_in_transaction_session_timeout = '1ms';
         CREATE FUNCTION dawdle() RETURNS event_trigger LANGUAGE plpgsql
         AS $$ BEGIN PERFORM pg_sleep(0.4); END $$;
         CREATE EVENT TRIGGER dawdle ON ddl_command_start WHEN TAG IN ('CREATE INDEX')
         EXECUTE FUNCTION dawdle()"
    ))
    .await;
    // PostgreSQL has this from version 17 on.
    if !db.text("current_setting('transaction_timeout', true)").await.is_empty() {
        db.execute(&format!("ALTER ROLE {role} SET transaction_timeout = '300ms'")).await;
    }
}

/// Migrates and builds indexes in every way that prism has. Returns the last run's log.
async fn build_every_index(db: &TestDatabase) -> String {
    let node = node(30).await;
    let project = Project::following(db, &node, "end_block: 30, finality: 2", CONTRACT);
    for mut prism in [0; 2].map(|_| project.start("migrate")) {
        prism.exits_with(0).await;
    }
    project.run("run", 0).await;
    assert_eq!(db.text("SELECT bool_and(indexed) FROM partitions").await, "true");

    // An interrupted build is redone as a large table's is, outside a transaction.
    let lookups = "indrelid = 'events.coin_ping'::regclass AND NOT indisprimary";
    db.execute(&format!("UPDATE pg_index SET indisvalid = false WHERE {lookups}")).await;
    let log = project.run("run", 0).await.log();
    assert_eq!(
        db.text(&format!("SELECT bool_and(indisvalid) FROM pg_index WHERE {lookups}")).await,
        "true"
    );
    log
}

#[tokio::test]
async fn a_roles_time_limits_cancel_no_migration_and_no_index_build() {
    let mut db = TestDatabase::new().await;
    limit_time(&mut db).await;
    let log = build_every_index(&db).await;
    assert!(!log.contains("timeout"), "{log}");
}

#[tokio::test]
#[ignore = "needs pgbouncer; `cargo xtask test` runs it"]
async fn behind_a_pooler_a_cancelled_index_build_is_redone_in_a_transaction() {
    let mut db = TestDatabase::new().await;
    limit_time(&mut db).await;
    let pooler = crate::pgbouncer::PgBouncer::start(&db).await;
    db.url = pooler.url.clone();
    let log = build_every_index(&db).await;
    assert!(log.contains("while writes to its table wait"), "{log}");
}

/// A way to the server on which the nth connection breaks at its nth request, until it is mended.
/// So one connection or another breaks at every step of start-up.
struct BreakingLink {
    mended: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl BreakingLink {
    async fn before(db: &mut TestDatabase) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = Url::parse(&db.url).unwrap();
        let port = url.port().unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        db.url = url.into();
        let mended = Arc::<AtomicBool>::default();
        let flag = mended.clone();
        let task = tokio::spawn(async move {
            for requests in 0u64.. {
                let (client, _) = listener.accept().await.unwrap();
                tokio::spawn(Self::relay(client, port, requests, flag.clone()));
            }
        });
        Self { mended, _task: AbortOnDropHandle::new(task) }
    }

    async fn relay(mut client: TcpStream, port: u16, requests: u64, mended: Arc<AtomicBool>) {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
        let ((mut asks, mut hears), (mut answers, mut told)) = (client.split(), server.split());
        let forward = async {
            let (mut buffer, mut sent) = (vec![0; 1 << 16], 0);
            while let Ok(length @ 1..) = asks.read(&mut buffer).await
                && (sent < requests || mended.load(Ordering::Relaxed))
                && told.write_all(&buffer[..length]).await.is_ok()
            {
                sent += 1;
            }
        };
        tokio::select! {
            () = forward => {}
            _ = tokio::io::copy(&mut answers, &mut hears) => {}
        }
    }
}

#[tokio::test]
async fn a_connection_lost_at_any_step_of_start_up_is_made_again() {
    let (mut db, node) = (TestDatabase::new().await, node(5).await);
    let link = BreakingLink::before(&mut db).await;
    let project = Project::following(&db, &node, "end_block: 5", "");
    let mut prism = project.start("run");
    eventually("prism had started", async || {
        assert!(!prism.log().contains("error: "), "it gave up");
        prism.log().contains("the API are at")
    })
    .await;
    link.mended.store(true, Ordering::Relaxed);
    prism.exits_with(0).await;
    prism.assert_logged("waiting for the database");
    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
}

#[tokio::test]
async fn a_migration_that_the_server_ends_is_made_again() {
    let db = TestDatabase::new().await;
    db.execute(
        "CREATE SEQUENCE tables_made;
         CREATE FUNCTION quit() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('tables_made') = 5 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
         END $$;
         CREATE EVENT TRIGGER quit ON ddl_command_start WHEN TAG IN ('CREATE TABLE')
         EXECUTE FUNCTION quit()",
    )
    .await;
    Project::new(&db).run("migrate", 0).await.assert_logged("waiting for the database");
    assert_eq!(db.text("SELECT count(*) FROM blocks").await, "0");
}

#[tokio::test]
async fn start_up_does_not_wait_for_a_missing_privilege() {
    let (mut db, node) = (TestDatabase::new().await, node(0).await);
    switch_role(&mut db).await;
    let project = Project::following(&db, &node, "", "database: { schema: own }");
    let prism = project.run("run", 1).await;
    prism.assert_logged("error: database: permission denied");
    assert!(!prism.log().contains("waiting"));
}
