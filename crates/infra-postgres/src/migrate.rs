//! The schema's migrations, embedded in the binary.

use prism_domain::ports::StoreError;
use sqlx::{
    SqlStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

use crate::{
    Database,
    sql::{Error, ReadColumn, Result, Tx, is_passing, query},
};

/// In order. A released one is never edited.
const MIGRATIONS: &[(&str, &str)] = &[
    ("chain", include_str!("../migrations/0001_chain.sql")),
    ("contracts", include_str!("../migrations/0002_contracts.sql")),
    ("streams", include_str!("../migrations/0003_streams.sql")),
    ("leases", include_str!("../migrations/0004_leases.sql")),
    ("restores and coverage", include_str!("../migrations/0005_restores_and_coverage.sql")),
];

impl Database {
    /// Brings the schema up to date, in one transaction. Concurrent callers take turns. The failure
    /// is `Unavailable` only if another attempt may succeed, as after a lost connection.
    pub async fn migrate(&self) -> Result<(), StoreError> {
        if self.is_migrated().await? {
            return Ok(());
        }
        self.apply_migrations().await.map_err(Error::refusing_if_lasting)
    }

    /// Whether there is nothing to migrate. A schema newer than this binary is refused.
    pub async fn is_migrated(&self) -> Result<bool, StoreError> {
        let check = async { self.is_current(&mut self.snapshot().await?).await };
        check.await.map_err(Error::refusing_if_lasting)
    }

    async fn apply_migrations(&self) -> Result<()> {
        let mut tx = self.nestable().await?;
        Self::ensure_schema(&mut tx, &self.schema).await?;
        if self.is_current(&mut tx).await? {
            return Ok(());
        }
        let outcome = migrator().run_direct(None, &mut *tx, false).await;
        // sqlx names its statements, and a pooler would hand them on to another client.
        sqlx::Connection::clear_cached_statements(&mut *tx).await?;
        outcome.map_err(failed)?;
        Ok(tx.commit().await?)
    }

    async fn is_current(&self, tx: &mut Tx) -> Result<bool> {
        let table =
            "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'prism_migrations'";
        if query(table).bind(&*self.schema).fetch_optional(&mut **tx).await?.is_none() {
            return Ok(false);
        }
        let newest = query("SELECT coalesce(max(version), 0) AS version FROM prism_migrations");
        let version = newest.fetch_one(&mut **tx).await?.read("version")?;
        refuse_newer(version)?;
        Ok(version == MIGRATIONS.len() as u64)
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

pub(crate) fn refuse_newer(version: u64) -> Result<(), StoreError> {
    match MIGRATIONS.len() as u64 {
        known if version > known => Err(StoreError::Refused(format!(
            "the database has schema version {version} and this prism knows only {known}; upgrade prism"
        ))),
        _ => Ok(()),
    }
}

fn failed(error: MigrateError) -> Error {
    match error {
        MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _)
            if is_passing(&cause) =>
        {
            cause.into()
        }
        error => StoreError::Refused(format!(
            "migrating failed and changed nothing: {error}. If a table's name is taken, \
             rename that table, or give a new prism a `database.schema` of its own"
        ))
        .into(),
    }
}
