//! Having PostgreSQL read a definition, in a transaction that is never committed.
//!
//! The tables that it reads may not exist yet, so empty ones stand in for them.

use std::sync::Arc;

use alloy_primitives::hex;
use prism_domain::{
    ChainId,
    internal::{BUILT_IN, DerivedSpec, Function, SourceNames, Table, suggest},
    ports::StoreError,
};
use sqlx::{
    AssertSqlSafe,
    postgres::{PgDatabaseError, PgErrorPosition, PgRow},
};

use super::{
    Layout, QUERY_SETTINGS,
    build::run,
    layout::{Input, Output},
    list, plan,
};
use crate::{
    Database,
    rows::sql_columns,
    sql::{Error, ReadColumn, Result, Tx, is_passing, query, quoted},
};

/// What orders the rows of a block, as far as the query gives it.
const ORDER: [&str; 5] = ["block_number", "tx_index", "log_index", "batch_index", "transfer_index"];
const SETTINGS: &str = "SET LOCAL statement_timeout = '30s'; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL enable_seqscan = on;
    SET LOCAL enable_indexscan = off; SET LOCAL enable_indexonlyscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_partition_pruning = off";
/// The views that were made from the definition, as SQL.
const OWN_VIEWS: &str =
    "pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class AND v.relnamespace = pg_my_temp_schema()";

fn mistake(message: impl Into<String>) -> Error {
    StoreError::Refused(message.into()).into()
}

/// Says `where_` a lasting error is.
fn within(where_: &str) -> impl Fn(Error) -> Error {
    move |error| {
        error
            .lasting_message()
            .map(|message| mistake(format!("{where_}: {message}")))
            .unwrap_or(error)
    }
}

/// The server's message, and the line of `sql` that it is about. `offset` characters came before `sql`.
fn pointing(error: sqlx::Error, sql: &str, offset: usize) -> Error {
    let cause = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    let Some(cause) = cause.filter(|_| !is_passing(&error)) else { return error.into() };
    let mut message = format!(
        "{}{}",
        cause.message(),
        cause.hint().map(|it| format!(". {it}")).unwrap_or_default()
    );
    if let Some(PgErrorPosition::Original(position)) = cause.position() {
        let before: String = sql.chars().take(position.saturating_sub(offset + 1)).collect();
        let (number, start) =
            (before.matches('\n').count(), before.rsplit('\n').next().unwrap_or_default());
        let (line, label) =
            (sql.lines().nth(number).unwrap_or_default(), format!("line {}: ", number + 1));
        let indent: String = label
            .chars()
            .chain(start.chars())
            .map(|it| if it == '\t' { it } else { ' ' })
            .collect();
        message += &format!("\n{label}{line}\n{indent}^");
    }
    mistake(message)
}

/// The name and the type of each of a view's columns.
async fn columns_of(tx: &mut Tx, view: &str) -> Result<Vec<(String, String)>> {
    let select = query(
        "SELECT attname::text, format_type(atttypid, -1) FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 ORDER BY attnum",
    );
    let column = |row: &PgRow| Ok((row.read_at(0)?, row.read_at(1)?));
    select.bind(view).fetch_all(&mut **tx).await?.iter().map(column).collect()
}

impl Database {
    /// Finds a table's types and sources, or refuses it with the mistake. `catalog` has the tables
    /// that the config indexes. It changes nothing.
    pub async fn prepare(
        &self,
        spec: &DerivedSpec,
        catalog: &[Arc<Table>],
    ) -> Result<Layout, StoreError> {
        let prepare = async {
            let mut tx = self.write_with(&format!("{QUERY_SETTINGS}; {SETTINGS}")).await?;
            self.stand_in(&mut tx, spec, catalog).await?;
            let mut layout = read_query(&mut tx, spec).await.map_err(within("query"))?;
            read_outputs(&mut tx, spec, &mut layout).await?;
            layout.sources = self.sources(&mut tx, catalog).await.map_err(within("query"))?;
            layout.has_join = inspect(&mut tx, &layout).await.map_err(within("query"))?;
            Ok(layout)
        };
        Ok(prepare.await.map_err(within(&format!("table `{}`", spec.name)))?)
    }

    async fn stand_in(
        &self,
        tx: &mut Tx,
        spec: &DerivedSpec,
        catalog: &[Arc<Table>],
    ) -> Result<()> {
        let columns = |table: &Table| {
            list(sql_columns(table).map(|(name, sql_type)| format!("{} {sql_type}", quoted(name))))
        };
        let text = spec.query.to_lowercase();
        let is_named = |table: &&Arc<Table>| text.contains(&table.name);
        let built_in = BUILT_IN
            .iter()
            .filter(is_named)
            .map(|it| format!("CREATE TEMP TABLE {} ({})", it.name, columns(it)));
        let events = catalog.iter().filter(is_named).filter(|table| table.contract().is_some());
        let events = Vec::from_iter(events.map(|it| {
            format!("CREATE TABLE IF NOT EXISTS {} ({})", self.sql_name(it), columns(it))
        }));
        if !events.is_empty() {
            Self::ensure_schema(tx, &self.events_schema()).await?;
        }
        run(tx, Vec::from_iter(built_in.chain(events))).await
    }

