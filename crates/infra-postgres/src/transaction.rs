//! A transaction that can be dropped at any point.

use std::ops::{Deref, DerefMut};

use sqlx::{
    AssertSqlSafe, PgConnection, PgPool, Postgres, Result, Transaction, pool::PoolConnection,
    raw_sql,
};

/// A transaction that goes through thousands of tables would fill the server's table of locks.
const MOST_LOCKED_TABLES: usize = 100;

pub(crate) enum Tx {
    /// Rolls back when dropped, and its connection is used again.
    Reusing(Transaction<'static, Postgres>),
    /// Hangs up when dropped. sqlx loses its place in the protocol if a `COPY` is abandoned, and
    /// the pool would go on lending out that connection.
    HangingUp(HangUp),
}

pub(crate) struct HangUp(Option<PoolConnection<Postgres>>);

impl Drop for HangUp {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl Tx {
    pub(crate) async fn reusing(pool: &PgPool, begin: String) -> Result<Self> {
        Ok(Self::Reusing(pool.begin_with(AssertSqlSafe(begin)).await?))
    }

    pub(crate) async fn hanging_up(pool: &PgPool, begin: String) -> Result<Self> {
        let mut tx = Self::HangingUp(HangUp(Some(pool.acquire().await?)));
        raw_sql(AssertSqlSafe(begin)).execute(&mut *tx).await?;
        Ok(tx)
    }

    /// For a loop that only reads, to call before each table with how many came before it. Now and
    /// then it gives up their locks, by rolling back what the loop has done.
    pub(crate) async fn shed_locks(&mut self, tables: usize) -> Result<()> {
        let statement = match tables {
            MOST_LOCKED_TABLES => "SAVEPOINT reading",
            1.. if tables.is_multiple_of(MOST_LOCKED_TABLES) => "ROLLBACK TO SAVEPOINT reading",
            _ => return Ok(()),
        };
        raw_sql(statement).execute(&mut **self).await.map(drop)
    }

    pub(crate) async fn commit(mut self) -> Result<()> {
        if let Self::Reusing(tx) = self {
            return tx.commit().await;
        }
        raw_sql("COMMIT").execute(&mut *self).await?;
        if let Self::HangingUp(HangUp(connection)) = &mut self {
            drop(connection.take());
        }
        Ok(())
    }
}

const HELD: &str = "the connection is held until the transaction is consumed";

impl Deref for Tx {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        match self {
            Self::Reusing(tx) => tx,
            Self::HangingUp(guard) => guard.0.as_ref().expect(HELD),
        }
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut PgConnection {
        match self {
            Self::Reusing(tx) => tx,
            Self::HangingUp(guard) => guard.0.as_mut().expect(HELD),
        }
    }
}
