//! The schema, in GraphQL's own language.

use prism_domain::internal::ColumnType;

use super::model::{Entity, Meaning, Model};
use crate::params::Limit;

/// The type of a column's values, and that of its filter.
fn types(kind: ColumnType) -> (&'static str, &'static str) {
    match kind {
        ColumnType::Boolean => ("Boolean", "BooleanFilter"),
        ColumnType::Integer => ("Int", "LongFilter"),
        ColumnType::BigInteger => ("Long", "LongFilter"),
        ColumnType::Numeric | ColumnType::Decimal => ("String", "DecimalFilter"),
        ColumnType::Address | ColumnType::Hash | ColumnType::Bytes => ("String", "HexFilter"),
        ColumnType::Text => ("String", "StringFilter"),
        ColumnType::Json => ("JSON", ""),
    }
}

fn output_type(model: &Model, entity: &Entity, meaning: Meaning) -> Option<String> {
    Some(match meaning {
        Meaning::ChainId | Meaning::BlockNumber | Meaning::Confirmations => "Long!".into(),
        Meaning::BlockTime => "String".into(),
        Meaning::Finalized => "Boolean!".into(),
        Meaning::Related(relation, _) => model.target(relation)?.row_type.clone(),
        Meaning::Column(at) => {
            let column = &entity.table.columns[at];
            format!("{}{}", types(column.kind).0, if column.is_nullable { "" } else { "!" })
        }
    })
}

fn types_of(model: &Model, entity: &Entity) -> String {
    let Entity { row_type, page_type, filter_type, order_type, or, and, .. } = entity;
    let (mut row, mut filter, mut order) = (String::new(), String::new(), String::new());
    for (name, meaning) in &entity.fields {
        row.extend(output_type(model, entity, *meaning).map(|it| format!(" {name}: {it}")));
        if let Some(comparable) = entity.comparable(*meaning) {
            filter += &format!(" {name}: {}", types(comparable.kind).1);
            order += &format!(" {name}: Direction");
        } else if *meaning == Meaning::Finalized {
            filter += &format!(" {name}: FinalizedFilter");
        }
    }
    let last_block = match entity.table.is_derived() {
        true => r#""The last block that the table covers." lastBlock: Long"#,
        false if entity.table.has_blocks() => {
            r#""The blocks before this one are gone." prunedBefore: Long"#
        }
        false => "",
    };
    // A type needs a field.
    let order = if order.is_empty() { order } else { format!("input {order_type} {{{order} }}") };
    format!(
        "type {row_type} {{{row} }}
         type {page_type} {{ nodes: [{row_type}!]! pageInfo: PageInfo! {last_block} }}
         input {filter_type} {{{filter} {or}: [{filter_type}!] {and}: [{filter_type}!] }}
         {order}\n"
    )
}

fn root_field(entity: &Entity, has_one_network: bool) -> String {
    let Entity { table, field, page_type, filter_type, order_type, .. } = entity;
    let description = serde_json::json!(format!("Rows of {}.", table.qualified_name()));
    let network = if has_one_network { "String" } else { "String!" };
    let is_sortable = entity.fields.iter().any(|(_, it)| entity.comparable(*it).is_some());
    let order = if is_sortable { format!("orderBy: [{order_type}!]") } else { String::new() };
    format!(
        "{description} {field}(network: {network} where: {filter_type} {order} first: Int = {} after: String): {page_type}!\n",
        Limit::DEFAULT
    )
}

pub(super) fn write(model: &Model, has_one_network: bool) -> String {
    let roots = String::from_iter(model.entities.iter().map(|it| root_field(it, has_one_network)));
    let types = String::from_iter(model.entities.iter().map(|it| types_of(model, it)));
    format!("{}type Query {{\n{roots}}}\n{types}", include_str!("common.graphql"))
}
