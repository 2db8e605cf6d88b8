//! The REST routes, and what they share.

pub(crate) mod derived;
pub(crate) mod health;
pub(crate) mod reorgs;
pub(crate) mod tables;
pub(crate) mod tokens;

use std::{fmt::Display, ops::RangeInclusive, sync::Arc};

use axum::{Json, extract::State};
use prism_domain::{
    ChainId,
    internal::{DatedRow, Snapshot, StoredNetwork, Table},
};
use serde_json::Value;

use crate::{
    Api,
    error::ApiError,
    params::{Params, RowKey},
};

pub(crate) type Shared = State<Arc<Api>>;
pub(crate) type Answer = Result<Json<Value>, ApiError>;

/// One of the tables that have a route for a single row.
pub(crate) fn built_in(name: &str) -> Arc<Table> {
    Table::built_in(name).expect("it is in the catalog").clone()
}

pub(crate) fn no_network() -> ApiError {
    ApiError::not_found("no network has this name; see /api/v1/networks")
        .with("parameter", "network".into())
}

/// The path's network, in a snapshot that can read the `derived` tables too. Call it once every
/// parameter is taken.
async fn open(
    api: &Api,
    params: &Params,
    derived: &[Arc<Table>],
) -> Result<(Box<dyn Snapshot>, StoredNetwork), ApiError> {
    params.refuse_others()?;
    let mut snapshot = api.queries.open(derived).await?;
    let stored = snapshot.network(&params.path::<String>("network")?).await?;
    Ok((snapshot, stored.ok_or_else(no_network)?))
}

/// An empty answer would say that the chain has no such rows.
fn require(indexed: bool, table: impl Display) -> Result<(), ApiError> {
    match indexed {
        true => Ok(()),
        false => Err(ApiError::not_found(format!("the network's `index` leaves out {table}"))),
    }
}

fn paging(params: &mut Params) -> Result<(u64, Option<RowKey>, RangeInclusive<u64>), ApiError> {
    let limit = params.limit()?;
    let blocks =
        params.take("from_block")?.unwrap_or(0)..=params.take("to_block")?.unwrap_or(u64::MAX);
    Ok((limit, params.take("cursor")?, blocks))
}

fn cursor(key: RowKey) -> String {
    key.map(|part| part.to_string()).join("-")
}

/// A row of `accounts`, `tokens` or a derived table.
fn row_without_block(chain_id: ChainId, DatedRow { row, .. }: DatedRow) -> Value {
    let mut fields = row.fields();
    fields.insert("chain_id".into(), chain_id.0.into());
    fields.into()
}
