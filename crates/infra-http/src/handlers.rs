use std::{fmt::Display, ops::RangeInclusive, sync::Arc, time::UNIX_EPOCH};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use prism_domain::{
    Address, B256, ChainId, Epoch, Position,
    internal::{
        ACCOUNTS, ACCOUNTS_TABLE, ColumnType, Comparison, DatedRow, FoundReorg, NetworkSpec,
        Predicate, ReorgQuery, Search, Snapshot, StoredNetwork, Table, format_time,
    },
};
use serde_json::{Value, json};

use crate::{
    Api,
    error::ApiError,
    params::{Params, RowKey},
};

/// The most hashes in each list of a reorg. The table has them all.
pub(crate) const REORG_HASHES: u32 = 500;

pub(crate) type Shared = State<Arc<Api>>;
pub(crate) type Answer = Result<Json<Value>, ApiError>;

/// One of the tables that have a route for a single row.
pub(crate) fn built_in(name: &str) -> Arc<Table> {
    Table::built_in(name).expect("it is in the catalog").clone()
}

/// What every list takes.
const PAGING: [&str; 5] = ["limit", "cursor", "from_block", "to_block", "finalized"];

/// The address columns that a list can be filtered by. Each has an index.
pub(crate) fn filters(table: &Table) -> Vec<&str> {
    let addresses =
        table.columns.iter().filter(|it| it.is_indexed && it.kind == ColumnType::Address);
    addresses.map(|column| &*column.name).filter(|column| !PAGING.contains(column)).collect()
}

pub(crate) async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// It needs no token, so it gives a state and no reason.
pub(crate) async fn ready(State(api): Shared, mut params: Params) -> Answer {
    let unready = |why: String| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let networks =
        api.monitor.networks().await.map_err(|_| unready("the database does not answer".into()))?;
    if let Some(name) = params.take::<String>("network")? {
        let state = networks
            .iter()
            .find(|network| network["name"] == *name)
            .and_then(|network| network["state"].as_str());
        match state {
            Some("following" | "finished") => {}
            None if api.network(&name).is_none() => {
                return Err(no_network());
            }
            state => {
                return Err(unready(format!("the network is {}", state.unwrap_or("starting"))));
            }
        }
    }
    params.refuse_others()?;
    Ok(health().await)
}

pub(crate) async fn metrics(State(api): Shared) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], api.monitor.metrics().await)
}

pub(crate) async fn networks(State(api): Shared, params: Params) -> Answer {
    params.refuse_others()?;
    Ok(Json(json!({ "data": api.monitor.networks().await?, "next_cursor": null })))
}

pub(crate) async fn stats(State(api): Shared, params: Params) -> Answer {
    params.refuse_others()?;
    let name: String = params.path("network")?;
    api.monitor
        .networks()
        .await?
        .into_iter()
        .find(|network| network["name"] == *name)
        .map(Json)
        .ok_or_else(no_network)
}

pub(crate) fn no_network() -> ApiError {
    ApiError::not_found("no network has this name; see /api/v1/networks")
        .with("parameter", "network".into())
}

/// The path's network. Call it once every parameter is taken.
pub(crate) async fn network(api: &Api, params: &Params) -> Result<NetworkSpec, ApiError> {
    params.refuse_others()?;
    let stored = api.queries.network(&params.path::<String>("network")?).await?;
    Ok(stored.ok_or_else(no_network)?.spec)
}

/// The same, in a snapshot that can read the `derived` tables too.
pub(crate) async fn open(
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
pub(crate) fn require(indexed: bool, table: impl Display) -> Result<(), ApiError> {
    match indexed {
        true => Ok(()),
        false => Err(ApiError::not_found(format!("the network's `index` leaves out {table}"))),
    }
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

fn paging(params: &mut Params) -> Result<(u64, Option<RowKey>, RangeInclusive<u64>), ApiError> {
    let limit = params.limit()?;
    let blocks =
        params.take("from_block")?.unwrap_or(0)..=params.take("to_block")?.unwrap_or(u64::MAX);
    Ok((limit, params.take("cursor")?, blocks))
}

fn cursor(key: RowKey) -> String {
    key.map(|part| part.to_string()).join("-")
}

/// `found` has one item more than `limit` if there is a further page.
pub(crate) fn page<T>(
    mut found: Vec<T>,
    limit: u64,
    cursor: impl Fn(&T) -> String,
    spell: impl FnMut(T) -> Value,
) -> Json<Value> {
    let has_more = found.len() as u64 > limit;
    found.truncate(limit as usize);
    let mut page = json!({ "next_cursor": found.last().filter(|_| has_more).map(cursor) });
    page["data"] = found.into_iter().map(spell).collect();
    Json(page)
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
    let DatedRow { row, .. } =
        found.ok_or_else(|| ApiError::not_found("no stored transaction has this address"))?;
    let mut account = Value::from(row.fields());
    account["chain_id"] = spec.chain_id.0.into();
    Ok(Json(account))
}

fn summary(FoundReorg { summary, .. }: &FoundReorg) -> Value {
    let detected_at = format_time(
        summary.detected_at.duration_since(UNIX_EPOCH).ok().map(|since| since.as_secs()),
    );
    json!({ "epoch": summary.epoch.0, "fork_block": summary.fork_block, "depth": summary.depth, "source": summary.source.as_str(), "detected_at": detected_at })
}

pub(crate) async fn reorgs(State(api): Shared, mut params: Params) -> Answer {
    let (limit, before, fork_blocks) = paging(&mut params)?;
    let query = ReorgQuery {
        fork_blocks,
        removed: None,
        before: before.map(|[epoch, ..]| Epoch(epoch)),
        limit: limit + 1,
        hashes: REORG_HASHES,
    };
    let reorgs = api.queries.reorgs(network(&api, &params).await?.chain_id, &query).await?;
    let spell = |found: FoundReorg| {
        let mut reorg = summary(&found);
        reorg["orphaned_block_hashes"] = json!(found.orphaned_block_hashes);
        reorg["invalidated_tx_hashes"] = json!(found.invalidated_tx_hashes);
        reorg["invalidated_tx_count"] = json!(found.invalidated_tx_count);
        reorg
    };
    Ok(page(reorgs, limit, |found| cursor([found.summary.epoch.0, 0, 0, 0]), spell))
}
