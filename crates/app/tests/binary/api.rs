//! The REST API and the metrics.

use std::{collections::BTreeSet, process::Stdio};

use prism_testkit::{Effect, Fault, Tables, Traffic};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    project::node,
    served::{CONTRACT, Served, TOKEN},
    support::eventually,
};

fn place(row: &Value) -> [u64; 4] {
    ["block_number", "tx_index", "log_index", "batch_index"]
        .map(|column| row[column].as_u64().unwrap_or(0))
}

#[tokio::test]
async fn paging_gives_each_surviving_row_once_and_in_order_through_reorgs() {
    let served = Served::start(60, CONTRACT).await;
    let token = format!("{:#x}", Traffic::token(1));
    for (route, table, only_token) in [
        ("token-transfers?", "token_transfers", false),
        ("transactions?", "transactions", false),
        (
            &*format!("token-transfers?token_address={}&", token.to_uppercase()),
            "token_transfers",
            true,
        ),
    ] {
        let before = served.node.chain();
        let (mut rows, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = served.get(&format!("{route}limit=7{cursor}")).await.1;
            rows.extend(page["data"].as_array().unwrap().clone());
            let Some(next) = page["next_cursor"].as_str() else { break };
            cursor = format!("&cursor={next}");
            // The first reorg takes the very row that the cursor names.
            served.node.update(|chain| {
                chain.reorg(
                    if rows.len() == 7 { 10 } else { 0 },
                    if rows.len() == 7 { 11 } else { 1 },
                )
            });
            served.db.await_head(&served.node.chain()).await;
        }
        assert!(rows.windows(2).all(|pair| place(&pair[0]) > place(&pair[1])), "{route}");

        let fork = before.head().number - 10;
        let survivors = Tables::expected(&before.blocks()[..=fork as usize]);
        let survivors =
            survivors.rows(table).filter(|row| !only_token || row["token_address"] == token);
        let key = |row: &prism_testkit::Row| {
            ["block_number", "tx_index", "log_index", "batch_index"]
                .map(|column| row.get(column).map_or(0, |text| text.parse().unwrap()))
        };
        assert_eq!(
            rows.iter().map(place).filter(|place| place[0] <= fork).collect::<BTreeSet<_>>(),
            survivors.map(key).collect(),
            "{route}"
        );
    }
}

