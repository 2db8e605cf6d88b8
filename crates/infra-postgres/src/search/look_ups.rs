//! Choosing the indexes that find a page.
//!
//! PostgreSQL takes a value's rows to be spread evenly. For an address that was busy long ago, it
//! would walk back through every newer row. So prism chooses, where it knows better.

use prism_domain::{
    Address, ChainId,
    internal::{BLOCK_NUMBER, Checkpoint, Column, Emitters, Predicate, Role, Search, Table},
};
use sqlx::raw_sql;

use super::{
    PgSnapshot,
    statement::{LookUp, Writer},
};
use crate::{
    contracts::index_names,
    sql::{ReadColumn, Result, int, query},
};

/// Each reads up to a page of its own.
const MOST_LOOK_UPS: usize = 50;
const MOST_CANDIDATES: usize = 4;
const PROBED_ROWS: u64 = 50;

/// Sets of look-ups in `indexed` columns. Each set finds every row that satisfies `filter`.
fn candidates<'a>(filter: &'a Predicate, indexed: &[&str]) -> Vec<Vec<LookUp<'a>>> {
    let mut sets = match filter {
        Predicate::In(column, values) if indexed.contains(&&**column) => {
            vec![values.iter().map(|value| LookUp { column, value }).collect()]
        }
        Predicate::All(parts) => parts.iter().flat_map(|it| candidates(it, indexed)).collect(),
        Predicate::Any(parts) => {
            let each = parts.iter().map(|it| candidates(it, indexed).into_iter().next());
            Vec::from_iter(each.collect::<Option<Vec<_>>>().map(|sets| sets.concat()))
        }
        _ => Vec::new(),
    };
    sets.retain(|set| set.len() <= MOST_LOOK_UPS);
    sets
}

/// `filter`, for a table in whose `column` every row has `address`.
fn given(filter: &Predicate, column: &str, address: Address) -> Predicate {
    let each = |parts: &[Predicate]| parts.iter().map(|it| given(it, column, address)).collect();
    match filter {
        Predicate::In(name, values) if name == column => {
            let is_met = values.iter().any(|it| it.to_lowercase().parse() == Ok(address));
            if is_met { Predicate::ALWAYS } else { Predicate::NEVER }
        }
        Predicate::All(parts) => Predicate::All(each(parts)),
        Predicate::Any(parts) => Predicate::Any(each(parts)),
        other => other.clone(),
    }
}

fn tests(filter: &Predicate, column: &str) -> bool {
    match filter {
        Predicate::In(name, _) => name == column,
        Predicate::All(parts) | Predicate::Any(parts) => parts.iter().any(|it| tests(it, column)),
        _ => false,
    }
}

impl PgSnapshot {
    /// A contract with one address has no index for it, and needs no test of it.
    pub(super) async fn simplify(&mut self, chain_id: ChainId, search: &Search) -> Result<Search> {
        let mut search = search.clone();
        if let Some((_, emitter)) = search.table.column(&Role::Emitter)
            && let Some(name) = search.table.contract()
            && tests(&search.filter, &emitter.name)
        {
            let checkpoints = self.database.checkpoints(&mut self.tx, chain_id).await?;
            let contract =
                Checkpoint::find(&checkpoints, name).and_then(|it| it.definition.clone());
            if let Some(Emitters::Listed(addresses)) = contract.as_ref().map(|it| &it.emitters)
                && let [address] = Vec::from_iter(addresses)[..]
            {
                search.filter = given(&search.filter, &emitter.name, *address);
            }
        }
        Ok(search)
    }

    /// None, to leave the choice to PostgreSQL. `writer` is for the search's table.
    pub(super) async fn look_ups<'a>(
        &mut self,
        chain_id: ChainId,
        Search { table, filter, order, .. }: &'a Search,
        writer: Writer<'_>,
    ) -> Result<Vec<LookUp<'a>>> {
        let indexed = table.columns.iter().filter(|it| it.is_indexed && tests(filter, &it.name));
        let (by_block, hashes): (Vec<_>, Vec<_>) = indexed.partition(|it| it.is_indexed_by_block());
        let is_by_block = order.first().is_some_and(|(column, _)| column == BLOCK_NUMBER);
        let mut sets = Vec::new();
        // A hash finds a row or two.
        if table.has_blocks() && is_by_block && hashes.is_empty() && !by_block.is_empty() {
            sets = candidates(filter, &self.built(chain_id, table, by_block).await?);
            sets.truncate(MOST_CANDIDATES);
        }
        self.steer(!sets.is_empty()).await?;
        let mut reaches = vec![0];
        if sets.len() > 1 {
            let probe = writer.probe(&sets, PROBED_ROWS)?;
            reaches = probe.fetch_one(&mut *self.tx).await?.read_at::<Vec<u64>>(0)?;
        }
        let rarest = sets.into_iter().zip(reaches).min_by_key(|(_, reach)| *reach);
        Ok(rarest.map(|(set, _)| set).unwrap_or_default())
    }

    /// Those of `columns` whose indexes are there, as they are not during a backfill.
    async fn built<'a>(
        &mut self,
        chain_id: ChainId,
        table: &Table,
        columns: Vec<&'a Column>,
    ) -> Result<Vec<&'a str>> {
        let columns = columns.into_iter().map(|column| &*column.name);
        if table.contract().is_none() {
            let select =
                query("SELECT FROM partitions WHERE chain_id = $1 AND NOT indexed LIMIT 1");
            let unindexed = select.bind(int(chain_id.0)).fetch_optional(&mut *self.tx).await?;
            return Ok(columns.filter(|_| unindexed.is_none()).collect());
        }
        let select = query(
            "SELECT ARRAY(SELECT relname::text FROM pg_index JOIN pg_class ON oid = indexrelid
                          WHERE indrelid = to_regclass($1) AND indisvalid)",
        );
        let select = select.bind(self.database.sql_name(table));
        let built: Vec<String> = select.fetch_one(&mut *self.tx).await?.read_at(0)?;
        let is_built = |it: &&str| index_names(&table.name, it).iter().any(|it| built.contains(it));
        Ok(columns.filter(is_built).collect())
    }

    /// While it `is_steered`, the planner takes an index that has a query's order, if there is one.
    pub(super) async fn steer(&mut self, is_steered: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_steered, is_steered) != is_steered {
            let set = match is_steered {
                true => "SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = on",
                false => "SET LOCAL enable_sort = on",
            };
            raw_sql(set).execute(&mut *self.tx).await?;
        }
        Ok(())
    }
}
