//! The routes of the built-in tables and of contracts' events.

use std::{fmt::Display, sync::Arc};

use axum::{Json, extract::State, http::StatusCode};
use prism_domain::{
    Address, B256, ChainId, Position,
    internal::{
        ACCOUNTS, ACCOUNTS_TABLE, ColumnType, Comparison, DatedRow, Predicate, ReorgQuery, Search,
        Snapshot, StoredNetwork, Table, format_time,
    },
};
use serde_json::{Value, json};

use super::{
    Answer, Shared, built_in, cursor, no_network, open, paging, reorgs::summary, require,
    row_without_block,
};
use crate::{
    Api,
    error::ApiError,
    params::{Params, RowKey},
};

/// What every list takes.
const PAGING: [&str; 5] = ["limit", "cursor", "from_block", "to_block", "finalized"];

/// The address columns that a list can be filtered by. Each has an index.
pub(crate) fn filters(table: &Table) -> Vec<&str> {
    let addresses =
        table.columns.iter().filter(|it| it.is_indexed && it.kind == ColumnType::Address);
    addresses.map(|column| &*column.name).filter(|column| !PAGING.contains(column)).collect()
}

fn refuse_pruned(block: u64, &Position { pruned_before, .. }: &Position) -> Result<(), ApiError> {
    let why = format!("the blocks before {pruned_before} are pruned");
    let gone = ApiError::new(StatusCode::GONE, why).with("pruned_before", pruned_before.into());
    if block < pruned_before { Err(gone) } else { Ok(()) }
}

fn row(chain_id: ChainId, position: &Position, dated: DatedRow) -> Value {
    let DatedRow { block_number, timestamp, row } = dated;
    let mut fields = row.fields();
    let shared = [
        ("chain_id", json!(chain_id.0)),
        ("block_number", json!(block_number)),
        ("block_time", json!(format_time(timestamp))),
        ("confirmations", json!(position.confirmations(block_number))),
        ("finalized", json!(position.is_final(block_number))),
    ];
    fields.extend(shared.map(|(name, value)| (name.to_owned(), value)));
    fields.into()
}

pub(crate) async fn list(api: &Api, mut params: Params, table: Arc<Table>) -> Answer {
    let (limit, before, blocks) = paging(&mut params)?;
    let finalized = params.take("finalized")?;
    let mut tests = Vec::new();
    tests.extend(
        (*blocks.end() < u64::MAX).then(|| Predicate::block(Comparison::AtMost, *blocks.end())),
    );
    for column in filters(&table) {
        tests.extend(params.take::<Address>(column)?.map(|it| Predicate::equal(column, it)));
    }
    let (mut snapshot, StoredNetwork { spec, position, .. }) = open(api, &params, &[]).await?;
    require(table.contract().is_some() || spec.index.fills(&table), &table.name)?;
    refuse_pruned(*blocks.end(), &position)?;
    tests.push(Predicate::block(Comparison::AtLeast, position.pruned_before.max(*blocks.start())));
    tests.extend(finalized.map(|is_final| Predicate::finalized(is_final, &position)));
    let mut search = Search { limit, ..Search::new(table, Predicate::All(tests)) };
    let place =
        |key: RowKey| key.iter().zip(&search.order).map(|(it, _)| Some(it.to_string())).collect();
    search.after = before.map(place);
    let found = snapshot.search(spec.chain_id, &search).await?;
    let key = |dated: &DatedRow| {
        let mut parts = [dated.block_number].into_iter().chain(dated.row.place());
        cursor(std::array::from_fn(|_| parts.next().unwrap_or(0)))
    };
    let next_cursor = found.rows.last().filter(|_| found.has_more).map(key);
    let mut page = json!({ "next_cursor": next_cursor });
    if position.pruned_before > *blocks.start() {
        page["pruned_before"] = position.pruned_before.into();
    }
    page["data"] = found.rows.into_iter().map(|it| row(spec.chain_id, &position, it)).collect();
    Ok(Json(page))
}

