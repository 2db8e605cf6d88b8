//! The look-up indexes of events' tables.

use prism_domain::internal::{Contract, Emitters, Role};

use crate::{
    Database,
    indexes::WantedIndex,
    sql::{Result, quoted},
};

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
    let mut indexes = Vec::new();
    for described in contract.tables() {
        let (table, columns) = (database.sql_name(&described), described.columns.iter());
        for column in
            columns.filter(|it| it.is_indexed && (!one_emitter || it.role != Some(Role::Emitter)))
        {
            let name = index_name(&described.name, &column.name);
            let definition = format!(
                "IF NOT EXISTS {} ON {table} ({}, block_number)",
                quoted(&name),
                quoted(&column.name)
            );
            indexes.push(WantedIndex {
                table: table.clone(),
                name: database.in_events(&name),
                definition,
            });
        }
    }
    database.build_missing(indexes).await
}