    async fn sources(&self, tx: &mut Tx, catalog: &[Arc<Table>]) -> Result<SourceNames> {
        let select = query(AssertSqlSafe(format!(
            "SELECT DISTINCT CASE WHEN c.relnamespace <> pg_my_temp_schema() THEN nspname::text END AS schema, c.relname::text AS name
             FROM {OWN_VIEWS} JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
             JOIN pg_class c ON c.oid = d.refobjid JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relnamespace <> pg_my_temp_schema() OR c.relkind <> 'v'"
        )));
        let mut sources = SourceNames::default();
        for row in select.fetch_all(&mut **tx).await? {
            let (schema, name): (Option<String>, String) = (row.read("schema")?, row.read("name")?);
            let is_own = schema.as_deref().is_none_or(|schema| schema == &*self.schema);
            let is_it = |table: &&Arc<Table>| {
                table.name == name
                    && table.contract().map_or(is_own, |_| schema == Some(self.events_schema()))
            };
            match catalog.iter().find(is_it).map(|table| table.contract()) {
                Some(Some(contract)) => sources.contracts.insert(contract.to_string()),
                Some(None) => sources.built_in.insert(name),
                None if is_own && Table::built_in(&name).is_some() => {
                    return Err(mistake(format!(
                        "it reads `{name}`, which no network's `index` has"
                    )));
                }
                None => {
                    return Err(mistake(format!(
                        "it reads `{name}`, and may read only the tables of blocks' rows and of the config's events; join others when you read"
                    )));
                }
            };
        }
        Ok(sources)
    }
}

/// A layout with no outputs yet.
async fn read_query(tx: &mut Tx, spec: &DerivedSpec) -> Result<Layout> {
    const CREATE: &str = "CREATE TEMP VIEW prism_query AS ";
    let create = query(AssertSqlSafe(format!("{CREATE}{}", spec.query)));
    create.execute(&mut **tx).await.map_err(|error| pointing(error, &spec.query, CREATE.len()))?;
    let columns = columns_of(tx, "prism_query").await?;
    for name in ["chain_id", "block_number"] {
        if !columns.iter().any(|it| it.0 == name) {
            return Err(mistake(format!("it has to give the column `{name}`")));
        }
    }
    let printed =
        query("SELECT pg_get_viewdef('prism_query'::regclass)").fetch_one(&mut **tx).await?;
    let printed: String = printed.read_at(0)?;
    refuse_misread_literals(&spec.query, &printed)?;
    let is_ordered =
        spec.columns.iter().any(|it| matches!(it.1.function, Function::First | Function::Last));
    let order = ORDER[..if is_ordered { ORDER.len() } else { 1 }].iter();
    let order = order.filter_map(|name| columns.iter().find(|it| it.0 == *name));
    let inputs =
        Vec::from_iter(order.map(|(name, sql_type)| Input {
            expression: name.clone(),
            sql_type: sql_type.clone(),
        }));
    Ok(Layout {
        name: spec.name.clone(),
        query: printed.trim().trim_end_matches(';').to_owned(),
        sources: SourceNames::default(),
        order: (0..inputs.len()).collect(),
        inputs,
        outputs: Vec::new(),
        indexes: spec.indexes.clone(),
        has_join: false,
        same_block: spec.same_block,
    })
}

/// `printed` is `written`, as PostgreSQL has understood it.
fn refuse_misread_literals(written: &str, printed: &str) -> Result<()> {
    for literal in written.split('\'').skip(1).step_by(2) {
        if let Some(digits) = literal
            .strip_prefix("0x")
            .filter(|_| printed.contains(&format!("'\\x{}'", hex::encode(literal))))
        {
            return Err(mistake(format!(
                "'{literal}' would be the bytes of that text; write '\\x{digits}'"
            )));
        }
        let is_a_moment = ["now", "today", "yesterday", "tomorrow"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(literal));
        if is_a_moment && !printed.contains(&format!("'{literal}'")) {
            return Err(mistake(format!(
                "'{literal}' is another time at each start; take times from `block_time`"
            )));
        }
    }
    Ok(())
}

