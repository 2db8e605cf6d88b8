//! The connection pool, and how every transaction begins.

use std::sync::Arc;

use prism_domain::{
    SecretUrl,
    internal::{InstanceId, Lease},
    ports::StoreError,
};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, postgres::PgPoolOptions,
};

use crate::{
    connect::Server,
    definitions::Definitions,
    sql::{Result, Statement, Tx, query, quoted},
};

/// Writes reach rows by key. Stale statistics must not turn one into a scan of a whole table.
pub(crate) const WRITE_SETTINGS: &str =
    "SET LOCAL lock_timeout = '15s'; SET LOCAL enable_seqscan = off";
pub(crate) const UNSYNCED: &str = "SET LOCAL synchronous_commit = off";
const MAX_CONNECTIONS: u32 = 16;
const DERIVING_CONNECTIONS: u32 = 4;
const QUERYING_CONNECTIONS: u32 = 8;

/// A PostgreSQL schema that holds, or is to hold, prism's tables. Clones share a pool.
#[derive(Debug, Clone)]
pub struct Database {
    pool: PgPool,
    /// For derived tables, so that they take no connection from ingestion.
    deriving_pool: PgPool,
    /// For their queries, which may be slow, and which go on while rows are merged.
    querying_pool: PgPool,
    pub(crate) schema: Arc<str>,
    /// The server's settings that would cut prism's work short.
    time_limits: &'static [&'static str],
    /// SQL that every snapshot begins with.
    pub(crate) read_settings: &'static str,
    /// Names this process's transactions.
    pub(crate) instance: InstanceId,
    /// If set, every transaction begins by checking that this lease has not ended.
    lease: Option<Lease>,
    pub(crate) definitions: Definitions,
}

impl Database {
    /// Connects once, to report a wrong URL at once. Later connections are remade as needed.
    pub async fn connect(url: &SecretUrl, schema: &str) -> Result<Self, StoreError> {
        let server = Server::at(url)?;
        let connection = server.connect().await?;
        server.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let time_limits = time_limits(connection.server_version_num());
        drop(connection.close().await);

        let pool = PgPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(server.timeout)
            .connect_lazy_with(server.options);
        let deriving_pool = sibling(&pool, DERIVING_CONNECTIONS);
        let querying_pool = sibling(&pool, QUERYING_CONNECTIONS);
        let random = getrandom::u64().map_err(|error| StoreError::Refused(error.to_string()))?;
        let (schema, instance) = (schema.into(), InstanceId(random >> 1));
        Ok(Self {
            pool,
            deriving_pool,
            querying_pool,
            schema,
            time_limits,
            read_settings: "",
            instance,
            lease: None,
            definitions: Definitions::default(),
        })
    }

    /// The same schema through a small pool of its own, whose queries are cut short. However busy
    /// its users are, they take no connection from ingestion.
    pub fn for_readers(&self, connections: u32) -> Self {
        let read_settings =
            "SET LOCAL statement_timeout = '5s'; SET LOCAL max_parallel_workers_per_gather = 0";
        Self { read_settings, ..self.with_own_pool(connections) }
    }

    pub(crate) fn with_own_pool(&self, connections: u32) -> Self {
        let pool = sibling(&self.pool, connections);
        Self { deriving_pool: pool.clone(), pool, ..self.clone() }
    }

    pub(crate) fn for_deriving(&self) -> Self {
        Self { pool: self.deriving_pool.clone(), ..self.clone() }
    }

    pub(crate) fn for_querying(&self) -> Self {
        Self { pool: self.querying_pool.clone(), ..self.clone() }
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
        Ok(Tx::reusing(&self.pool, self.opening("READ COMMITTED", "")).await?)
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

    /// A connection for statements that can't be in a transaction. It has no time limits, unless a
    /// pooler refuses to lift them; `SET` would then leak to the pooler's other clients.
    pub(crate) async fn session(&self) -> Result<PgConnection> {
        let lifted = self.time_limits.iter().map(|limit| (limit, 0));
        let options = (*self.pool.connect_options()).clone().options(lifted);
        let patience = self.pool.options().get_acquire_timeout();
        match tokio::time::timeout(patience, options.connect()).await {
            Ok(Ok(connection)) => Ok(connection),
            _ => Ok(self.pool.acquire().await?.detach()),
        }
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
        let lifted: String =
            self.time_limits.iter().map(|limit| format!("SET LOCAL {limit} = 0; ")).collect();
        format!(
            "BEGIN ISOLATION LEVEL {isolation}; {lifted}SET LOCAL application_name = '{name}'; \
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

fn sibling(pool: &PgPool, connections: u32) -> PgPool {
    let options = pool.options().clone().max_connections(connections);
    options.connect_lazy_with((*pool.connect_options()).clone())
}

/// A role may come with these, as on many managed hosts. An index build, a rollback or a migration
/// that outlasts one would do so on every attempt, so prism lifts them and sets its own.
fn time_limits(server_version: Option<u32>) -> &'static [&'static str] {
    match server_version {
        Some(170_000..) => &["statement_timeout", "lock_timeout", "transaction_timeout"],
        _ => &["statement_timeout", "lock_timeout"],
    }
}
