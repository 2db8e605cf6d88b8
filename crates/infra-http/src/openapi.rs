//! The OpenAPI document, made from the routes, the parameters' types and the configured ABIs.

use prism_domain::{
    Address, B256, ColumnType, Table,
    ports::{Listing, RowKey},
};
use serde_json::{Map, Value, json};

use crate::{
    Api,
    handlers::REORG_HASHES,
    params::{Limit, Param},
    routes::{self, LISTS, NETWORK, OPEN},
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
            "time" => json!({ "type": "string", "format": "date-time" }),
            "hashes" => {
                json!({ "type": "array", "maxItems": REORG_HASHES, "items": pattern("^0x[0-9a-f]{64}$") })
            }
            "objects" => json!({ "type": "array", "items": { "type": "object" } }),
            "any" => json!({}),
            plain => json!({ "type": plain }),
        };
        if kind.ends_with('?') {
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
const STATS: &str = "name:string chain_id:integer? state:string halted:boolean owner:string? start_block:integer? tip_block:integer?
    head_block:integer? lag:integer? finalized_block:integer? epoch:integer waiting_for_block:integer?
    endpoint:string? reason:string? last_reorg:object? contracts:objects streams:objects endpoints:objects";

fn row(listing: &Listing) -> Value {
    let payment =
        "tx_index:integer tx_hash:hash from_address:address? to_address:address? value:decimal?";
    let log = "tx_index:integer tx_hash:hash log_index:integer";
    let own = match listing {
        Listing::Table(Table::Blocks) => "block_hash:hash parent_hash:hash miner:address? gas_used:integer? gas_limit:decimal? base_fee_per_gas:decimal? transaction_count:integer".to_owned(),
        Listing::Table(Table::Transactions) => format!(
            "{payment} nonce:decimal? tx_type:integer? input:bytes? gas_limit:decimal? gas_used:integer?
             effective_gas_price:decimal? contract_address:address? success:boolean?"
        ),
        Listing::Table(Table::FailedTransactions) => format!("{payment} gas_used:integer?"),
        Listing::Table(Table::LargeTransfers) => payment.to_owned(),
        Listing::Table(Table::TokenTransfers) => format!(
            "{log} batch_index:integer standard:string token_address:address from_address:address
             to_address:address token_id:decimal? amount:decimal"
        ),
        Listing::Table(Table::Logs) => format!("{log} address:address data:bytes"),
        Listing::Event(..) => format!("{log} contract:string event:string contract_address:address args:object"),
    };
    let mut schema = object(&format!(
        "chain_id:integer block_number:integer block_time:time? confirmations:integer finalized:boolean {own}"
    ));
    if let Listing::Event(_, event) = listing {
        let arg = |parameter: &prism_domain::Parameter| {
            let kind = match parameter.column_type() {
                ColumnType::Boolean => "boolean",
                ColumnType::Numeric => "decimal",
                ColumnType::Address => "address",
                ColumnType::Bytes => "bytes",
                ColumnType::Text => "string",
                ColumnType::Json => "any",
            };
            format!("{}:{kind} ", parameter.name())
        };
        schema["properties"]["args"] =
            object(&event.parameters().iter().map(arg).collect::<String>());
    }
    schema
}

fn page(item: Value) -> Value {
    let mut page = object("data:objects next_cursor:string?");
    page["properties"]["data"]["items"] = item;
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

fn list_parameters(listing: &Listing) -> Vec<Value> {
    let filters = routes::filters(listing).into_iter().map(in_query::<Address>);
    paging().into_iter().chain([in_query::<bool>("finalized")]).chain(filters).collect()
}

pub(crate) fn document(api: &Api) -> Value {
    let names = json!({ "type": "string", "enum": api.networks.keys().map(|name| name.as_str()).collect::<Vec<_>>() });
    let mut paths = Map::new();
    let mut add = |path: &str, summary: &str, mut parameters: Vec<Value>, answer: Value| {
        if path.starts_with(NETWORK) {
            parameters.insert(0, in_path("network", names.clone()));
        }
        let media = if answer["type"] == "string" { "text/plain" } else { "application/json" };
        let mut responses = json!({ "200": { "description": summary, "content": { media: { "schema": answer } } } });
        ["400", "401", "404", "503"].into_iter().for_each(|status| {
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
    for (path, table) in LISTS {
        let listing = Listing::Table(table);
        add(
            &format!("{NETWORK}/{path}"),
            &format!("Rows of {table}, newest first"),
            list_parameters(&listing),
            page(row(&listing)),
        );
    }
    add(
        &format!("{NETWORK}/blocks/{{number}}"),
        "One block",
        vec![in_path("number", u64::schema())],
        row(&Listing::Table(Table::Blocks)),
    );
    let summary = "One transaction. If a reorg removed it, the 404 has that `reorg`";
    add(
        &format!("{NETWORK}/transactions/{{hash}}"),
        summary,
        vec![in_path("hash", B256::schema())],
        row(&Listing::Table(Table::Transactions)),
    );
    let account = object(
        "chain_id:integer address:address sent_count:integer received_count:integer first_block:integer",
    );
    add(
        &format!("{NETWORK}/accounts/{{address}}"),
        "One account's counts",
        vec![in_path("address", Address::schema())],
        account,
    );
    let reorg = object(&format!(
        "{REORG} orphaned_block_hashes:hashes invalidated_tx_hashes:hashes invalidated_tx_count:integer"
    ));
    add(
        &format!("{NETWORK}/reorgs"),
        "Reorgs, newest first. The block range is of their fork blocks",
        paging(),
        page(reorg),
    );
    for contract in api.networks.values().flatten() {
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
                if overloaded { event.table() } else { event.name() }
            );
            let listing = Listing::Event(contract.name.clone(), event.clone());
            add(&path, event.signature(), list_parameters(&listing), page(row(&listing)));
        }
    }

    let mut error = object("error:string parameter:string reorg:object");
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
