//! An event's table. Every name from an ABI is quoted here.

use std::{ops::RangeInclusive, sync::Arc};

use prism_domain::{
    ArgValue, BlockNumber, ChainId, ColumnType, Contract, ContractEvent, Emitters, EventDefinition,
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, postgres::PgRow, raw_sql};

use crate::{
    Database,
    copy::{Field, Numeric},
    sql::{ReadColumn, Result, Tx, int, query, quoted},
};

/// A plain index build holds up the whole network's writes, which is fine for a second or two.
const QUICK_BUILD_BYTES: u64 = 200 << 20;

impl Database {
    fn events_schema(&self) -> String {
        if &*self.schema == "public" { "events".into() } else { format!("{}_events", self.schema) }
    }

    /// An event's table, as SQL.
    pub(crate) fn event_table(&self, table: &str) -> String {
        format!("{}.{}", quoted(&self.events_schema()), quoted(table))
    }
}

pub(super) async fn create(tx: &mut Tx, database: &Database, contract: &Contract) -> Result<()> {
    Database::ensure_schema(tx, &database.events_schema()).await?;
    for event in &contract.events {
        let table = database.event_table(event.table());
        if query("SELECT WHERE to_regclass($1) IS NOT NULL")
            .bind(&table)
            .fetch_optional(&mut **tx)
            .await?
            .is_some()
        {
            let message = format!(
                "contract `{}` needs the table {table}, which exists; rename the contract, or drop that table",
                contract.name
            );
            return Err(StoreError::Refused(message).into());
        }
        let column = |parameter: &prism_domain::Parameter| {
            let sql_type = match parameter.column_type() {
                ColumnType::Boolean => "boolean",
                ColumnType::Numeric => "numeric(78,0)",
                ColumnType::Address | ColumnType::Bytes => "bytea",
                ColumnType::Text => "text",
                ColumnType::Json => "jsonb",
            };
            format!("{} {sql_type} NOT NULL,", quoted(parameter.column()))
        };
        let columns: String = event.parameters().iter().map(column).collect();
        let create = format!(
            "CREATE TABLE {table} (
                 chain_id bigint NOT NULL, block_number bigint NOT NULL, block_time timestamptz,
                 tx_index integer NOT NULL, tx_hash bytea NOT NULL, log_index bigint NOT NULL,
                 contract_address bytea NOT NULL, {columns}
                 CONSTRAINT {} PRIMARY KEY (chain_id, block_number, tx_index, log_index)
             )",
            index_name(event, ""),
        );
        raw_sql(AssertSqlSafe(create)).execute(&mut **tx).await?;
    }
    Ok(())
}

/// The `$` keeps it apart from any event's table, and the hash keeps it short.
fn index_name(event: &EventDefinition, column: &str) -> String {
    let hash = alloy_primitives::keccak256(format!("{} {column}", event.table()));
    quoted(&format!(
        "{:.30}${column:.22}_{}",
        event.table(),
        alloy_primitives::hex::encode(&hash[..4])
    ))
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
            let name = index_name(event, column);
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
                _ => gentle.push((qualified, definition)),
            }
        }
    }
    for (name, definition) in gentle {
        database.build_concurrently(&name, &definition).await?;
    }
    database.build_in_parallel(quick).await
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
    rows.iter().map(|row| Ok((row.read("block_number")?, decode(event, row)?))).collect()
}
