//! Recording a contract, and starting it afresh.

use prism_domain::{BlockNumber, ChainId, Name, internal::Contract, ports::StoreError};
use sqlx::{
    AssertSqlSafe, Row,
    postgres::{PgDatabaseError, PgRow},
    raw_sql,
};

use super::{
    PgContracts,
    layout::{Changes, StoredTable},
};
use crate::{
    Database,
    locks::{LockWait, try_lock},
    networks::lock_network,
    sql::{Error, ReadColumn, Result, Tx, int, query},
};

/// A contract as the config wants it.
pub(crate) struct Registration<'a> {
    pub database: &'a Database,
    pub contract: &'a Contract,
    pub chain_id: ChainId,
    pub network_start: BlockNumber,
    pub reindex: bool,
}

/// What a registration would do.
pub(crate) struct Plan {
    /// The contract's present tables, as SQL.
    tables: Vec<String>,
    statements: Vec<String>,
}

pub(crate) async fn stored_contract(tx: &mut Tx, name: &Name) -> Result<Option<PgRow>> {
    let select = query("SELECT * FROM contracts WHERE name = $1").bind(name.as_str());
    Ok(select.fetch_optional(&mut **tx).await?)
}

impl Registration<'_> {
    fn start_block(&self) -> BlockNumber {
        self.contract.start_block.unwrap_or(self.network_start)
    }

    /// Writes nothing, and makes every refusal that can be foreseen. `None` if all is as wanted.
    pub(crate) async fn plan(&self, tx: &mut Tx, stored: Option<&PgRow>) -> Result<Option<Plan>> {
        let Self { database, contract, .. } = *self;
        let name = &contract.name;
        let mut owned = Vec::new();
        if let Some(stored) = stored {
            let stored_start: u64 = stored.read("start_block")?;
            let same = stored.read::<String>("definition")? == contract.fingerprint()
                && (stored.read("chain_id")?, stored_start) == (self.chain_id, self.start_block());
            if same && !self.reindex {
                return Ok(None);
            }
            if !self.reindex && stored.read::<u64>("next_block")? > stored_start {
                return Err(refusal(format!(
                    "contract `{name}` was indexed with another network, address, event or start block. \
                     Change it back, or run `prism reindex --contract {name}` to index just it again"
                )));
            }
            for table in stored.read::<Vec<String>>("event_tables")? {
                owned.extend(StoredTable::find(tx, database, &table).await?);
            }
        }

        let (mut changes, events) = (Changes::default(), contract.tables());
        for table in &owned {
            match events.iter().find(|event| event.name == table.name) {
                Some(event) => changes.reset(tx, database, table, event).await?,
                None => changes.remove(tx, table).await?,
            }
        }
        for event in &events {
            if owned.iter().any(|table| table.name == event.name) {
                continue;
            }
            if let Some(table) = StoredTable::find(tx, database, &event.name).await? {
                let sql = table.sql;
                return Err(refusal(format!(
                    "contract `{name}` needs the table {sql}, which exists; rename the contract, or drop that table"
                )));
            }
            changes.create(database, event);
        }
        if !changes.obstacles.is_empty() {
            return Err(self.obstructed(&changes.obstacles.join("; ")));
        }
        let tables = owned.into_iter().map(|table| table.sql).collect();
        Ok(Some(Plan { tables, statements: changes.statements }))
    }

    fn obstructed(&self, obstacles: &str) -> Error {
        refusal(format!(
            "the tables of contract `{}` can't be set up afresh, and nothing was changed: {obstacles}. \
             Drop what is in the way and try again, or give the contract another name",
            self.contract.name
        ))
    }

    async fn change_tables(&self, tx: &mut Tx, plan: Plan) -> Result<()> {
        // An object in the way, a feature that forbids the change, and one that no longer fits.
        const IN_THE_WAY: [&str; 5] = ["2BP01", "0A000", "42804", "42883", "42704"];
        let outcome = raw_sql(AssertSqlSafe(plan.statements.join(";"))).execute(&mut **tx).await;
        let Err(error) = outcome else { return Ok(()) };
        let cause =
            error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
        Err(match cause.filter(|cause| IN_THE_WAY.contains(&cause.code())) {
            Some(cause) => match cause.detail() {
                Some(detail) => self.obstructed(&format!("{} ({detail})", cause.message())),
                None => self.obstructed(cause.message()),
            },
            None => error.into(),
        })
    }
}

