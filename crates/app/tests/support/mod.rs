//! A real database for each test. The library's tests and the binary's both use it.
#![allow(dead_code, reason = "each of the two test binaries uses a part")]

pub(crate) mod event_source;
pub(crate) mod lake;
pub(crate) mod manual;
pub(crate) mod provider;

use std::{
    collections::BTreeMap,
    fs::Permissions,
    io::Write,
    os::unix::fs::PermissionsExt,
    time::{Duration, Instant},
};

use prism_private_postgres::PrivateServer;
use prism_testkit::{Row, SimChain, Tables};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, postgres::PgPoolOptions, raw_sql};

/// Reached only by a test that is failing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const DEFAULT_TABLES: [&str; 6] = [
    "blocks",
    "transactions",
    "failed_transactions",
    "large_transfers",
    "token_transfers",
    "accounts",
];

/// Waits until `check` holds.
pub(crate) async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !check().await {
        assert!(started.elapsed() < PATIENCE, "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A new database on a server that all tests share. Both go when their last user does.
pub(crate) struct TestDatabase {
    pub url: String,
    pub pool: PgPool,
    name: String,
    server: PrivateServer,
}

impl TestDatabase {
    pub(crate) async fn new() -> Self {
        let home = std::env::temp_dir().join(format!("prism-tests-{}", nix::unistd::getuid()));
        let server = PrivateServer::start(&home).await.unwrap();
        let name = format!("test_{:x}", fastrand::u64(..));
        let mut admin = PgConnection::connect(server.url().expose()).await.unwrap();
        // No test cuts the machine's power.
        for statement in [
            "ALTER SYSTEM SET fsync = off",
            "SELECT pg_reload_conf()",
            &format!("CREATE DATABASE {name}"),
        ] {
            raw_sql(AssertSqlSafe(statement)).execute(&mut admin).await.unwrap();
        }
        let url = server.url().expose().replace("/postgres?", &format!("/{name}?"));
        let pool = PgPoolOptions::new().max_connections(3).connect(&url).await.unwrap();
        Self { url, pool, name, server }
    }

    /// With a `url` whose role logs in by MD5. SCRAM is slow by design, and slower unoptimized.
    pub(crate) async fn with_cheap_logins(mut self) -> Self {
        // A role whose password is stored for SCRAM goes on using that.
        let rules = self.server.data_dir().join("pg_hba.conf");
        let mut draft = tempfile::NamedTempFile::new_in(self.server.data_dir()).unwrap();
        draft.write_all(b"host all all 127.0.0.1/32 md5\n").unwrap();
        draft.as_file().set_permissions(Permissions::from_mode(0o644)).unwrap();
        draft.persist(rules).unwrap();
        let (_, password) = self.server.url().credentials().unwrap();
        self.execute(&format!(
            "SELECT pg_reload_conf(); SET LOCAL password_encryption = 'md5';
             DO $$ BEGIN CREATE ROLE cheap SUPERUSER LOGIN PASSWORD '{}';
                   EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$",
            password.expose()
        ))
        .await;
        self.url = self.url.replace("//prism:", "//cheap:");
        self
    }

    pub(crate) async fn execute(&self, sql: &str) {
        raw_sql(AssertSqlSafe(sql))
            .execute(&self.pool)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    /// The one value that `select` gives, as text; empty for NULL, or while its table is missing.
    pub(crate) async fn text(&self, select: &str) -> String {
        let query =
            sqlx::query_scalar(AssertSqlSafe(format!("SELECT coalesce(({select})::text, '')")));
        match query.persistent(false).fetch_one(&self.pool).await {
            Err(sqlx::Error::Database(error)) if error.code().unwrap() == "42P01" => String::new(),
            outcome => outcome.unwrap_or_else(|error| panic!("{select}: {error}")),
        }
    }

    pub(crate) async fn await_text(&self, select: &str, expected: impl ToString) {
        let expected = expected.to_string();
        eventually(&format!("`{select}` gave {expected}"), async || {
            self.text(select).await == expected
        })
        .await;
    }

    /// Waits until `count` connections are held up by a lock.
    pub(crate) async fn await_lock_waiters(&self, count: u32) {
        let waiters = "SELECT count(*) FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event_type = 'Lock'";
        self.await_text(waiters, count).await;
    }

    /// Waits until the stored tip is the chain's head.
    pub(crate) async fn await_head(&self, chain: &SimChain) {
        let select = format!(
            "SELECT encode(tip_hash, 'hex') FROM networks WHERE chain_id = {}",
            chain.chain_id
        );
        self.await_text(&select, format!("{:x}", chain.head().hash)).await;
    }

    /// Each reorg as `source:fork+depth`.
    pub(crate) async fn reorgs(&self) -> String {
        self.text("SELECT string_agg(source || ':' || fork_block || '+' || depth, ' ' ORDER BY epoch) FROM reorgs").await
    }

    /// One chain's rows, from one snapshot.
    pub(crate) async fn dump(&self, chain_id: u64, tables: &[&str]) -> Tables {
        let select = |table: &&str| {
            format!(
                "SELECT '{table}', (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(to_jsonb(t) - 'chain_id')
                                    WHERE value IS NOT NULL)::text
                 FROM {table} t WHERE chain_id = {chain_id}"
            )
        };
        let all = tables.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let rows = sqlx::query_as::<_, (String, String)>(AssertSqlSafe(all)).persistent(false);
        // At a lower isolation, a partition that is attached while the query is planned is missed.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK {} IN ACCESS SHARE MODE",
            tables.join(", ")
        );
        let (mut tx, mut dump) =
            (self.pool.begin_with(AssertSqlSafe(begin)).await.unwrap(), Tables::default());
        for (table, json) in rows.fetch_all(&mut *tx).await.unwrap() {
            let row: BTreeMap<String, String> = serde_json::from_str(&json).unwrap();
            let tidy = |(column, value): (String, String)| {
                (column, value.replace("\\x", "0x").replace("+00:00", "Z"))
            };
            dump.insert(&table, row.into_iter().map(tidy).collect::<Row>());
        }
        dump
    }

    /// Fails unless `tables` hold the chain from block `first` on.
    pub(crate) async fn assert_holds(&self, chain: &SimChain, first: u64, tables: &[&str]) {
        let blocks: Vec<_> =
            chain.blocks().iter().filter(|block| block.number >= first).cloned().collect();
        let difference = self
            .dump(chain.chain_id, tables)
            .await
            .difference_from(&Tables::traced(&blocks).only(tables));
        assert!(difference.is_none(), "the tables differ from the chain:\n{}", difference.unwrap());
    }

    /// Makes every `operation` on `table` fail, until [`repair`](Self::repair).
    pub(crate) async fn sabotage(&self, operation: &str, table: &str) {
        self.execute(&format!(
            "CREATE OR REPLACE FUNCTION sabotage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'sabotaged'; END $$;
             CREATE OR REPLACE TRIGGER sabotage AFTER {operation} ON {table} EXECUTE FUNCTION sabotage()"
        ))
        .await;
    }

    pub(crate) async fn repair(&self) {
        self.execute("DROP FUNCTION IF EXISTS sabotage CASCADE").await;
    }

    pub(crate) async fn cut_connections(&self) {
        self.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'prism%'").await;
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        let (url, drop_database) =
            (self.server.url().clone(), format!("DROP DATABASE {} WITH (FORCE)", self.name));
        let cleanup = std::thread::spawn(move || {
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                let mut admin = PgConnection::connect(url.expose()).await.unwrap();
                raw_sql(AssertSqlSafe(drop_database)).execute(&mut admin).await.unwrap();
            });
        });
        let _ = cleanup.join();
    }
}
