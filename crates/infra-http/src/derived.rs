//! The route of derived tables.

use axum::{extract::State, http::StatusCode};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use prism_domain::{
    internal::{ColumnType, DerivedQuery, Row, Table},
    ports::StoreError,
};
use serde_json::{Value, json};

use crate::{
    error::ApiError,
    handlers::{Answer, Shared, network, page},
    params::{Limit, Params},
};

const OWN_PARAMETERS: [&str; 3] = ["limit", "cursor", "sort"];

/// The columns that its list can be filtered by.
pub(crate) fn filters(table: &Table) -> Vec<&str> {
    table.sortable().into_iter().filter(|column| !OWN_PARAMETERS.contains(column)).collect()
}

/// A row's values in the columns of the order, as text.
fn cursor(row: &Row, columns: &[String]) -> String {
    let text = |name: &String| {
        let (column, cell) =
            row.table.columns.iter().zip(&row.cells).find(|(it, _)| it.name == *name)?;
        match cell.to_json() {
            Value::Null => None,
            Value::String(text) if column.kind != ColumnType::Json => Some(text),
            other => Some(other.to_string()),
        }
    };
    BASE64.encode(json!(Vec::from_iter(columns.iter().map(text))).to_string())
}

fn read_cursor(text: &str, columns: usize) -> Option<Vec<Option<String>>> {
    serde_json::from_slice(&BASE64.decode(text).ok()?)
        .ok()
        .filter(|it: &Vec<_>| it.len() == columns)
}

pub(crate) async fn list(State(api): Shared, mut params: Params) -> Answer {
    let unknown = || {
        ApiError::not_found("there is no such derived table; see /openapi.json")
            .with("parameter", "table".into())
    };
    let name = Some(params.path::<String>("table")?)
        .filter(|name| !name.contains('\0'))
        .ok_or_else(unknown)?;
    let table = api.queries.derived_table(&name.to_ascii_lowercase()).await?.ok_or_else(unknown)?;
    let mut equal = Vec::new();
    for column in filters(&table) {
        equal.extend(params.take::<String>(column)?.map(|text| (column.to_owned(), text)));
    }
    let filtered = Vec::from_iter(equal.iter().map(|(column, _)| column.as_str()));
    let sorting = table.sorting(params.take::<String>("sort")?.as_deref(), &filtered);
    let sorting = sorting.map_err(|why| ApiError::bad_parameter("sort", &why.to_string()))?;
    let foreign = || {
        ApiError::bad_parameter(
            "cursor",
            "must be the `next_cursor` of an earlier page, with the same `sort`",
        )
    };
    let after = params
        .take::<String>("cursor")?
        .map(|text| read_cursor(&text, sorting.columns.len()).ok_or_else(foreign));
    let limit = params.take("limit")?.map_or(Limit::DEFAULT, |Limit(limit)| limit);
    let query = DerivedQuery { table, equal, sorting, after: after.transpose()?, limit: limit + 1 };
    let chain_id = network(&api, &params).await?.chain_id;
    let (last_block, rows) =
        api.queries.derived_rows(chain_id, &query).await.map_err(|error| match error {
            StoreError::Refused(why) => ApiError::new(
                StatusCode::BAD_REQUEST,
                format!("a value doesn't fit its column: {why}"),
            ),
            error => error.into(),
        })?;
    let spell = |row: Row| {
        Value::from_iter(
            row.fields().into_iter().chain([("chain_id".to_owned(), chain_id.0.into())]),
        )
    };
    let mut page = page(rows, limit, |row| cursor(row, &query.sorting.columns), spell);
    page["last_block"] = json!(last_block);
    Ok(page)
}