fn refusal(message: String) -> Error {
    StoreError::Refused(message).into()
}

impl PgContracts {
    /// While others use the contract's tables, it lets go of the network and tries again.
    pub(super) async fn register(&self, contract: &Contract, reindex: bool) -> Result<()> {
        let mut wait = LockWait::new(&self.database, format!("contract `{}`", contract.name));
        loop {
            let mut tx = self.database.write().await?;
            let (database, chain_id) = (&self.database, self.chain_id);
            let network_start = lock_network(&mut tx, chain_id).await?.spec.start_block;
            let wanted = Registration { database, contract, chain_id, network_start, reindex };
            let stored = stored_contract(&mut tx, &contract.name).await?;
            let Some(mut plan) = wanted.plan(&mut tx, stored.as_ref()).await? else {
                return Ok(tx.commit().await?);
            };
            Database::ensure_schema(&mut tx, &database.events_schema()).await?;
            // First, since it waits for a write by the network that the contract is leaving.
            let delete = query("DELETE FROM contracts WHERE name = $1");
            delete.bind(contract.name.as_str()).execute(&mut *tx).await?;
            if !plan.tables.is_empty() {
                if !try_lock(&mut tx, &plan.tables).await? {
                    drop(tx);
                    wait.pause(&plan.tables).await?;
                    continue;
                }
                // Only now can nobody build anything more on them.
                plan = wanted.plan(&mut tx, stored.as_ref()).await?.unwrap_or(plan);
            }
            wanted.change_tables(&mut tx, plan).await?;
            if let Some(stored) = &stored {
                self.forget(&mut tx, &contract.name, stored.read("event_tables")?).await?;
            }
            query("INSERT INTO contracts (name, chain_id, definition, event_tables, start_block, next_block)
                   VALUES ($1, $2, $3, $4, $5, $5)")
                .bind(contract.name.as_str())
                .bind(self.id())
                .bind(contract.fingerprint())
                .bind(contract.events.iter().map(|event| &*event.table.name).collect::<Vec<_>>())
                .bind(int(wanted.start_block()))
                .execute(&mut *tx)
                .await?;
            return Ok(tx.commit().await?);
        }
    }

    /// Deletes what a contract has in the tables that all share.
    async fn forget(&self, tx: &mut Tx, contract: &Name, tables: Vec<String>) -> Result<()> {
        let delete = query(
            "WITH children AS (DELETE FROM factory_children WHERE contract = $1),
                  tables AS (DELETE FROM event_tables WHERE name = ANY($2))
             DELETE FROM raw_logs WHERE contract = $1",
        );
        delete.bind(contract.as_str()).bind(tables).execute(&mut **tx).await?;

        // A wrong hash that only this contract relied on must not outlive it.
        let select = query(
            "SELECT ARRAY(SELECT name FROM event_tables WHERE chain_id = $1),
                    ARRAY(SELECT block_number FROM event_blocks JOIN networks USING (chain_id)
                          WHERE chain_id = $1 AND block_number <= finalized_block)",
        );
        let row = select.bind(self.id()).fetch_one(&mut **tx).await?;
        let (others, mut unused): (Vec<String>, Vec<i64>) = (row.read_at(0)?, row.try_get(1)?);
        let others: Vec<_> = others.iter().map(|name| self.database.in_events(name)).collect();
        for (at, table) in others.into_iter().chain(["raw_logs".into()]).enumerate() {
            tx.shed_locks(at).await?;
            let select = query(AssertSqlSafe(format!(
                "SELECT ARRAY(SELECT block FROM unnest($2::bigint[]) b (block) WHERE NOT EXISTS
                              (SELECT FROM {table} t WHERE t.chain_id = $1 AND t.block_number = b.block))"
            )));
            unused = select.bind(self.id()).bind(unused).fetch_one(&mut **tx).await?.try_get(0)?;
        }
        let delete =
            query("DELETE FROM event_blocks WHERE chain_id = $1 AND block_number = ANY($2)");
        delete.bind(self.id()).bind(unused).execute(&mut **tx).await?;
        Ok(())
    }
}
