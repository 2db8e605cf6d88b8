//! A backup that is put back in place, faster than `pg_restore` could.

use sqlx::{AssertSqlSafe, query, query_scalar, raw_sql};

use super::support::TestDatabase;

/// All of prism's tables, except those that describe the present partitions and processes, and the
/// derived ones, which a restore leaves to be built again.
const TABLES: &str = "SELECT c.oid::regclass::text FROM pg_class c
    WHERE relnamespace::regnamespace::text IN ('public', 'events') AND relkind IN ('r', 'p')
      AND NOT relispartition AND relname NOT IN ('partitions', 'instances', 'leases') AND relname !~ '^derived_'";
const FORGET_DERIVED: &str =
    "DROP SCHEMA IF EXISTS derived CASCADE; DELETE FROM derived_tables; DELETE FROM derived_builds";

/// Each table's name and rows.
pub(super) struct Backup(Vec<(String, Vec<String>)>);

impl Backup {
    pub(super) async fn take(db: &TestDatabase) -> Self {
        let mut tx = db.pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
        let mut tables = Vec::new();
        for table in query_scalar::<_, String>(TABLES).fetch_all(&mut *tx).await.unwrap() {
            let select = query_scalar(AssertSqlSafe(format!("SELECT t::text FROM {table} t")));
            tables.push((table, select.persistent(false).fetch_all(&mut *tx).await.unwrap()));
        }
        Self(tables)
    }

    /// Writes every row anew, as loading a dump does, and prism notices by that. No write of
    /// prism's may be under way.
    pub(super) async fn restore(&self, db: &TestDatabase) {
        let mut tx = db.pool.begin().await.unwrap();
        raw_sql(FORGET_DERIVED).execute(&mut *tx).await.unwrap();
        for table in query_scalar::<_, String>(TABLES).fetch_all(&mut *tx).await.unwrap() {
            let is_kept = self.0.iter().any(|(name, _)| *name == table);
            let verb = if is_kept { "DELETE FROM" } else { "DROP TABLE" };
            raw_sql(AssertSqlSafe(format!("{verb} {table}"))).execute(&mut *tx).await.unwrap();
        }
        for (table, rows) in &self.0 {
            let insert = format!("INSERT INTO {table} SELECT * FROM unnest($1::text[]::{table}[])");
            let insert = query(AssertSqlSafe(insert)).persistent(false).bind(rows);
            insert.execute(&mut *tx).await.unwrap();
        }
        tx.commit().await.unwrap();
    }
}
