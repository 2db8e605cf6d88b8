//! The route of derived tables.

use axum::{Json, extract::State, http::StatusCode};
use prism_domain::{
    internal::{Direction, Predicate, Search, Table},
    ports::StoreError,
};
use serde_json::{Value, json};

use super::{Answer, Shared, open, row_without_block};
use crate::{cursor, error::ApiError, params::Params};

const OWN_PARAMETERS: [&str; 3] = ["limit", "cursor", "sort"];

/// The columns that its list can be filtered by.
pub(crate) fn filters(table: &Table) -> Vec<&str> {
    table.sortable().into_iter().filter(|column| !OWN_PARAMETERS.contains(column)).collect()
}

pub(crate) async fn list(State(api): Shared, mut params: Params) -> Answer {
    let unknown = || {
        ApiError::not_found("there is no such derived table; see /openapi.json")
            .with("parameter", "table".into())
    };
    let name = params.path::<String>("table")?.to_ascii_lowercase();
    let tables = api.queries.derived_tables().await?;
    let table = tables.into_iter().find(|table| table.name == name).ok_or_else(unknown)?;
    let (mut filtered, mut tests) = (Vec::new(), Vec::new());
    for column in filters(&table) {
        if let Some(text) = params.take::<String>(column)? {
            filtered.push(column);
            tests.push(Predicate::equal(column, text));
        }
    }
    let sorting = table.sorting(params.take::<String>("sort")?.as_deref(), &filtered);
    let sorting = sorting.map_err(|why| ApiError::bad_parameter("sort", &why.to_string()))?;
    let way = if sorting.is_descending { Direction::Descending } else { Direction::Ascending };
    let mut search = Search {
        order: sorting.columns.into_iter().map(|column| (column, way)).collect(),
        limit: params.limit()?,
        ..Search::new(table.clone(), Predicate::All(tests))
    };
    if let Some(text) = params.take::<String>("cursor")? {
        let why = "must be the `next_cursor` of an earlier page, with the same `sort`";
        search.after =
            Some(cursor::read(&search, &text).ok_or(ApiError::bad_parameter("cursor", why))?);
    }
    let (mut snapshot, network) = open(&api, &params, &[table]).await?;
    let chain_id = network.spec.chain_id;
    let found = snapshot.search(chain_id, &search).await.map_err(|error| match error {
        StoreError::Refused(why) => ApiError::new(StatusCode::BAD_REQUEST, why),
        error => error.into(),
    })?;
    let next_cursor = found.end.filter(|_| found.has_more).map(|it| cursor::write(&search, &it));
    let data = Value::from_iter(found.rows.into_iter().map(|it| row_without_block(chain_id, it)));
    Ok(Json(json!({ "data": data, "next_cursor": next_cursor, "last_block": found.last_block })))
}
