//! The look-up indexes of events' tables.

use prism_domain::internal::{Contract, Emitters, Role};

use crate::{
    Database,
    indexes::WantedIndex,
    sql::{ReadColumn, Result, query, quoted},
};

/// The name of a column's look-up index or, with no column, of the primary key. The `$` keeps it
/// apart from any event's table, and the hash keeps it short.
pub(super) fn index_name(table: &str, column: &str) -> String {
    let hash = alloy_primitives::keccak256(format!("{table} {column}"));
    format!("{table:.30}${column:.22}_{}", alloy_primitives::hex::encode(&hash[..4]))
}

/// The names of a column's index by block, and of its index by chain and block.
pub(crate) fn index_names(table: &str, column: &str) -> [String; 2] {
    [index_name(table, column), index_name(table, &format!("{column}$chain"))]
}

/// Indexes every address column that can have more than one value.
pub(super) async fn build(database: &Database, contract: &Contract) -> Result<()> {
    let one_emitter =
        matches!(&contract.emitters, Emitters::Listed(addresses) if addresses.len() == 1);
    // Where networks share a table, one's rows of an address must not hide those of another.
    let select = query("SELECT count(*) > 1 FROM contracts WHERE name = $1");
    let select = select.bind(contract.name.as_str());
    let is_shared: bool = select.fetch_one(&mut *database.snapshot().await?).await?.read_at(0)?;
    let mut indexes = Vec::new();
    for described in contract.tables() {
        let (table, columns) = (database.sql_name(&described), described.columns.iter());
        for column in
            columns.filter(|it| it.is_indexed && (!one_emitter || it.role != Some(Role::Emitter)))
        {
            let [by_block, by_chain] = index_names(&described.name, &column.name);
            let (name, chain) = if is_shared { (by_chain, "chain_id, ") } else { (by_block, "") };
            let definition = format!(
                "IF NOT EXISTS {} ON {table} ({}, {chain}block_number)",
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
