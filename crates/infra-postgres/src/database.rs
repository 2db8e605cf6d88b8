//! The connection pool, and how every transaction begins.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use prism_domain::{InstanceId, Lease, SecretUrl, ports::StoreError};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use crate::sql::{Result, Statement, Tx, query, quoted};

/// Writes reach rows by key. Stale statistics must not turn one into a scan of a whole table.
const WRITE_SETTINGS: &str = "SET LOCAL lock_timeout = '15s'; SET LOCAL enable_seqscan = off";
pub(crate) const UNSYNCED: &str = "SET LOCAL synchronous_commit = off";
/// One of them is usually waiting for the disk.
const PARALLEL_BUILDS: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONNECTIONS: u32 = 16;

/// A PostgreSQL schema that holds, or is to hold, prism's tables. Clones share a pool.
#[derive(Debug, Clone)]
pub struct Database {
    pool: PgPool,
    pub(crate) schema: Arc<str>,
    /// SQL that every snapshot begins with.
    read_settings: &'static str,
    /// Names this process's transactions.
    pub(crate) instance: InstanceId,
    /// If set, every transaction begins by checking that this lease has not ended.
    lease: Option<Lease>,
}

impl Database {
    /// Connects once, to report a wrong URL at once. Later connections are remade as needed.
    pub async fn connect(url: &SecretUrl, schema: &str) -> Result<Self, StoreError> {
        let describe = |error: &dyn std::fmt::Display| {
            format!("can't connect to {url}: {}", url.redact(&error.to_string()))
        };
        let options = url
            .expose()
            .parse::<PgConnectOptions>()
            .map_err(|error| StoreError::Refused(describe(&error)))?
            // PgBouncer refuses this start-up parameter, and prism has no floats.
            .extra_float_digits(None)
            .application_name("prism")
            .disable_statement_logging();

        match tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await {
            Ok(Ok(connection)) => drop(connection.close().await),
            Ok(Err(error)) if is_lasting(&error) => {
                return Err(StoreError::Refused(describe(&cause(&error))));
            }
            Ok(Err(error)) => return Err(StoreError::Unavailable(describe(&error))),
            Err(elapsed) => return Err(StoreError::Unavailable(describe(&elapsed))),
        }
        let pool = PgPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(CONNECT_TIMEOUT)
            .connect_lazy_with(options);
        let random = getrandom::u64().map_err(|error| StoreError::Refused(describe(&error)))?;
        let instance = InstanceId(random >> 1);
        Ok(Self { pool, schema: schema.into(), read_settings: "", instance, lease: None })
    }

    /// The same schema through a small pool of its own, whose queries are cut short. However busy
    /// its users are, they take no connection from ingestion.
    pub fn for_readers(&self, connections: u32) -> Self {
        let read_settings =
            "SET LOCAL statement_timeout = '5s'; SET LOCAL max_parallel_workers_per_gather = 0";
        Self { read_settings, ..self.with_own_pool(connections) }
    }

    pub(crate) fn with_own_pool(&self, connections: u32) -> Self {
        let options = self.pool.options().clone().max_connections(connections);
        let pool = options.connect_lazy_with((*self.pool.connect_options()).clone());
        Self { pool, ..self.clone() }
    }

    pub(crate) fn under(&self, lease: Lease) -> Self {
        Self { lease: Some(lease), ..self.clone() }
    }

    /// What `pg_stat_activity` shows during its transactions.
    pub(crate) fn application_name(&self) -> String {
        format!("prism {} {}", self.instance.0, self.lease.map_or(0, |lease| lease.token))
    }

    /// A transaction that writes. It gives up rather than queue for ever behind a lock.
    pub(crate) async fn write(&self) -> Result<Tx> {
        self.write_with("").await
    }

    /// `settings` are SQL, and override the usual ones.
    pub(crate) async fn write_with(&self, settings: &str) -> Result<Tx> {
        let opening = self.opening("READ COMMITTED", &format!("{WRITE_SETTINGS}; {settings}"));
        self.fence(Tx::hanging_up(&self.pool, opening).await?, "FOR KEY SHARE").await
    }

    /// A transaction that sqlx knows of, so that those it begins inside become savepoints.
    pub(crate) async fn nestable(&self) -> Result<Tx> {
        Tx::reusing(&self.pool, self.opening("READ COMMITTED", "")).await
    }

