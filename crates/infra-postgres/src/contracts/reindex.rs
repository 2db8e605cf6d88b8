//! Starting a contract afresh, on all its networks, since they share its tables.

use std::collections::{BTreeMap, BTreeSet};

use prism_domain::{
    ChainId, Name,
    internal::{Contract, NewGap, StoredNetwork, plan_replacement, refuse_pruned},
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, Row, postgres::PgDatabaseError, raw_sql};

use super::{
    layout::{Changes, StoredTable},
    registration::{rows_of, save, table_is_taken, tables_in},
};
use crate::{
    Database, gaps,
    locks::{LockWait, try_lock},
    networks::{lock_history, lock_network, revise},
    precedence::supersede_configs,
    sql::{Error, ReadColumn, Result, Tx, int, port, query},
};

fn obstructed(contract: &Contract, obstacles: &str) -> Error {
    StoreError::Refused(format!(
        "the tables of contract `{}` can't be set up afresh, and nothing was changed: {obstacles}. \
         Drop what is in the way and try again, or give the contract another name",
        contract.name
    ))
    .into()
}

async fn change_tables(tx: &mut Tx, contract: &Contract, statements: Vec<String>) -> Result<()> {
    // An object in the way, a feature that forbids the change, and one that no longer fits.
    const IN_THE_WAY: [&str; 5] = ["2BP01", "0A000", "42804", "42883", "42704"];
    let outcome = raw_sql(AssertSqlSafe(statements.join(";"))).execute(&mut **tx).await;
    let Err(error) = outcome else { return Ok(()) };
    let cause = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    Err(match cause.filter(|cause| IN_THE_WAY.contains(&cause.code())) {
        Some(cause) => match cause.detail() {
            Some(detail) => obstructed(contract, &format!("{} ({detail})", cause.message())),
            None => obstructed(contract, cause.message()),
        },
        None => error.into(),
    })
}

impl Database {
    /// Deletes all of one contract's rows, and stores it as it is `wanted` on each of these
    /// networks. While others use its tables, it lets go of the networks and tries again.
    pub async fn reindex(&self, wanted: &BTreeMap<ChainId, &Contract>) -> Result<(), StoreError> {
        self.start_afresh(wanted, None).await
    }

    /// For a contract that has no block yet, and so is as new to streams.
    pub(crate) async fn replace(
        &self,
        contract: &Contract,
        network: &StoredNetwork,
    ) -> Result<(), StoreError> {
        let gap = plan_replacement(contract, network);
        self.start_afresh(&BTreeMap::from([(network.spec.chain_id, contract)]), Some(gap)).await
    }

    async fn start_afresh(
        &self,
        wanted: &BTreeMap<ChainId, &Contract>,
        gap: Option<NewGap>,
    ) -> Result<(), StoreError> {
        let Some(contract) = wanted.values().next() else { return Ok(()) };
        let name = &contract.name;
        port(async {
            let mut wait = LockWait::new(self, format!("contract `{name}`"));
            loop {
                let mut tx = self.registering().await?;
                let stored = rows_of(&mut tx, name).await?;
                let chains = stored.iter().map(|row| row.read("chain_id"));
                let chains = chains.chain(wanted.keys().copied().map(Ok));
                let chains: BTreeSet<ChainId> = chains.collect::<Result<_>>()?;
                for chain_id in &chains {
                    lock_history(&mut tx, *chain_id).await?;
                }
                let mut starts = BTreeMap::new();
                for chain_id in &chains {
                    let position = lock_network(&mut tx, *chain_id).await?.position;
                    if let Some(contract) = wanted.get(chain_id) {
                        let (start, kept) = (contract.start(&position), position.pruned_before);
                        let advice =
                            format!("give contract `{name}` a `start_block` of {kept} or later");
                        refuse_pruned(start, kept, advice)?;
                        starts.insert(*chain_id, (contract, start));
                    }
                }
                let owned = tables_in(&stored)?;
                let (tables, mut statements) = self.plan_reset(&mut tx, contract, &owned).await?;
                Self::ensure_schema(&mut tx, &self.events_schema()).await?;
                if !tables.is_empty() {
                    if !try_lock(&mut tx, &tables).await? {
                        drop(tx);
                        wait.pause(&tables).await?;
                        continue;
                    }
                    // Only now can nobody build anything more on them.
                    statements = self.plan_reset(&mut tx, contract, &owned).await?.1;
                }
                change_tables(&mut tx, contract, statements).await?;
                for chain_id in chains {
                    self.forget(&mut tx, name, chain_id, &owned).await?;
                    supersede_configs(&mut tx, chain_id).await?;
                    if let Some(&(contract, start)) = starts.get(&chain_id) {
                        save(&mut tx, contract, chain_id, start..start).await?;
                        if let Some(gap) = &gap {
                            gaps::insert(&mut tx, chain_id, gap).await?;
                        }
                    }
                }
                return Ok(tx.commit().await?);
            }
        })
        .await
    }

