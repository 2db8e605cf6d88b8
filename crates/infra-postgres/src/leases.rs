//! Instances, and their leases.
//!
//! A write made under a lease holds a share lock on its row, so the lease can end only after that
//! write has. Whoever ends a lease first ends those transactions, which it finds by their
//! `application_name`. That reaches one frozen in a `COPY`, which no timeout of the server does.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use prism_domain::{
    Name,
    internal::{
        Attendance, CHECK_IN_PERIOD, Duty, Instance, InstanceId, LEASE_TERM, Lease, Membership,
        Roster, Store,
    },
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use crate::{
    Database,
    migrate::refuse_newer,
    sql::{ReadColumn, Result, Statement, Tx, int, port, query},
};

/// These transactions needn't wait for the disk: the first write that relies on one syncs it too.
/// An instance that freezes in one holds up the others only briefly.
const SETTINGS: &str = "SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = '1s';
    SET LOCAL idle_in_transaction_session_timeout = '4s'";

/// An instance is late after this many periods.
const GRACE_PERIODS: u32 = 3;

struct PgMembership {
    database: Database,
    /// A connection that busy workers can't take.
    reserved: Database,
    label: String,
}

fn is_late() -> String {
    let grace = (CHECK_IN_PERIOD * GRACE_PERIODS).as_millis();
    format!("checked_in_at < now() - interval '{grace} ms'")
}

/// One whose connection has closed isn't waited for, so that a restart after a crash is quick.
fn is_absent() -> String {
    format!(
        "(checked_in_at < now() - interval '{} ms'
          OR {} AND backend_pid NOT IN (SELECT pid FROM pg_stat_activity))",
        LEASE_TERM.as_millis(),
        is_late(),
    )
}

/// A condition on `instances`: one besides `me` that is there to follow `network`. Both are SQL.
pub(crate) fn is_replica(me: &str, network: &str) -> String {
    format!("id <> {me} AND {network} = ANY(duties) AND NOT {}", is_absent())
}

impl Database {
    /// This process's membership. `label` is how `prism status` names it.
    pub fn membership(&self, label: String) -> Arc<dyn Membership> {
        Arc::new(PgMembership { database: self.clone(), reserved: self.with_own_pool(1), label })
    }

    /// Whether another instance is there to follow `network`. It waits for one to check in, since
    /// this one may be the restart of one that was killed a moment ago.
    pub(crate) async fn has_replicas(&self, network: &Name) -> Result<bool> {
        let select = format!(
            "SELECT max(checked_in_at)::text FROM instances WHERE {}",
            is_replica("$1", "$2")
        );
        let mut earlier = None;
        loop {
            let select =
                query(AssertSqlSafe(&*select)).bind(int(self.instance.0)).bind(network.as_str());
            let last: Option<String> =
                select.fetch_one(&mut *self.snapshot().await?).await?.read_at(0)?;
            match last {
                None => return Ok(false),
                Some(last) if earlier.replace(last.clone()).is_some_and(|it| it != last) => {
                    return Ok(true);
                }
                Some(_) => tokio::time::sleep(CHECK_IN_PERIOD / 4).await,
            }
        }
    }

    /// The instances on this store, and who does what.
    pub async fn roster(&self) -> Result<Roster, StoreError> {
        Ok(read_roster(&mut self.snapshot().await?).await?)
    }
}

