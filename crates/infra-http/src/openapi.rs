//! The OpenAPI document, made from the routes, the parameters' types and the configured ABIs.

use prism_domain::{
    Address, B256,
    internal::{ACCOUNTS_TABLE, BUILT_IN, ColumnType, Role, TOKENS, Table},
};
use serde_json::{Map, Value, json};

use crate::{
    Api, live,
    params::{Limit, Param, RowKey, TokenKey},
    paths::{NETWORK, OPEN, is_live, list_path},
    rest::{built_in, derived, reorgs::REORG_HASHES, tables::filters},
};

/// An object from `name:type` words. A type that ends in `?` may be null.
fn object(fields: &str) -> Value {
    let property = |(name, kind): (&str, &str)| {
        let pattern = |pattern: &str| json!({ "type": "string", "pattern": pattern });
        let mut schema = match kind.trim_end_matches('?') {
            "address" => pattern("^0x[0-9a-f]{40}$"),
            "hash" => pattern("^0x[0-9a-f]{64}$"),
            "bytes" => pattern("^0x[0-9a-f]*$"),
            "decimal" => pattern("^-?[0-9]+$"),
            "fraction" => pattern(r"^-?[0-9]+(\.[0-9]+)?$"),
            "time" => json!({ "type": "string", "format": "date-time" }),
            "hashes" => {
                json!({ "type": "array", "maxItems": REORG_HASHES, "items": pattern("^0x[0-9a-f]{64}$") })
            }
            "objects" => json!({ "type": "array", "items": { "type": "object" } }),
            "any" => json!({}),
            plain => json!({ "type": plain }),
        };
        if kind.ends_with('?') && kind != "any?" {
            schema["type"] = json!([schema["type"], "null"]);
        }
        (name.to_owned(), schema)
    };
    let properties: Map<_, _> = fields
        .split_whitespace()
        .filter_map(|field| field.rsplit_once(':'))
        .map(property)
        .collect();
    json!({ "type": "object", "required": properties.keys().collect::<Vec<_>>(), "properties": properties })
}

const REORG: &str = "epoch:integer fork_block:integer depth:integer source:string detected_at:time";
const STATS: &str = "name:string chain_id:integer? state:string halted:boolean owner:string? start_block:integer? end_block:integer? pruned_before:integer? tip_block:integer?
    head_block:integer? lag:integer? finalized_block:integer? epoch:integer waiting_for_block:integer?
    endpoint:string? reason:string? last_reorg:object? contracts:objects coverage:objects tables:objects streams:objects exports:objects endpoints:objects";

fn row(table: &Table) -> Value {
    let shared = "chain_id:integer block_number:integer block_time:time? confirmations:integer finalized:boolean";
    let shared = if table.has_blocks() { shared } else { "chain_id:integer" };
    let (mut own, mut args) = (shared.to_owned(), String::new());
    for column in &table.columns {
        let kind = match column.kind {
            ColumnType::Boolean => "boolean",
            ColumnType::Integer | ColumnType::BigInteger => "integer",
            ColumnType::Numeric => "decimal",
            ColumnType::Decimal => "fraction",
            ColumnType::Address => "address",
            ColumnType::Hash => "hash",
            ColumnType::Bytes => "bytes",
            ColumnType::Text => "string",
            ColumnType::Json => "any",
        };
        match &column.role {
            Some(Role::Argument(name)) => args += &format!(" {name}:{kind}"),
            _ => {
                own +=
                    &format!(" {}:{kind}{}", column.name, if column.is_nullable { "?" } else { "" })
            }
        }
    }
    if table.contract().is_none() {
        return object(&own);
    }
    let mut schema = object(&format!("{own} contract:string event:string args:object"));
    schema["properties"]["args"] = object(&args);
    schema
}

fn page(item: Value) -> Value {
    let mut page = object("data:objects next_cursor:string?");
    page["properties"]["data"]["items"] = item;
    page
}

fn page_of_blocks(table: &Table) -> Value {
    let mut page = page(row(table));
    page["properties"]["pruned_before"] = json!({ "type": "integer" });
    page
}

fn in_query<T: Param>(name: &str) -> Value {
    json!({ "name": name, "in": "query", "schema": T::schema() })
}

fn in_path(name: &str, schema: Value) -> Value {
    json!({ "name": name, "in": "path", "required": true, "schema": schema })
}

fn paging() -> Vec<Value> {
    vec![
        in_query::<Limit>("limit"),
        in_query::<RowKey>("cursor"),
        in_query::<u64>("from_block"),
        in_query::<u64>("to_block"),
    ]
}

fn list_parameters(table: &Table) -> Vec<Value> {
    let filters = filters(table).into_iter().map(in_query::<Address>);
    paging().into_iter().chain([in_query::<bool>("finalized")]).chain(filters).collect()
}

