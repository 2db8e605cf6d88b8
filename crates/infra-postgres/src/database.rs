//! The connection pool, and how every transaction begins.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use prism_domain::{SecretUrl, ports::StoreError};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use crate::sql::{Result, Statement, Tx, query, quoted};

/// Writes reach rows by key. Stale statistics must not turn one into a scan of a whole table.
const WRITE_SETTINGS: &str = "SET LOCAL lock_timeout = '15s'; SET LOCAL enable_seqscan = off";
const PARALLEL_BUILDS: usize = 2;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONNECTIONS: u32 = 16;
const READER_CONNECTIONS: u32 = 6;

/// A PostgreSQL schema that holds, or is to hold, prism's tables. Clones share a pool.
#[derive(Debug, Clone)]
pub struct Database {
    pool: PgPool,
    pub(crate) schema: Arc<str>,
    /// SQL that every snapshot begins with.
    read_settings: &'static str,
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
        Ok(Self { pool, schema: schema.into(), read_settings: "" })
    }

    /// The same schema through a small pool of its own, whose queries are cut short. However busy
    /// its users are, they take no connection from ingestion.
    pub fn for_readers(&self) -> Self {
        let options = self.pool.options().clone().max_connections(READER_CONNECTIONS);
        let pool = options.connect_lazy_with((*self.pool.connect_options()).clone());
        let read_settings =
            "SET LOCAL statement_timeout = '5s'; SET LOCAL max_parallel_workers_per_gather = 0";
        Self { pool, schema: self.schema.clone(), read_settings }
    }

    /// A transaction that writes. It gives up rather than queue for ever behind a lock.
    pub(crate) async fn write(&self) -> Result<Tx> {
        Tx::hanging_up(&self.pool, self.opening("READ COMMITTED", WRITE_SETTINGS)).await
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

    /// Runs `CREATE INDEX IF NOT EXISTS` statements, each in a transaction of its own.
    pub(crate) async fn build_in_parallel(&self, statements: Vec<String>) -> Result<()> {
        let build = |statement| self.execute(query(AssertSqlSafe(statement)));
        stream::iter(statements).map(build).buffer_unordered(PARALLEL_BUILDS).try_collect().await
    }

    /// Runs a statement that can't be in a transaction. It has to name its schemas.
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
        self.begin("REPEATABLE READ READ ONLY", self.read_settings).await
    }

    pub(crate) async fn begin(&self, isolation: &str, settings: &str) -> Result<Tx> {
        Tx::reusing(&self.pool, self.opening(isolation, settings)).await
    }

    fn opening(&self, isolation: &str, settings: &str) -> String {
        let schema = quoted(&self.schema);
        format!(
            "BEGIN ISOLATION LEVEL {isolation}; SET LOCAL search_path = {schema}; \
             SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = '30s'; {settings}"
        )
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
