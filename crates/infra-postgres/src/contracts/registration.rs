//! Recording a contract, and what a config adds to it.

use std::{collections::BTreeSet, ops::Range};

use prism_domain::{
    Address, BlockNumber, ChainId, Name,
    internal::{Contract, ContractPlan, StoredNetwork, plan_contract},
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, postgres::PgRow, raw_sql};

use super::layout::{Changes, StoredTable};
use crate::{
    Database,
    definitions::Definitions,
    gaps,
    networks::revise,
    sql::{Error, ReadColumn, Result, Tx, int, query},
};

/// What registering a contract comes to.
pub(crate) enum Verdict {
    Unchanged,
    /// With the statements that create its new tables.
    Addition(ContractPlan, Vec<String>),
    /// It differs, but has no block on any network, so it can start afresh unasked.
    Replacement,
    /// It takes a reindex, as this says.
    Refusal(String),
}

/// One for each network that has it.
pub(super) async fn rows_of(tx: &mut Tx, name: &Name) -> Result<Vec<PgRow>> {
    let select = query("SELECT * FROM contracts WHERE name = $1 ORDER BY chain_id");
    Ok(select.bind(name.as_str()).fetch_all(&mut **tx).await?)
}

pub(super) fn tables_in(rows: &[PgRow]) -> Result<BTreeSet<String>> {
    let lists = rows.iter().map(|row| row.read::<Vec<String>>("event_tables"));
    Ok(lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

pub(super) fn table_is_taken(contract: &Contract, table: &StoredTable) -> Error {
    StoreError::Refused(format!(
        "contract `{}` needs the table {}, which exists; rename the contract, or drop that table",
        contract.name, table.sql
    ))
    .into()
}

impl Database {
    /// Writes nothing. `is_set_up` is whether the schema has prism's tables at all.
    pub(crate) async fn judge_contract(
        &self,
        tx: &mut Tx,
        contract: &Contract,
        network: &StoredNetwork,
        is_set_up: bool,
    ) -> Result<Verdict> {
        let (name, chain_id) = (&contract.name, network.spec.chain_id);
        let rows = if is_set_up { rows_of(tx, name).await? } else { Vec::new() };
        let (mut stored, mut has_blocks, owned) = (None, false, tables_in(&rows)?);
        for row in &rows {
            has_blocks |= row.read::<u64>("next_block")? > row.read("start_block")?;
            if row.read::<ChainId>("chain_id")? == chain_id {
                stored = Some(self.checkpoint(tx, row).await?);
            }
        }
        let mut with_rows = BTreeSet::new();
        if stored.as_ref().is_some_and(|it| {
            it.definition.is_none() && contract.has_other_addresses_than(&it.fingerprint)
        }) {
            with_rows = self.emitters_with_rows(tx, chain_id, &owned).await?;
        }
        let differs = |differences: Vec<String>| match has_blocks
            || rows.len() > 1
            || stored.is_none()
        {
            false => Verdict::Replacement,
            true => Verdict::Refusal(format!(
                "contract `{name}` was indexed with another definition, and the change is no addition: {}. \
                 Change it back, or run `prism reindex --contract {name}` to index just it again",
                differences.join("; ")
            )),
        };
        let plan = match plan_contract(contract, network, stored.as_ref(), &with_rows) {
            Ok(Some(plan)) => plan,
            Ok(None) => return Ok(Verdict::Unchanged),
            Err(differences) => return Ok(differs(differences)),
        };

        let mut changes = Changes::default();
        for event in contract.tables() {
            match StoredTable::find(tx, self, &event.name).await? {
                None => changes.create(self, &event),
                Some(table) if !owned.contains(&event.name) => {
                    return Err(table_is_taken(contract, &table));
                }
                Some(table) if stored.is_none() && !table.has_columns_of(&event) => {
                    let sql = table.sql;
                    return Ok(differs(vec![format!(
                        "on another network, {sql} has other columns"
                    )]));
                }
                Some(_) => {}
            }
        }
        Ok(Verdict::Addition(plan, changes.statements))
    }

    async fn emitters_with_rows(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
        tables: &BTreeSet<String>,
    ) -> Result<BTreeSet<Address>> {
        let mut emitters = BTreeSet::new();
        for table in tables.iter().map(|table| self.in_events(table)) {
            let select =
                format!("SELECT DISTINCT contract_address FROM {table} WHERE chain_id = $1");
            for row in
                query(AssertSqlSafe(select)).bind(int(chain_id.0)).fetch_all(&mut **tx).await?
            {
                emitters.insert(row.read_at(0)?);
            }
        }
        Ok(emitters)
    }

    /// Carries out a [`Verdict::Addition`]. The caller holds the network and its history.
    pub(crate) async fn add_to_contract(
        &self,
        tx: &mut Tx,
        contract: &Contract,
        chain_id: ChainId,
        plan: ContractPlan,
        statements: Vec<String>,
    ) -> Result<()> {
        if !statements.is_empty() {
            Self::ensure_schema(tx, &self.events_schema()).await?;
            raw_sql(AssertSqlSafe(statements.join(";"))).execute(&mut **tx).await?;
        }
        for gap in &plan.gaps {
            gaps::insert(tx, chain_id, gap).await?;
        }
        save(tx, contract, chain_id, plan.blocks).await
    }
}

/// `blocks` go from its start block to its checkpoint.
pub(super) async fn save(
    tx: &mut Tx,
    contract: &Contract,
    chain_id: ChainId,
    blocks: Range<BlockNumber>,
) -> Result<()> {
    let digest = Definitions::write(tx, contract).await?;
    query(
        "INSERT INTO contracts (name, chain_id, definition, event_tables, start_block, next_block)
         VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (chain_id, name) DO UPDATE
         SET definition = $3, event_tables = $4, start_block = $5, next_block = $6, generation = DEFAULT, retired = false",
    )
    .bind(contract.name.as_str())
    .bind(int(chain_id.0))
    .bind(digest)
    .bind(contract.events.iter().map(|event| &*event.table.name).collect::<Vec<_>>())
    .bind(int(blocks.start))
    .bind(int(blocks.end))
    .execute(&mut **tx)
    .await?;
    revise(tx, chain_id).await
}
