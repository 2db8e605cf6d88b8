//! Indexing and reading an event's table. Every name from an ABI is quoted.

use std::{ops::RangeInclusive, sync::Arc};

use prism_domain::{
    ArgValue, BlockNumber, ChainId, ColumnType, Contract, ContractEvent, Emitters, EventDefinition,
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use crate::{
    Database,
    copy::{Field, Numeric},
    sql::{ReadColumn, Result, Tx, int, query, quoted},
};

/// A plain index build holds up the whole network's writes, which is fine for a second or two.
const QUICK_BUILD_BYTES: u64 = 200 << 20;

impl Database {
    pub(super) fn events_schema(&self) -> String {
        if &*self.schema == "public" { "events".into() } else { format!("{}_events", self.schema) }
    }

    /// An event's table, as SQL.
    pub(crate) fn event_table(&self, table: &str) -> String {
        format!("{}.{}", quoted(&self.events_schema()), quoted(table))
    }
}

/// SQL for the generation of a row of `contracts`, given the parameter that holds the events'
/// schema. It is the file of the first table, which `TRUNCATE` replaces. So does `VACUUM FULL`,
/// at the cost of one retry.
pub(super) fn generation(schema: &str) -> String {
    format!(
        "coalesce((SELECT relfilenode::bigint FROM pg_class
                   WHERE relname = event_tables[1]::name
                     AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = {schema}::name)), 0)"
    )
}

/// The name of a column's look-up index or, with no column, of the primary key. The `$` keeps it
/// apart from any event's table, and the hash keeps it short.
pub(super) fn index_name(table: &str, column: &str) -> String {
    let hash = alloy_primitives::keccak256(format!("{table} {column}"));
    format!("{table:.30}${column:.22}_{}", alloy_primitives::hex::encode(&hash[..4]))
}

/// Indexes every address column that can have more than one value.
pub(super) async fn index(database: &Database, contract: &Contract) -> Result<()> {
    let one_emitter =
        matches!(&contract.emitters, Emitters::Listed(addresses) if addresses.len() == 1);
    let (mut quick, mut gentle) = (Vec::new(), Vec::new());
    for event in &contract.events {
        let table = database.event_table(event.table());
        let addresses = event
            .parameters()
            .iter()
            .filter(|parameter| parameter.column_type() == ColumnType::Address);
        for column in addresses
            .map(|parameter| parameter.column())
            .chain((!one_emitter).then_some("contract_address"))
        {
            let name = quoted(&index_name(event.table(), column));
            let qualified = format!("{}.{name}", quoted(&database.events_schema()));
            let state = query(
                "SELECT pg_relation_size($1::regclass) AS bytes, (SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($2)) AS valid",
            );
            let state = state
                .bind(&table)
                .bind(&qualified)
                .fetch_one(&mut *database.snapshot().await?)
                .await?;
            let definition =
                format!("IF NOT EXISTS {name} ON {table} ({}, block_number)", quoted(column));
            match state.read::<Option<bool>>("valid")? {
                Some(true) => {}
                None if state.read::<u64>("bytes")? < QUICK_BUILD_BYTES => {
                    quick.push(format!("CREATE INDEX {definition}"))
                }
                _ => gentle.push((table.clone(), qualified, definition)),
            }
        }
    }
    // These first, since the others may wait for as long as a backup takes.
    database.build_in_parallel(quick).await?;
    for (table, name, definition) in gentle {
        database.build_concurrently(&table, &name, &definition).await?;
    }
    Ok(())
}

impl Field for ArgValue {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Boolean(flag) => flag.encode(out),
            Self::Integer { negative, magnitude } => {
                Numeric { negative: *negative, magnitude: *magnitude }.encode(out)
            }
            Self::Address(address) => address.encode(out),
            Self::Bytes(bytes) => bytes.encode(out),
            Self::Text(text) => text.as_bytes().encode(out),
            // The first byte is the version of jsonb's binary form.
            Self::Json(json) => format!("\u{1}{json}").as_bytes().encode(out),
        }
    }
}

/// The columns that [`decode`] reads, besides `block_number`.
pub(crate) fn columns(event: &EventDefinition) -> String {
    let parameters = event.parameters().iter().enumerate().map(|(at, parameter)| {
        let cast = if matches!(parameter.column_type(), ColumnType::Numeric | ColumnType::Json) {
            "::text"
        } else {
            ""
        };
        format!(r#", {}{cast} AS "${at}""#, quoted(parameter.column()))
    });
    format!("tx_index, tx_hash, log_index, contract_address{}", parameters.collect::<String>())
}

pub(crate) fn decode(event: &Arc<EventDefinition>, row: &PgRow) -> Result<ContractEvent> {
    let value = |(at, parameter): (usize, &prism_domain::Parameter)| {
        let column = &format!("${at}");
        Ok(match parameter.column_type() {
            ColumnType::Boolean => ArgValue::Boolean(row.read(column)?),
            ColumnType::Numeric => row
                .read(column)
                .map(|Numeric { negative, magnitude }| ArgValue::Integer { negative, magnitude })?,
            ColumnType::Address => ArgValue::Address(row.read(column)?),
            ColumnType::Bytes => ArgValue::Bytes(row.read(column)?),
            ColumnType::Text => ArgValue::Text(row.read(column)?),
            ColumnType::Json => ArgValue::Json(row.read(column)?),
        })
    };
    Ok(ContractEvent {
        event: event.clone(),
        tx_index: row.read("tx_index")?,
        tx_hash: row.read("tx_hash")?,
        log_index: row.read("log_index")?,
        address: row.read("contract_address")?,
        values: event.parameters().iter().enumerate().map(value).collect::<Result<_>>()?,
    })
}

pub(crate) async fn read(
    tx: &mut Tx,
    database: &Database,
    chain_id: ChainId,
    event: &Arc<EventDefinition>,
    range: &RangeInclusive<BlockNumber>,
) -> Result<Vec<(BlockNumber, ContractEvent)>> {
    let select = query(AssertSqlSafe(format!(
        "SELECT block_number, {} FROM {} WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3",
        columns(event),
        database.event_table(event.table()),
    )));
    let rows = select
        .bind(int(chain_id.0))
        .bind(int(*range.start()))
        .bind(int(*range.end()))
        .fetch_all(&mut **tx)
        .await?;
    if rows.is_empty() {
        refuse_if_emptied(tx, &database.event_table(event.table())).await?;
    }
    rows.iter().map(|row| Ok((row.read("block_number")?, decode(event, row)?))).collect()
}

/// A snapshot from before a reindex sees the old checkpoint and an empty table, which a stream
/// would take for blocks without events.
async fn refuse_if_emptied(tx: &mut Tx, table: &str) -> Result<()> {
    // The row is the snapshot's, and the function knows the present.
    let same = query(
        "SELECT FROM pg_class WHERE oid = $1::regclass AND relfilenode = pg_relation_filenode(oid)",
    );
    match same.bind(table).fetch_optional(&mut **tx).await? {
        Some(_) => Ok(()),
        None => Err(StoreError::Conflict.into()),
    }
}
