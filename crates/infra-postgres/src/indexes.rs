//! Building indexes.

use futures_util::{StreamExt, TryStreamExt, stream};
use sqlx::{AssertSqlSafe, Connection, raw_sql};

use crate::{
    Database,
    database::UNSYNCED,
    locks::{LockWait, try_lock},
    sql::{ReadColumn, Result, query},
};

/// One of them is usually waiting for the disk.
const PARALLEL_BUILDS: usize = 3;

/// The SQLSTATEs of `statement_timeout`, `lock_timeout` and `transaction_timeout`.
const TIMED_OUT: [&str; 3] = ["57014", "55P03", "25P04"];

/// A plain index build holds up the whole network's writes, which is fine for a second or two.
const QUICK_BUILD_BYTES: u64 = 200 << 20;

/// An index on a table that is being written to. All is SQL, and names its schema.
pub(crate) struct WantedIndex {
    pub table: String,
    pub name: String,
    /// What follows `CREATE INDEX`.
    pub definition: String,
}

impl Database {
    /// Builds those that are missing.
    pub(crate) async fn build_missing(&self, indexes: Vec<WantedIndex>) -> Result<()> {
        let (mut quick, mut gentle) = (Vec::new(), Vec::new());
        for index in indexes {
            let state = query(
                "SELECT pg_relation_size($1::regclass) AS bytes, (SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($2)) AS valid",
            );
            let state = state.bind(&index.table).bind(&index.name);
            let state = state.fetch_one(&mut *self.snapshot().await?).await?;
            match state.read::<Option<bool>>("valid")? {
                Some(true) => {}
                None if state.read::<u64>("bytes")? < QUICK_BUILD_BYTES => {
                    quick.push(format!("CREATE INDEX {}", index.definition))
                }
                _ => gentle.push(index),
            }
        }
        // These first, since the others may wait for as long as a backup takes.
        self.build_in_parallel(quick).await?;
        for WantedIndex { table, name, definition } in gentle {
            self.build_concurrently(&table, &name, &definition).await?;
        }
        Ok(())
    }

    /// Runs `CREATE INDEX IF NOT EXISTS` statements, each in a transaction of its own. They are
    /// durable once a later write is, such as the one that records that they are done.
    pub(crate) async fn build_in_parallel(&self, statements: Vec<String>) -> Result<()> {
        let builds = stream::iter(statements).map(|statement| self.run_unsynced(statement));
        builds.buffer_unordered(PARALLEL_BUILDS).try_collect().await
    }

    /// Builds the index `name` afresh, while `table` is written to. `definition` is what follows
    /// `CREATE INDEX`. All have to name their schemas. No lease fences this, and from a former
    /// owner it is harmless. It waits for every older transaction, such as a backup's.
    pub(crate) async fn build_concurrently(
        &self,
        table: &str,
        name: &str,
        definition: &str,
    ) -> Result<()> {
        let mut wait = LockWait::new(self, format!("building the index {name}"));
        let mut session = self.session().await?;
        // An interrupted build leaves an index that is not valid.
        let statements = [
            format!("DROP INDEX CONCURRENTLY IF EXISTS {name}"),
            format!("CREATE INDEX CONCURRENTLY {definition}"),
        ];
        let build = async {
            for statement in statements.clone() {
                raw_sql(AssertSqlSafe(statement)).execute(&mut session).await?;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = build => outcome,
            never = wait.watch(&statements) => match never {},
        };
        drop(session.close().await);
        match outcome {
            Ok(()) => Ok(()),
            // Behind a pooler, only a transaction can lift the role's time limits.
            Err(sqlx::Error::Database(error))
                if error.code().is_some_and(|code| TIMED_OUT.contains(&&*code)) =>
            {
                let cause = error.message();
                tracing::warn!("building {name} again, while writes to its table wait: {cause}");
                self.drop_index(table, name, &mut wait).await?;
                self.run_unsynced(format!("CREATE INDEX {definition}")).await
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn drop_index(&self, table: &str, name: &str, wait: &mut LockWait<'_>) -> Result<()> {
        let tables = [table.to_owned()];
        loop {
            let mut tx = self.write_with(UNSYNCED).await?;
            if try_lock(&mut tx, &tables).await? {
                query(AssertSqlSafe(format!("DROP INDEX IF EXISTS {name}")))
                    .execute(&mut *tx)
                    .await?;
                return Ok(tx.commit().await?);
            }
            drop(tx);
            wait.pause(&tables).await?;
        }
    }

    async fn run_unsynced(&self, statement: String) -> Result<()> {
        let mut tx = self.write_with(UNSYNCED).await?;
        query(AssertSqlSafe(statement)).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }
}
