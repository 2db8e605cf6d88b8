//! Building indexes.

use futures_util::{StreamExt, TryStreamExt, stream};
use sqlx::{AssertSqlSafe, Connection, raw_sql};

use crate::{
    Database,
    database::UNSYNCED,
    sql::{Result, query},
};

/// One of them is usually waiting for the disk.
const PARALLEL_BUILDS: usize = 3;

/// The SQLSTATEs of `statement_timeout`, `lock_timeout` and `transaction_timeout`.
const TIMED_OUT: [&str; 3] = ["57014", "55P03", "25P04"];

impl Database {
    /// Runs `CREATE INDEX IF NOT EXISTS` statements, each in a transaction of its own. They are
    /// durable once a later write is, such as the one that records that they are done.
    pub(crate) async fn build_in_parallel(&self, statements: Vec<String>) -> Result<()> {
        let builds = stream::iter(statements).map(|statement| self.run_unsynced(statement));
        builds.buffer_unordered(PARALLEL_BUILDS).try_collect().await
    }

    /// Builds the index `name` afresh, while its table is written to. `definition` is what follows
    /// `CREATE INDEX`. Both have to name their schemas. No lease fences this, and from a former
    /// owner it is harmless.
    pub(crate) async fn build_concurrently(&self, name: &str, definition: &str) -> Result<()> {
        let mut session = self.session().await?;
        let build = async {
            // An interrupted build leaves an index that is not valid.
            let drop = format!("DROP INDEX CONCURRENTLY IF EXISTS {name}");
            raw_sql(AssertSqlSafe(drop)).execute(&mut session).await?;
            let create = format!("CREATE INDEX CONCURRENTLY {definition}");
            raw_sql(AssertSqlSafe(create)).execute(&mut session).await
        };
        let outcome = build.await;
        drop(session.close().await);
        match outcome {
            Ok(_) => Ok(()),
            // Behind a pooler, only a transaction can lift the role's time limits.
            Err(sqlx::Error::Database(error))
                if error.code().is_some_and(|code| TIMED_OUT.contains(&&*code)) =>
            {
                let cause = error.message();
                tracing::warn!("building {name} again, while writes to its table wait: {cause}");
                self.run_unsynced(format!("DROP INDEX IF EXISTS {name}")).await?;
                self.run_unsynced(format!("CREATE INDEX {definition}")).await
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn run_unsynced(&self, statement: String) -> Result<()> {
        let mut tx = self.write_with(UNSYNCED).await?;
        query(AssertSqlSafe(statement)).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }
}