    /// The present tables as SQL, and the statements that give the contract empty ones. It writes
    /// nothing, and makes every refusal that can be foreseen.
    async fn plan_reset(
        &self,
        tx: &mut Tx,
        contract: &Contract,
        owned: &BTreeSet<String>,
    ) -> Result<(Vec<String>, Vec<String>)> {
        let (mut changes, mut present, events) =
            (Changes::default(), Vec::new(), contract.tables());
        let names = events.iter().map(|event| &event.name).chain(owned);
        for name in BTreeSet::from_iter(names) {
            let event = events.iter().find(|event| event.name == *name);
            let table = StoredTable::find(tx, self, name).await?;
            match (&table, event) {
                (Some(table), _) if !owned.contains(name) => {
                    return Err(table_is_taken(contract, table));
                }
                (Some(table), Some(event)) => changes.reset(tx, self, table, event).await?,
                (Some(table), None) => changes.remove(tx, table).await?,
                (None, Some(event)) => changes.create(self, event),
                (None, None) => {}
            }
            present.extend(table.map(|table| table.sql));
        }
        match changes.obstacles.is_empty() {
            true => Ok((present, changes.statements)),
            false => Err(obstructed(contract, &changes.obstacles.join("; "))),
        }
    }

    /// Deletes what a contract has in the tables that all share.
    async fn forget(
        &self,
        tx: &mut Tx,
        contract: &Name,
        chain_id: ChainId,
        tables: &BTreeSet<String>,
    ) -> Result<()> {
        gaps::start_afresh(tx, chain_id, contract.as_str()).await?;
        let delete = query(
            "WITH itself AS (DELETE FROM contracts WHERE chain_id = $1 AND name = $2),
                  children AS (DELETE FROM factory_children WHERE chain_id = $1 AND contract = $2),
                  tables AS (DELETE FROM event_tables WHERE chain_id = $1 AND name = ANY($3))
             DELETE FROM raw_logs WHERE chain_id = $1 AND contract = $2",
        );
        let delete = delete.bind(int(chain_id.0)).bind(contract.as_str());
        delete.bind(Vec::from_iter(tables.iter().map(String::as_str))).execute(&mut **tx).await?;
        revise(tx, chain_id).await?;

        // A wrong hash that only this contract relied on must not outlive it.
        let select = query(
            "SELECT ARRAY(SELECT name FROM event_tables WHERE chain_id = $1),
                    ARRAY(SELECT block_number FROM event_blocks JOIN networks USING (chain_id)
                          WHERE chain_id = $1 AND block_number <= finalized_block)",
        );
        let row = select.bind(int(chain_id.0)).fetch_one(&mut **tx).await?;
        let (others, mut unused): (Vec<String>, Vec<i64>) = (row.read_at(0)?, row.try_get(1)?);
        let others: Vec<_> = others.iter().map(|name| self.in_events(name)).collect();
        for (at, table) in others.into_iter().chain(["raw_logs".into()]).enumerate() {
            tx.shed_locks(at).await?;
            let select = query(AssertSqlSafe(format!(
                "SELECT ARRAY(SELECT block FROM unnest($2::bigint[]) b (block) WHERE NOT EXISTS
                              (SELECT FROM {table} t WHERE t.chain_id = $1 AND t.block_number = b.block))"
            )));
            unused =
                select.bind(int(chain_id.0)).bind(unused).fetch_one(&mut **tx).await?.try_get(0)?;
        }
        let delete =
            query("DELETE FROM event_blocks WHERE chain_id = $1 AND block_number = ANY($2)");
        delete.bind(int(chain_id.0)).bind(unused).execute(&mut **tx).await?;
        Ok(())
    }
}