pub(crate) async fn read_roster(tx: &mut Tx) -> Result<Roster> {
    let select = query(AssertSqlSafe(format!(
        "SELECT id, label, duties, {} AS late, {} AS absent,
                ARRAY(SELECT duty FROM leases WHERE instance = id ORDER BY token) AS owned,
                ARRAY(SELECT token FROM leases WHERE instance = id ORDER BY token) AS tokens
         FROM instances",
        is_late(),
        is_absent(),
    )));
    let mut roster = Roster::default();
    for row in select.fetch_all(&mut **tx).await? {
        let owner = InstanceId(row.read("id")?);
        let leases =
            row.read::<Vec<u64>>("tokens")?.into_iter().map(|token| Lease { owner, token });
        roster.leases.extend(row.read::<Vec<Duty>>("owned")?.into_iter().zip(leases));
        let attendance = match (row.read("absent")?, row.read("late")?) {
            (true, _) => Attendance::Absent,
            (false, true) => Attendance::Late,
            (false, false) => Attendance::Present,
        };
        let duties = row.read::<Vec<Duty>>("duties")?.into_iter().collect();
        roster.instances.insert(owner, Instance { label: row.read("label")?, duties, attendance });
    }
    Ok(roster)
}

impl PgMembership {
    /// Ends the transactions whose `application_name` is like any of `patterns`, which is a query.
    /// Then it runs `delete`, which waits until they are gone.
    async fn dismiss(&self, patterns: &str, delete: Statement<'_>) -> Result<()> {
        let mut tx = self.reserved.write_with(SETTINGS).await?;
        let terminate = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND pid <> pg_backend_pid()
               AND application_name LIKE ANY ({patterns})"
        );
        query(AssertSqlSafe(terminate)).execute(&mut *tx).await?;
        delete.execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// `condition` is SQL on `instances`.
    async fn remove_instances(&self, condition: &str) -> Result<()> {
        let patterns = format!("SELECT 'prism ' || id || ' %' FROM instances WHERE {condition}");
        let delete = format!("DELETE FROM instances WHERE {condition}");
        self.dismiss(&patterns, query(AssertSqlSafe(delete))).await
    }
}

#[async_trait]
impl Membership for PgMembership {
    fn id(&self) -> InstanceId {
        self.database.instance
    }

    async fn check_in(&self, duties: &BTreeSet<Duty>) -> Result<Roster, StoreError> {
        port(async {
            let mut tx = self.reserved.write_with(SETTINGS).await?;
            let upsert = query(
                "INSERT INTO instances VALUES ($1, $2, $3, pg_backend_pid(), now())
                 ON CONFLICT (id) DO UPDATE SET duties = $3, backend_pid = pg_backend_pid(), checked_in_at = now()
                 RETURNING (SELECT max(version) FROM prism_migrations) AS version",
            )
            .bind(int(self.id().0))
            .bind(&self.label)
            .bind(duties.iter().map(Duty::to_string).collect::<Vec<_>>());
            refuse_newer(upsert.fetch_one(&mut *tx).await?.read("version")?)?;
            let roster = read_roster(&mut tx).await?;
            tx.commit().await?;
            Ok(roster)
        })
        .await
    }

    async fn evict_absent(&self) -> Result<(), StoreError> {
        Ok(self.remove_instances(&format!("id <> {} AND {}", self.id().0, is_absent())).await?)
    }

    async fn claim(&self, duties: &[&Duty]) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.reserved.write_with(SETTINGS).await?;
            query("INSERT INTO leases (duty, instance) SELECT unnest($1::text[]), $2 ON CONFLICT DO NOTHING")
                .bind(duties.iter().map(|duty| duty.to_string()).collect::<Vec<_>>())
                .bind(int(self.id().0))
                .execute(&mut *tx)
                .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn release(&self, lease: Lease) -> Result<(), StoreError> {
        let pattern = format!("SELECT '{}'", self.database.under(lease).application_name());
        let delete = query("DELETE FROM leases WHERE token = $1 AND instance = $2");
        Ok(self.dismiss(&pattern, delete.bind(int(lease.token)).bind(int(lease.owner.0))).await?)
    }

    async fn leave(&self) -> Result<(), StoreError> {
        Ok(self.remove_instances(&format!("id = {}", self.id().0)).await?)
    }

    fn under(&self, lease: Lease) -> Arc<dyn Store> {
        Arc::new(self.database.under(lease))
    }
}
