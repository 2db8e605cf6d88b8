//! Waiting for other sessions without holding up writes, and saying for whom.
//!
//! A request for a table's exclusive lock makes every later writer queue behind it. So it is made
//! only briefly, and made again, for as long as a report or a backup has the table.

use std::{convert::Infallible, time::Duration};

use sqlx::{AssertSqlSafe, raw_sql};
use tokio::time::sleep;

use crate::{
    Database,
    sql::{ReadColumn, Result, Tx, query},
};

/// Long enough to get in between short queries.
const BRIEF_WAIT: &str = "SET LOCAL lock_timeout = '50ms'";
const PAUSE: Duration = Duration::from_millis(500);
pub(crate) const LOCK_NOT_AVAILABLE: &str = "55P03";

/// Takes `tables`, which are SQL, for `tx` alone. If they are in use, `tx` has failed.
pub(crate) async fn try_lock(tx: &mut Tx, tables: &[String]) -> Result<bool> {
    let lock = format!("{BRIEF_WAIT}; LOCK TABLE {} IN ACCESS EXCLUSIVE MODE", tables.join(", "));
    match raw_sql(AssertSqlSafe(lock)).execute(&mut **tx).await {
        Ok(_) => Ok(true),
        Err(sqlx::Error::Database(error))
            if error.code().as_deref() == Some(LOCK_NOT_AVAILABLE) =>
        {
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}

/// One wait for other sessions. Those that stay in the way are logged.
pub(crate) struct LockWait<'a> {
    database: &'a Database,
    /// Who waits, in words.
    subject: String,
    /// The sessions that were in the way at the last look.
    seen: Vec<String>,
    looks: u32,
    told: bool,
}

impl<'a> LockWait<'a> {
    /// After this many looks, sessions are logged even if they are never the same.
    const MANY_LOOKS: u32 = 10;

    pub(crate) fn new(database: &'a Database, subject: String) -> Self {
        Self { database, subject, seen: Vec::new(), looks: 0, told: false }
    }

    /// The pause between two attempts at `tables`.
    pub(crate) async fn pause(&mut self, tables: &[String]) -> Result<()> {
        let holders = "SELECT pid FROM pg_locks
             WHERE granted AND relation IN (SELECT to_regclass(name) FROM unnest($1::text[]) name)
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        self.look(holders, tables).await?;
        sleep(PAUSE).await;
        Ok(())
    }

    /// Watches `statements`, which another connection runs. Never returns.
    pub(crate) async fn watch(&mut self, statements: &[String]) -> Infallible {
        let blockers = "SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Lock' AND query = ANY($1)";
        loop {
            sleep(PAUSE).await;
            // The statements themselves report a database that is down.
            let _ = self.look(blockers, statements).await;
        }
    }

    /// `pids` is a query for the sessions in the way, and `argument` is its parameter.
    async fn look(&mut self, pids: &str, argument: &[String]) -> Result<()> {
        if self.told {
            return Ok(());
        }
        let select = query(AssertSqlSafe(format!(
            "SELECT format('process %s (%s)', pid, coalesce(nullif(application_name, ''), 'unnamed')) AS session
             FROM pg_stat_activity WHERE pid IN ({pids}) ORDER BY pid"
        )));
        let rows = select.bind(argument).fetch_all(&mut *self.database.snapshot().await?).await?;
        let now: Vec<String> = rows.iter().map(|row| row.read("session")).collect::<Result<_>>()?;
        self.looks += u32::from(!now.is_empty());
        if self.looks >= Self::MANY_LOOKS || now.iter().any(|it| self.seen.contains(it)) {
            let (subject, sessions) = (&self.subject, now.join(", "));
            tracing::warn!(
                "{subject} waits for a transaction of {sessions} to end; indexing goes on meanwhile"
            );
            self.told = true;
        }
        self.seen = now;
        Ok(())
    }
}
