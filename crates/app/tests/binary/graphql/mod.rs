//! `POST /graphql`.

mod against_sql;
mod stock_tools;

use serde_json::{Value, json};
use sqlx::raw_sql;

use crate::{
    project::node,
    served::{CONTRACT, Served},
    support::{eventually, manual::examples},
};

const BALANCES: &str = "tables:
  - name: balances
    query: SELECT chain_id, block_number, token_address, to_address AS holder, amount FROM token_transfers
    key: [token_address, holder]
    columns: { balance: sum(amount) }
    indexes: [[token_address, balance]]";

async fn with_balances(length: u64, sections: &str) -> Served {
    let served =
        Served::on(node(length).await, "read_tokens: false", &format!("{BALANCES}\n{sections}"))
            .await;
    served.db.await_text("SELECT last_block FROM coverage WHERE name = 'balances'", length).await;
    served
}

#[tokio::test]
async fn a_row_leads_to_its_block_its_transaction_and_its_token() {
    let served = with_balances(40, CONTRACT).await;
    served.db.await_text("SELECT finalized_block FROM networks", 28).await;
    let name_tokens = "INSERT INTO tokens SELECT DISTINCT chain_id, token_address, NULL, encode(token_address, 'hex'), 18, 0 FROM token_transfers";
    served.db.execute(name_tokens).await;
    let query = "{ coinTransfer(first: 1000) { nodes { ...Place value block { blockHash }
                     token { symbol } sent: transaction { fromAddress input block { parentHash } } } }
                   balances(first: 1) { lastBlock nodes { tokenAddress token { symbol } } } }
                 fragment Place on CoinTransfer { chainId blockNumber logIndex finalized confirmations }";
    let data = served.data(query).await;
    let expected = "SELECT json_agg(json_build_object(
            'chainId', chain_id, 'blockNumber', block_number, 'logIndex', log_index, 'value', e.value::text,
            'finalized', block_number <= 28, 'confirmations', 41 - block_number,
            'block', json_build_object('blockHash', '0x' || encode(block_hash, 'hex')),
            'token', json_build_object('symbol', encode(e.contract_address, 'hex')),
            'sent', json_build_object('fromAddress', '0x' || encode(from_address, 'hex'), 'input', '0x' || encode(input, 'hex'),
                                      'block', json_build_object('parentHash', '0x' || encode(parent_hash, 'hex')))
        ) ORDER BY block_number DESC, tx_index DESC, log_index DESC)
        FROM events.coin_transfer e JOIN transactions USING (chain_id, block_number, tx_index) JOIN blocks USING (chain_id, block_number)";
    assert_eq!(
        data["coinTransfer"]["nodes"],
        served.db.text(expected).await.parse::<Value>().unwrap()
    );
    let balance = &data["balances"]["nodes"][0];
    assert_eq!(balance["tokenAddress"].as_str().unwrap()[2..], balance["token"]["symbol"]);
    assert_eq!(data["balances"]["lastBlock"], 40);
}