#[tokio::test]
async fn a_transaction_is_found_with_its_finality_or_with_the_reorg_that_removed_it() {
    let served = Served::start(30, CONTRACT).await;
    let chain = served.node.chain();
    let mut busy = chain.blocks().iter().filter(|block| !block.tx_hashes.is_empty());
    let (old, new) = (busy.next().unwrap(), busy.next_back().unwrap());
    let (status, found) = served.get(&format!("transactions/{}", old.tx_hashes[0])).await;
    let expected = json!([
        !old.transactions[0].failed,
        old.transactions[0].value.to_string(),
        31 - old.number,
        true
    ]);
    assert_eq!(
        (
            status,
            json!([found["success"], found["value"], found["confirmations"], found["finalized"]])
        ),
        (200, expected)
    );

    let numbers = async |query: &str| {
        served.get(&format!("blocks?{query}")).await.1["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| place(row)[0])
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (
            numbers("finalized=true&from_block=17").await,
            numbers("finalized=false&to_block=20").await
        ),
        (vec![18, 17], vec![20, 19])
    );
    let tables = Tables::expected(chain.blocks());
    let account = tables.rows("accounts").next().unwrap();
    assert_eq!(
        served.get(&format!("accounts/{}", account["address"])).await.1["sent_count"].to_string(),
        account["sent_count"]
    );
    let to = &tables.rows("token_transfers").find(|row| row["standard"] == "erc20").unwrap()["to_address"];
    let received = tables
        .rows("token_transfers")
        .filter(|row| row["standard"] == "erc20" && row["to_address"] == *to)
        .count();
    assert_eq!(
        served.get(&format!("events/coin/transfer?to={to}")).await.1["data"]
            .as_array()
            .unwrap()
            .len(),
        received
    );

    served.node.update(|chain| chain.reorg(8, 9));
    served.await_head().await;
    let (status, error) = served.get(&format!("transactions/{}", new.tx_hashes[0])).await;
    assert_eq!(
        (status, &error["reorg"]["epoch"], &error["reorg"]["fork_block"]),
        (404, &json!(1), &json!(22))
    );
    assert_eq!(
        served.get("reorgs").await.1["data"][0]["orphaned_block_hashes"][7],
        json!(chain.head().hash)
    );
    for (path, parameter) in [
        ("blocks?limit=1001", "limit"),
        ("transactions?from=0x1", "from"),
        ("transactions/0x12", "hash"),
        ("blocks?cursor=a", "cursor"),
    ] {
        let (status, error) = served.get(path).await;
        assert_eq!((status, &error["parameter"]), (400, &json!(parameter)));
    }
}

#[tokio::test]
async fn the_token_guards_all_but_the_probes_and_a_second_instance_finds_a_port() {
    let served = Served::start(3, "").await;
    for (path, status) in [
        ("/health", 200),
        ("/ready", 200),
        ("/", 401),
        ("/metrics", 401),
        ("/openapi.json", 401),
        ("/api/v1/test/blocks", 401),
        ("/nothing", 401),
    ] {
        let request =
            reqwest::Client::new().get(format!("{}{path}", served.url)).bearer_auth(&TOKEN[1..]);
        assert_eq!(request.send().await.unwrap().status(), status, "{path}");
    }
    assert_ne!(served.project.start("run").api_url().await, served.url);
    assert!(!served.prism.log().contains(TOKEN));

    served.node.update(|chain| chain.reorg(3, 3));
    served.node.inject(Fault::always(Effect::Http(502, None, String::new())));
    eventually("it was not ready", async || served.get("/ready?network=test").await.0 == 503).await;
    assert_eq!(served.get("/ready").await.0, 200);
    assert!(served.metric("rpc_errors_total").await > 0.0);
    assert!(
        served.get("stats").await.1["endpoints"][0]["fault"].as_str().unwrap().contains("HTTP 502")
    );
}

fn rows(blocks: &[std::sync::Arc<prism_testkit::SimBlock>]) -> f64 {
    let tables = Tables::expected(blocks);
    ["transactions", "failed_transactions", "large_transfers", "token_transfers"]
        .map(|table| tables.rows(table).count())
        .iter()
        .sum::<usize>() as f64
}

#[tokio::test]
async fn reorg_metrics_are_exact_after_a_reorg_and_a_cascade() {
    let served = Served::start(30, "").await;
    let names = [
        "handling_duration_seconds_count",
        "events_deleted_total",
        "events_reindexed_total",
        "detection_source_total parent_hash",
        "cascade_total",
    ];
    let read = async || {
        futures_util::future::join_all(
            names.map(async |name| served.metric(&format!("reorg_{name} network=\"test\"")).await),
        )
        .await
    };
    assert_eq!(read().await, [0.0; 5]);

    let first = served.node.update(|chain| chain.reorg(3, 5));
    served.await_head().await;
    let (deleted, reindexed) = (rows(&first), rows(&served.node.chain().blocks()[28..=30]));
    assert_eq!(read().await, [1.0, deleted, reindexed, 1.0, 0.0]);

    // The second reorg's blocks are withheld, so the third comes before they are replaced.
    let before = served.node.chain();
    served.node.inject(
        Fault::on("eth_getBlockByNumber", Effect::Result(Value::Null))
            .when(|params| params[1] == true),
    );
    served.node.update(|chain| chain.reorg(2, 3));
    served.db.await_text("SELECT settled_epoch FROM networks", 2).await;
    served.node.update(|chain| chain.reorg(7, 8));
    served.db.await_text("SELECT settled_epoch FROM networks", 3).await;
    served.node.heal();
    served.await_head().await;
    let (deleted, reindexed) = (
        deleted + rows(&before.blocks()[27..]),
        reindexed + rows(&served.node.chain().blocks()[27..=32]),
    );
    assert_eq!(read().await, [3.0, deleted, reindexed, 3.0, 1.0]);
}

async fn succeeds(command: &mut Command, input: &str) {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[cfg(feature = "csv")]
#[tokio::test]
#[ignore = "needs promtool; `cargo xtask test` runs it"]
async fn promtool_accepts_the_metrics_and_the_alerts_use_only_those() {
    let sections = "streams: { type: csv, path: out }
exports: { name: lake, url: lake }
tables: [{ name: totals, query: 'SELECT * FROM blocks', columns: { n: count(*) } }]";
    let served = Served::start(10, sections).await;
    served.db.await_text("SELECT next_block FROM stream_cursors", 11).await;
    served.db.await_text("SELECT n FROM derived.totals", 11).await;
    served.db.await_text("SELECT next_block FROM exports", 0).await;
    let (metrics, alerts) = (
        served.text("/metrics").await.1,
        std::fs::read_to_string("../../docs/alerts.yml").unwrap(),
    );
    succeeds(Command::new("promtool").args(["check", "metrics"]), &metrics).await;
    succeeds(Command::new("promtool").args(["check", "rules", "../../docs/alerts.yml"]), "").await;
    let scenarios = "tests/binary/alerts.test.yml";
    succeeds(Command::new("promtool").args(["test", "rules", scenarios]), "").await;
    for name in alerts
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("prism_"))
    {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs schemathesis; `cargo xtask test` runs it"]
async fn schemathesis_finds_no_departure_from_the_document() {
    let served = Served::start(30, CONTRACT).await;
    served.node.update(|chain| chain.reorg(3, 4));
    served.await_head().await;
    let mut command = Command::new("schemathesis");
    command.args([
        "run",
        &format!("{}/openapi.json", served.url),
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
    ]);
    // On a slow machine, the head would stand still for so long that the network is not ready.
    let mine = async {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
            served.node.update(|chain| chain.mine(1));
        }
    };
    let run = succeeds(
        command
            .args(["--exclude-path-regex", "/live$"])
            .args(["--checks", "all", "--max-examples", "25", "--seed", "1"])
            .current_dir(served.project.path()),
        "",
    );
    tokio::select! { () = run => {}, () = mine => {} }
}

#[tokio::test]
async fn a_table_that_is_not_indexed_is_named_rather_than_empty() {
    let served = Served::on(node(9).await, "index: token_transfers", "").await;
    let hash = prism_domain::B256::ZERO;
    for (route, table) in [
        (format!("transactions/{hash}"), "transactions"),
        ("large-transfers".into(), "large_transfers"),
        (format!("accounts/{}", Traffic::account(1)), "accounts"),
    ] {
        let error = format!("the network's `index` leaves out {table}");
        assert_eq!(served.get(&route).await, (404, json!({ "error": error })));
    }
    assert_eq!(served.get("token-transfers").await.0, 200);
    assert_eq!(served.get("stats?limit=1").await.0, 400);
}

#[tokio::test]
async fn only_the_listed_origins_may_call_and_their_preflight_needs_no_token() {
    let served = Served::start(3, "").await;
    let allowed = async |method: &str, origin: &str| {
        let request = reqwest::Client::new()
            .request(method.parse().unwrap(), format!("{}/graphql", served.url))
            .header("origin", origin)
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization");
        let response = request.send().await.unwrap();
        let origin = response.headers().get("access-control-allow-origin");
        (response.status().as_u16(), origin.map(|it| it.to_str().unwrap().to_owned()))
    };
    let app = "https://app.example";
    assert_eq!(allowed("OPTIONS", app).await, (401, None));
    served.reconfigure("api: {", "api: { cors: 'https://App.example/',").await;
    assert_eq!(allowed("OPTIONS", app).await, (200, Some(app.into())));
    // A page can read why it was refused.
    assert_eq!(allowed("POST", app).await, (401, Some(app.into())));
    for other in ["https://app.example.net", "http://app.example", "null"] {
        assert_eq!(allowed("OPTIONS", other).await.1, None, "{other}");
    }
    served.reconfigure("'https://App.example/'", "['*']").await;
    assert_eq!(allowed("OPTIONS", app).await, (200, Some("*".into())));
}