async fn read_outputs(tx: &mut Tx, spec: &DerivedSpec, layout: &mut Layout) -> Result<()> {
    let given = Vec::from_iter(columns_of(tx, "prism_query").await?.into_iter().map(|it| it.0));
    for name in &spec.key {
        if !given.contains(name) {
            return Err(mistake(format!(
                "key: the query gives no `{name}`; {}",
                suggest(name, &given)
            )));
        }
        add_output(tx, layout, name, &quoted(name), None)
            .await
            .map_err(within(&format!("key `{name}`")))?;
    }
    for (name, aggregate) in &spec.columns {
        let argument = aggregate.argument.as_deref().unwrap_or(ORDER[0]);
        let added = add_output(tx, layout, name, argument, Some(aggregate.function)).await;
        added.map_err(within(&format!("column `{name}`")))?;
    }
    Ok(())
}

async fn add_output(
    tx: &mut Tx,
    layout: &mut Layout,
    name: &str,
    argument: &str,
    function: Option<Function>,
) -> Result<()> {
    // In WHERE, an aggregate or a function that gives several rows is an error.
    let view = format!("prism_input_{}", layout.outputs.len());
    let create = format!(
        "CREATE TEMP VIEW {view} AS SELECT ({argument}\n) AS value FROM prism_query WHERE ({argument}\n) IS NULL"
    );
    query(AssertSqlSafe(create)).execute(&mut **tx).await?;
    let (_, sql_type) = columns_of(tx, &view).await?.remove(0);
    if sql_type.ends_with("[]") || ["json", "record"].contains(&&*sql_type) {
        return Err(mistake(format!("a value of type {sql_type} can't be kept; use `to_jsonb`")));
    }
    if function == Some(Function::Sum) && ["real", "double precision"].contains(&&*sql_type) {
        return Err(mistake("a sum of floating-point numbers is not exact; cast them to numeric"));
    }
    let collated = query(
        "SELECT FROM pg_attribute JOIN pg_collation c ON c.oid = attcollation WHERE attrelid = $1::regclass AND collname <> 'default'",
    );
    if collated.bind(&view).fetch_optional(&mut **tx).await?.is_some() {
        return Err(mistake("a collation can't be kept; leave out COLLATE"));
    }
    let is_same = |it: &Input| quoted(&it.expression) == argument || it.expression == argument;
    let input = layout.inputs.iter().position(is_same).unwrap_or(layout.inputs.len());
    if input == layout.inputs.len() {
        layout.inputs.push(Input { expression: format!("{argument}\n"), sql_type });
    }
    let mut output = Output { name: name.to_owned(), sql_type: String::new(), input, function };
    let nulls = list(
        layout.inputs.iter().enumerate().map(|(at, it)| format!("NULL::{} AS i{at}", it.sql_type)),
    );
    let value = format!(
        "SELECT {} AS value FROM (SELECT {nulls}) inputs ORDER BY 1",
        output.aggregate(&layout.order)
    );
    let select = query(AssertSqlSafe(format!(
        "SELECT format_type(pg_typeof(value), -1) FROM ({value}) output"
    )));
    output.sql_type = select.fetch_one(&mut **tx).await?.read_at(0)?;
    layout.outputs.push(output);
    Ok(())
}

/// Refuses what would give other rows at another time, or would read all blocks for each. Returns
/// whether it has a join.
async fn inspect(tx: &mut Tx, layout: &Layout) -> Result<bool> {
    // The built-in functions that are merely stable depend on settings, which prism fixes.
    let select = query(AssertSqlSafe(format!(
        r"SELECT proname::text || '()' FROM {OWN_VIEWS}, regexp_matches(ev_action::text, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') used
          JOIN pg_proc p ON p.oid = used[1]::oid
          WHERE provolatile = 'v' OR provolatile = 's' AND (pronamespace <> 'pg_catalog'::regnamespace
                OR proname::text ~ '^(now|age|.*_timestamp|current_.*|pg_.*)$' AND proname <> 'to_timestamp')
          UNION ALL SELECT 'a value such as current_date' FROM {OWN_VIEWS} WHERE ev_action::text LIKE '%{{SQLVALUEFUNCTION %'"
    )));
    if let Some(row) = select.fetch_optional(&mut **tx).await? {
        let function: String = row.read_at(0)?;
        return Err(mistake(format!(
            "it uses {function}, which may give something else at another time; take times from `block_time`, and declare your own functions IMMUTABLE"
        )));
    }
    let inputs = layout.select_inputs(ChainId(1), &(plan::MARKER..plan::MARKER + 1000));
    let explain =
        query(AssertSqlSafe(format!("EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) {inputs}")));
    let row = explain.fetch_one(&mut **tx).await?;
    let plans: serde_json::Value = sqlx::Row::try_get_unchecked::<String, _>(&row, 0)?
        .parse()
        .map_err(|_| mistake("it nests too deeply"))?;
    plan::inspect(&plans[0]["Plan"]).map_err(|flaw| mistake(flaw.to_string()))?;
    Ok(plan::has_join(&plans[0]["Plan"]))
}