#[tokio::test]
async fn one_request_sees_one_snapshot_and_one_that_is_too_slow_is_ended() {
    let served = Served::start(5, "").await;
    let query = "{ before: blocks(first: 1) { nodes { gasUsed } } tokens { nodes { name } } after: blocks(first: 1) { nodes { gasUsed } } }";
    let mut tx = served.db.pool.begin().await.unwrap();
    raw_sql("LOCK tokens; UPDATE blocks SET gas_used = 7").execute(&mut *tx).await.unwrap();
    let message = served.graphql(query, Value::Null).await["errors"][0]["message"].to_string();
    assert!(message.contains("took over 5 seconds"), "{message}");

    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%ARRAY[%'";
    served.db.await_text(waiting, 0).await;
    let (data, ()) = tokio::join!(served.data(query), async {
        served.db.await_text(waiting, 1).await;
        tx.commit().await.unwrap();
    });
    assert_eq!(data["before"], data["after"]);
    assert_ne!(data["after"], served.data(query).await["after"]);
}

#[tokio::test]
async fn a_mistake_or_too_much_is_refused_with_its_cause() {
    let served = Served::on(node(9).await, "index: transactions", "").await;
    let page = |arguments: &str| format!("{{ blocks({arguments}) {{ nodes {{ miner }} }} }}");
    let cursor = served.data("{ blocks(first: 1) { pageInfo { endCursor } } }").await;
    let cursor = &cursor["blocks"]["pageInfo"]["endCursor"];
    let aliases =
        |count, field: &str| String::from_iter((0..count).map(|at| format!("a{at}: {field} ")));
    let doubling =
        (0..24).map(|at| format!("fragment f{at} on Block {{ ...f{0} ...f{0} }}", at + 1));
    let doubling = String::from_iter(doubling) + "fragment f24 on Block { miner }";
    for (query, words) in [
        (page(r#"where: { miner: { eq: "0x12" } }"#), "`miner` must be 0x and 40 hex digits"),
        (page(r#"where: { gasLimit: { gt: "1e3" } }"#), "`gasLimit` must be a decimal number"),
        (page("where: { blockNumber: { gt: 1.5 } }"), "must be a whole number"),
        (page(r#"where: { blockTime: { gt: "soon" } }"#), "doesn't fit its column"),
        (page(r#"network: "tset""#), "did you mean `test`"),
        (page("first: 1001"), "`first` must be from 0 to 1000"),
        (page("orderBy: { miner: ASC, gasUsed: ASC }"), "one column in each item"),
        (page(&format!("orderBy: {{ blockNumber: ASC }}, after: {cursor}")), "the same `orderBy`"),
        ("{ logs { nodes { data } } }".into(), "does not have a field `logs`"),
        ("mutation { blocks }".into(), "mutation"),
        (page(&format!("where: {}{}", "{ or: [".repeat(3_000), "] }".repeat(3_000))), "limit"),
        (format!("{{ blocks {{ nodes {{ ...f0 }} }} }} {doubling}"), "over 1000 fields"),
        (
            format!("{{ blocks(first: 1000) {{ nodes {{ {} }} }} }}", aliases(101, "miner")),
            "over 100000 values",
        ),
        (format!("{{ {} }}", aliases(51, "blocks { nodes { miner } }")), "over 50 pages"),
        (format!("{{ __schema {{ types {{ {} }} }} }}", aliases(401, "name")), "introspection"),
        (format!("{{ {}: __typename }}", "a".repeat(101)), "letters in an alias"),
        (" ".repeat(300_000), "256 KiB"),
    ] {
        let answer = served.graphql(&query, Value::Null).await;
        assert!(answer["errors"].to_string().contains(words), "{words}: {answer}");
    }
    let repeated = format!(
        "query($it: BlockWhere!) {}",
        page(&format!("where: {{ or: [{}] }}", "$it ".repeat(200)))
    );
    let answer = served.graphql(&repeated, json!({ "it": { "or": vec![json!({}); 200] } })).await;
    assert!(answer["errors"].to_string().contains("values in its arguments"), "{answer}");

    served
        .db
        .execute("UPDATE transactions SET input = convert_to(repeat('x', 4000000), 'utf8')")
        .await;
    for fields in ["input".to_owned(), aliases(9, "input")] {
        let first = if fields == "input" { 100 } else { 1 };
        let query = format!("{{ transactions(first: {first}) {{ nodes {{ {fields} }} }} }}");
        let answer = served.graphql(&query, Value::Null).await;
        assert!(answer["errors"].to_string().contains("32 MiB") && answer["data"].is_null());
    }
    served.data("{ transactions { nodes { txHash } } }").await;
    let by_input = "{ transactions(orderBy: { input: ASC }) { nodes { txHash } } }";
    assert!(served.graphql(by_input, Value::Null).await["errors"].to_string().contains("32 MiB"));
    served.db.await_text("SELECT bool_and(indexed) FROM partitions", true).await;
    let miners = vec![prism_domain::Address::ZERO; 50];
    let long = json!({ "it": { "miner": { "in": miners }, "gasUsed": { "in": vec![1; 9_000] } } });
    let answer =
        served.graphql(&format!("query($it: BlockWhere) {}", page("where: $it")), long).await;
    assert!(answer["errors"].to_string().contains("the filter is too long"), "{answer}");
    // A variable with no value leaves its condition out.
    let unset = format!("query($it: String) {}", page("where: { miner: { eq: $it } }"));
    assert_eq!(
        served.graphql(&unset, Value::Null).await["data"],
        served.data(&page("first: 100")).await
    );
}

#[tokio::test]
async fn names_that_clash_give_way_and_the_schema_follows_a_table_that_changes() {
    let sections = "contracts: { name: Token, events: 'Transfers(address token, bool finalized, uint256 or, uint256[] list)' }
tables: [{ name: blocks_, query: 'SELECT * FROM blocks', columns: { rows: count(*) } }]";
    let served = Served::start(3, sections).await;
    served.db.await_text("SELECT rows FROM derived.blocks_", 4).await;
    let query = r#"{ eventsTokenTransfers(where: { or: { eq: "1" }, or_: [] }) { nodes { token token_ { name } finalized finalized_ list } }
        derivedBlocks { nodes { rows } } }"#;
    let data = served.data(query).await;
    assert_eq!(data["derivedBlocks"]["nodes"], json!([{ "rows": 4 }]));
    served.reconfigure("rows: count(*)", "last: max(block_number)").await;
    eventually("the new column was served", async || {
        let answer = served.graphql("{ derivedBlocks { nodes { last } } }", Value::Null).await;
        answer["data"]["derivedBlocks"]["nodes"] == json!([{ "last": 3 }])
    })
    .await;
}

#[tokio::test]
async fn each_network_has_its_own_rows_and_tables() {
    let (served, other) = (Served::start(5, "").await, node(9).await);
    other.update(|chain| chain.chain_id = 5);
    let second = format!(
        "networks: [{{ name: other, rpc: {}, start_block: 0, index: [logs] }}, ",
        other.url()
    );
    served.reconfigure("networks: [", &second).await;
    served.db.await_head(&other.chain()).await;
    let newest = |network| {
        format!(
            r#"{network}: blocks(network: "{network}", first: 1) {{ nodes {{ blockNumber }} }}"#
        )
    };
    let data = served.data(&format!("{{ {} {} }}", newest("test"), newest("other"))).await;
    assert_eq!(["test", "other"].map(|it| &data[it]["nodes"][0]["blockNumber"]), [5, 9]);
    for (query, words) in [
        ("{ blocks { nodes { miner } } }", "network"),
        (r#"{ logs(network: "test") { nodes { data } } }"#, "network `test` doesn't index logs"),
    ] {
        assert!(served.graphql(query, Value::Null).await["errors"].to_string().contains(words));
    }
}

#[tokio::test]
async fn the_manuals_queries_run() {
    let served = with_balances(20, "").await;
    for query in examples("graphql") {
        served.data(&query).await;
    }
}