pub(crate) async fn events(State(api): Shared, params: Params) -> Answer {
    let [network, contract, event] =
        [params.path::<String>("network")?, params.path("contract")?, params.path("event")?];
    let contracts = &api.network(&network).ok_or_else(no_network)?.1.contracts;
    let missing = |what: &str| {
        ApiError::not_found(format!("the config has no such {what}; see /openapi.json"))
            .with("parameter", what.into())
    };
    let contract = contracts
        .iter()
        .find(|it| it.name.as_str().eq_ignore_ascii_case(&contract))
        .ok_or_else(|| missing("contract"))?;
    // Overloads share a name, and are told apart by their tables'.
    let named: Vec<_> = contract
        .events
        .iter()
        .filter(|it| it.name().eq_ignore_ascii_case(&event) || it.table.name == event)
        .collect();
    let [event] = named[..] else { return Err(missing("event")) };
    list(&api, params, event.table.clone()).await
}

/// The newest row of a built-in table that has `value` in `column`.
async fn newest(
    (mut snapshot, StoredNetwork { spec, position, .. }): (Box<dyn Snapshot>, StoredNetwork),
    table: &str,
    column: &str,
    value: impl Display,
) -> Result<Option<Value>, ApiError> {
    let search = Search::new(built_in(table), Predicate::equal(column, value));
    require(spec.index.fills(&search.table), table)?;
    let found = snapshot.search(spec.chain_id, &search).await?.rows.pop();
    Ok(found
        .filter(|found| found.block_number >= position.pruned_before)
        .map(|found| row(spec.chain_id, &position, found)))
}

pub(crate) async fn block(State(api): Shared, params: Params) -> Answer {
    let number = params.path::<u64>("number")?;
    let opened = open(&api, &params, &[]).await?;
    refuse_pruned(number, &opened.1.position)?;
    let block = newest(opened, "blocks", "block_number", number).await?;
    block.map(Json).ok_or_else(|| ApiError::not_found(format!("block {number} is not stored")))
}

pub(crate) async fn transaction(State(api): Shared, params: Params) -> Answer {
    let hash = params.path::<B256>("hash")?;
    let opened = open(&api, &params, &[]).await?;
    let (chain_id, pruned_before) = (opened.1.spec.chain_id, opened.1.position.pruned_before);
    if let Some(found) = newest(opened, "transactions", "tx_hash", hash).await? {
        return Ok(Json(found));
    }
    let query = ReorgQuery {
        fork_blocks: 0..=u64::MAX,
        removed: Some(hash),
        before: None,
        limit: 1,
        hashes: 0,
    };
    Err(match api.queries.reorgs(chain_id, &query).await?.pop() {
        None if pruned_before > 0 => {
            let why = format!(
                "no stored block has this transaction, and those before {pruned_before} are pruned"
            );
            ApiError::not_found(why).with("pruned_before", pruned_before.into())
        }
        None => ApiError::not_found("no stored block has this transaction"),
        Some(found) => {
            let message = format!(
                "the reorg of epoch {} removed this transaction, with the blocks above {}",
                found.summary.epoch, found.summary.fork_block
            );
            ApiError::not_found(message).with("reorg", summary(&found))
        }
    })
}

pub(crate) async fn account(State(api): Shared, params: Params) -> Answer {
    let key = vec![params.path::<Address>("address")?.to_string()];
    let (mut snapshot, StoredNetwork { spec, .. }) = open(&api, &params, &[]).await?;
    require(spec.index.has(ACCOUNTS), ACCOUNTS)?;
    let found = snapshot.look_up(spec.chain_id, &ACCOUNTS_TABLE, &[key], &[]).await?.pop();
    let found =
        found.ok_or_else(|| ApiError::not_found("no stored transaction has this address"))?;
    Ok(Json(row_without_block(spec.chain_id, found)))
}
