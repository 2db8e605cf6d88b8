//! The look-up indexes of events' tables.

use prism_domain::internal::{Contract, Emitters, Role};

use crate::{
    Database,
    sql::{ReadColumn, Result, query, quoted},
};

/// A plain index build holds up the whole network's writes, which is fine for a second or two.
const QUICK_BUILD_BYTES: u64 = 200 << 20;

/// The name of a column's look-up index or, with no column, of the primary key. The `$` keeps it
/// apart from any event's table, and the hash keeps it short.
pub(super) fn index_name(table: &str, column: &str) -> String {
    let hash = alloy_primitives::keccak256(format!("{table} {column}"));
    format!("{table:.30}${column:.22}_{}", alloy_primitives::hex::encode(&hash[..4]))
}

/// Indexes every address column that can have more than one value.
pub(super) async fn build(database: &Database, contract: &Contract) -> Result<()> {
    let one_emitter =
        matches!(&contract.emitters, Emitters::Listed(addresses) if addresses.len() == 1);
    let (mut quick, mut gentle) = (Vec::new(), Vec::new());
    for described in contract.tables() {
        let (table, columns) = (database.sql_name(&described), described.columns.iter());
        let columns = columns.filter(|it| !one_emitter || it.role != Some(Role::Emitter));
        for column in columns
            .filter(|column| column.is_indexed)
            .map(|column| &column.name)
            .collect::<Vec<_>>()
        {
            let name = index_name(&described.name, column);
            let (qualified, name) = (database.in_events(&name), quoted(&name));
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