pub(crate) fn document(api: &Api) -> Value {
    let names = json!({ "type": "string", "enum": api.networks.keys().map(|name| name.as_str()).collect::<Vec<_>>() });
    let mut paths = Map::new();
    let mut add = |path: &str, summary: &str, mut parameters: Vec<Value>, answer: Value| {
        if path.starts_with(NETWORK) {
            parameters.insert(0, in_path("network", names.clone()));
        }
        let media = match path {
            "/metrics" => "text/plain",
            _ if is_live(path) => "text/event-stream",
            _ => "application/json",
        };
        let mut responses = json!({ "200": { "description": summary, "content": { media: { "schema": answer } } } });
        let gone = path.starts_with(NETWORK).then_some("410");
        ["400", "401", "404", "503"].into_iter().chain(gone).for_each(|status| {
            responses[status] = json!({ "$ref": "#/components/responses/Error" })
        });
        let security = if api.token.is_some() && !OPEN.contains(&path) {
            json!([{ "token": [] }])
        } else {
            json!([])
        };
        paths.insert(path.to_owned(), json!({ "get": { "summary": summary, "parameters": parameters, "responses": responses, "security": security } }));
    };

    add("/health", "The process is alive", Vec::new(), object("status:string"));
    let network = json!({ "name": "network", "in": "query", "schema": names });
    add(
        "/ready",
        "The database answers and, if one is named, the network is at the head",
        vec![network],
        object("status:string"),
    );
    add("/metrics", "Prometheus metrics", Vec::new(), json!({ "type": "string" }));
    add("/api/v1/networks", "Every network's stats", Vec::new(), page(object(STATS)));
    add(&format!("{NETWORK}/stats"), "Where a network stands", Vec::new(), object(STATS));
    for table in &*BUILT_IN {
        let summary = format!("Rows of {}, newest first", table.name);
        add(&list_path(table), &summary, list_parameters(table), page_of_blocks(table));
    }
    add(
        &format!("{NETWORK}/blocks/{{number}}"),
        "One block",
        vec![in_path("number", u64::schema())],
        row(&built_in("blocks")),
    );
    let summary = "One transaction. If a reorg removed it, the 404 has that `reorg`";
    add(
        &format!("{NETWORK}/transactions/{{hash}}"),
        summary,
        vec![in_path("hash", B256::schema())],
        row(&built_in("transactions")),
    );
    add(
        &format!("{NETWORK}/accounts/{{address}}"),
        "One account's counts",
        vec![in_path("address", Address::schema())],
        row(&ACCOUNTS_TABLE),
    );
    let token = row(&TOKENS);
    add(
        &format!("{NETWORK}/tokens"),
        "Tokens, the last to have appeared first",
        vec![in_query::<Limit>("limit"), in_query::<TokenKey>("cursor")],
        page(token.clone()),
    );
    let address = in_path("address", Address::schema());
    add(&format!("{NETWORK}/tokens/{{address}}"), "One token", vec![address], token);
    let reorg = object(&format!(
        "{REORG} orphaned_block_hashes:hashes invalidated_tx_hashes:hashes invalidated_tx_count:integer"
    ));
    add(
        &format!("{NETWORK}/reorgs"),
        "Reorgs, newest first. The block range is of their fork blocks",
        paging(),
        page(reorg),
    );
    let addresses = BUILT_IN.iter().cloned().chain(api.contracts().flat_map(|it| it.tables()));
    let addresses = live::address_columns(&Vec::from_iter(addresses));
    let own = live::OWN_PARAMETERS.map(String::from);
    add(
        &format!("{NETWORK}/live"),
        "The streams' messages from now on, as server-sent events",
        own.into_iter().chain(addresses).map(|name| in_query::<String>(&name)).collect(),
        json!({ "type": "string" }),
    );
    for contract in api.contracts() {
        for event in &contract.events {
            let overloaded = contract
                .events
                .iter()
                .filter(|other| other.name().eq_ignore_ascii_case(event.name()))
                .count()
                > 1;
            let path = format!(
                "{NETWORK}/events/{}/{}",
                contract.name,
                if overloaded { &event.table.name } else { event.name() }
            );
            add(
                &path,
                event.signature(),
                list_parameters(&event.table),
                page_of_blocks(&event.table),
            );
        }
    }
    for table in &api.tables {
        let sorts = Vec::from_iter(
            table.sortable().into_iter().flat_map(|it| [it.to_owned(), format!("-{it}")]),
        );
        let sort =
            json!({ "name": "sort", "in": "query", "schema": { "type": "string", "enum": sorts } });
        let mut parameters = vec![in_query::<Limit>("limit"), in_query::<String>("cursor")];
        parameters.extend((!sorts.is_empty()).then_some(sort));
        parameters.extend(derived::filters(table).into_iter().map(in_query::<String>));
        let mut answer = page(row(table));
        answer["properties"]["last_block"] = json!({ "type": ["integer", "null"] });
        add(
            &format!("{NETWORK}/tables/{}", table.name),
            &format!("Rows of derived.{}", table.name),
            parameters,
            answer,
        );
    }

    let mut error = object("error:string parameter:string pruned_before:integer reorg:object");
    (error["required"], error["properties"]["reorg"]) = (json!(["error"]), object(REORG));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "prism", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": { "Error": { "description": "What went wrong", "content": { "application/json": { "schema": error } } } },
        },
    })
}
