//! The schema's migrations, embedded in the binary.

use prism_domain::ports::StoreError;
use sqlx::{
    SqlStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

use crate::{
    Database,
    sql::{ReadColumn, Result, port, query},
};

/// In order. A released one is never edited.
const MIGRATIONS: &[(&str, &str)] = &[
    ("chain", include_str!("../migrations/0001_chain.sql")),
    ("contracts", include_str!("../migrations/0002_contracts.sql")),
    ("streams", include_str!("../migrations/0003_streams.sql")),
];

impl Database {
    /// Brings the schema up to date, in one transaction. Concurrent callers take turns.
    pub async fn migrate(&self) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.begin("READ COMMITTED", "").await?;
            Self::ensure_schema(&mut tx, &self.schema).await?;
            match self.version(&mut tx).await? {
                version if version == MIGRATIONS.len() as u64 => return Ok(()),
                version if version > MIGRATIONS.len() as u64 => return Err(too_new(version).into()),
                _ => migrator().run_direct(None, &mut *tx, false).await.map_err(failed)?,
            }
            // sqlx names its statements, and a pooler would hand them on to another client.
            sqlx::Connection::clear_cached_statements(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// Whether there is nothing to migrate. A schema newer than this binary is refused.
    pub async fn is_migrated(&self) -> Result<bool, StoreError> {
        match self.version(&mut self.snapshot().await?).await? {
            version if version > MIGRATIONS.len() as u64 => Err(too_new(version)),
            version => Ok(version == MIGRATIONS.len() as u64),
        }
    }

    async fn version(&self, tx: &mut crate::sql::Tx) -> Result<u64> {
        let table =
            "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'prism_migrations'";
        if query(table).bind(&*self.schema).fetch_optional(&mut **tx).await?.is_none() {
            return Ok(0);
        }
        let newest = query("SELECT coalesce(max(version), 0) AS version FROM prism_migrations");
        newest.fetch_one(&mut **tx).await?.read("version")
    }
}

fn migrator() -> Migrator {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
        Migration::new(
            version,
            (*name).into(),
            MigrationType::Simple,
            SqlStr::from_static(sql),
            false,
        )
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    // The default name may be taken by an application that shares the schema.
    migrator.dangerous_set_table_name("prism_migrations");
    migrator.set_locking(false);
    migrator
}

fn too_new(version: u64) -> StoreError {
    StoreError::Refused(format!(
        "the database has schema version {version} and this prism knows only {}; upgrade prism",
        MIGRATIONS.len()
    ))
}

fn failed(error: MigrateError) -> StoreError {
    StoreError::Refused(format!(
        "migrating failed and changed nothing: {error}. If a table's name is taken, \
         give prism a `database.schema` of its own"
    ))
}