    /// Runs one statement that writes.
    pub(crate) async fn execute(&self, statement: Statement<'_>) -> Result<()> {
        self.rows_changed_by(statement).await.map(drop)
    }

    /// Runs a compare-and-set.
    pub(crate) async fn execute_or_conflict(&self, statement: Statement<'_>) -> Result<()> {
        match self.rows_changed_by(statement).await? {
            0 => Err(StoreError::Conflict.into()),
            _ => Ok(()),
        }
    }

    async fn rows_changed_by(&self, statement: Statement<'_>) -> Result<u64> {
        let mut tx = self.write().await?;
        let rows = statement.execute(&mut *tx).await?.rows_affected();
        tx.commit().await?;
        Ok(rows)
    }

    /// Runs `CREATE INDEX IF NOT EXISTS` statements, each in a transaction of its own. They are
    /// durable once a later write is, such as the one that records that they are done.
    pub(crate) async fn build_in_parallel(&self, statements: Vec<String>) -> Result<()> {
        let build = |statement| async move {
            let mut tx = self.write_with(UNSYNCED).await?;
            query(AssertSqlSafe(statement)).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        };
        stream::iter(statements).map(build).buffer_unordered(PARALLEL_BUILDS).try_collect().await
    }

    /// Runs a statement that can't be in a transaction. It has to name its schemas, and no lease
    /// fences it, so it has to be harmless from a former owner.
    pub(crate) async fn execute_alone(&self, statement: String) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&self.pool).await?;
        Ok(())
    }

    /// Creates a schema unless it exists. Whoever else does so waits until `tx` ends.
    pub(crate) async fn ensure_schema(tx: &mut Tx, name: &str) -> Result<()> {
        // sqlx's own lock for migrations belongs to a session, which a pooler would not keep.
        query("SELECT pg_advisory_xact_lock(hashtext('prism'), hashtext($1))")
            .bind(name)
            .execute(&mut **tx)
            .await?;
        // `IF NOT EXISTS` would need the right to create schemas even when it has nothing to do.
        if query("SELECT FROM pg_namespace WHERE nspname = $1")
            .bind(name)
            .fetch_optional(&mut **tx)
            .await?
            .is_none()
        {
            query(AssertSqlSafe(format!("CREATE SCHEMA {}", quoted(name))))
                .execute(&mut **tx)
                .await?;
        }
        Ok(())
    }

    /// A transaction whose statements all see one snapshot.
    pub(crate) async fn snapshot(&self) -> Result<Tx> {
        self.snapshot_with(self.read_settings).await
    }

    pub(crate) async fn snapshot_with(&self, settings: &str) -> Result<Tx> {
        let opening = self.opening("REPEATABLE READ READ ONLY", settings);
        self.fence(Tx::reusing(&self.pool, opening).await?, "").await
    }

    fn opening(&self, isolation: &str, settings: &str) -> String {
        let (schema, name) = (quoted(&self.schema), self.application_name());
        format!(
            "BEGIN ISOLATION LEVEL {isolation}; SET LOCAL application_name = '{name}'; \
             SET LOCAL search_path = {schema}; SET LOCAL jit = off; \
             SET LOCAL idle_in_transaction_session_timeout = '30s'; {settings}"
        )
    }

    async fn fence(&self, mut tx: Tx, lock: &str) -> Result<Tx> {
        let Some(Lease { owner: InstanceId(owner), token }) = self.lease else { return Ok(tx) };
        let check =
            format!("SELECT FROM leases WHERE token = {token} AND instance = {owner} {lock}");
        match sqlx::raw_sql(AssertSqlSafe(check)).execute(&mut *tx).await?.rows_affected() {
            0 => Err(StoreError::Unavailable("this instance's lease has ended".into()).into()),
            _ => Ok(tx),
        }
    }
}

/// The server's own words, without the line of its source code that sqlx would add.
fn cause(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

/// Whether waiting won't help: bad credentials, no such database, or TLS that can't be agreed.
fn is_lasting(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| code.starts_with("28") || code == "3D000")
        }
        sqlx::Error::Io(error) => error.kind() == std::io::ErrorKind::InvalidData,
        _ => true,
    }
}
