//! Derived tables, from the config to the API.

use std::fs;

use alloy_primitives::{Address, B256, I256, U256, address, keccak256};
use prism_testkit::{SimChain, SimEvent, SimNode, SimTx, Traffic};
use serde_json::{Value, json};

use crate::{
    dev_node::{ALICE, BOB, DevNode, token, transfer},
    project::{Project, node},
    support::{TestDatabase, manual::examples},
};

/// The configs on the manual's page, of which the first is `balances`.
fn recipes() -> Vec<String> {
    let page = fs::read_to_string("../../docs/derived-tables.md").unwrap();
    page.split("```").filter_map(|block| Some(block.strip_prefix("yaml\n")?.to_owned())).collect()
}

async fn await_level(db: &TestDatabase, table: &str) {
    let select = format!(
        "SELECT last_block = (SELECT tip_block FROM networks) FROM coverage WHERE name = '{table}'"
    );
    db.await_text(&select, true).await;
}

async fn get(url: String) -> (u16, Value) {
    let response = reqwest::get(url).await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
#[ignore = "needs anvil; `cargo xtask test` runs it"]
async fn on_anvil_each_balance_equals_balance_of_after_reorgs() {
    let (db, anvil, mut rng) =
        (TestDatabase::new().await, DevNode::anvil().await, fastrand::Rng::with_seed(1));
    let (project, token) = (Project::new(&db), anvil.deploy(token()).await);
    let network = format!(
        "networks: {{ name: a, rpc: http://{}, start_block: 0, poll_interval_ms: 20 }}",
        anvil.address
    );
    project.write("prism.yaml", format!("{network}\n{}", recipes()[0]));
    let _prism = project.start("run");
    let holders = Vec::from_iter(
        (0..12)
            .map(|at| format!("{:#x}", Traffic::account(at)))
            .chain([ALICE, BOB].map(String::from)),
    );
    // Some overdraw, and fail.
    let mut payment = || {
        let mut payment = transfer(&token, &holders[rng.usize(6..) % holders.len()], rng.u64(..40));
        payment["from"] = [ALICE, ALICE, BOB][rng.usize(..3)].into();
        payment
    };
    anvil.send(transfer(&token, BOB, 100)).await;
    for depth in [1, 6, 3] {
        for _ in 0..8 {
            anvil.send(payment()).await;
        }
        for has_forked in [false, true] {
            if has_forked {
                anvil.call("anvil_reorg", json!([depth, [[payment(), 0]]])).await;
            }
            anvil.await_indexed(&db).await;
            await_level(&db, "balances").await;
            for holder in &holders {
                let data = format!("0x70a08231{:0>64}", &holder[2..]);
                let balance =
                    anvil.call("eth_call", json!([{ "to": token, "data": data }, "latest"])).await;
                // The token's supply came with no event.
                let supply = if holder == ALICE { 1000 } else { 0 };
                let derived = format!(
                    "SELECT coalesce(sum(balance), 0) + {supply} FROM derived.balances WHERE holder = '\\{}'",
                    &holder[1..]
                );
                assert_eq!(
                    db.text(&derived).await,
                    balance.as_str().unwrap().parse::<U256>().unwrap().to_string(),
                    "{holder}"
                );
            }
        }
    }
    assert_eq!(db.text("SELECT count(*) FROM reorgs").await, "3");
}

const POOL: Address = Address::repeat_byte(0x77);

fn words(numbers: &[i128]) -> prism_domain::Bytes {
    numbers.iter().flat_map(|it| I256::try_from(*it).unwrap().to_be_bytes::<32>()).collect()
}

/// At the square of `root`, with that as its tick too.
fn swap(amount0: i128, root: i128) -> SimEvent {
    let topics = vec![
        keccak256("Swap(address,address,int256,int256,uint160,uint128,int24)"),
        B256::ZERO,
        B256::ZERO,
    ];
    SimEvent::Other {
        address: POOL,
        topics,
        data: words(&[amount0, -1, root << 96, 500 + root, -root]),
    }
}

#[tokio::test]
async fn the_recipes_give_owners_pools_and_candles() {
    let (mut chain, [alice, bob, nft]) = (SimChain::new(1), [1, 2, 3].map(Address::with_last_byte));
    let mine =
        |chain: &mut SimChain, events| chain.mine_block(vec![SimTx { events, ..SimTx::default() }]);
    let created = SimEvent::Other {
        address: address!("1F98431c8aD98523631AE4a59f267346ea31F984"),
        topics: vec![
            keccak256("PoolCreated(address,address,uint24,int24,address)"),
            alice.into_word(),
            B256::ZERO,
            B256::ZERO,
        ],
        data: [B256::ZERO, POOL.into_word()].concat().into(),
    };
    let give = |from, to, id: u64| SimEvent::Erc721 { token: nft, from, to, id: U256::from(id) };
    mine(
        &mut chain,
        vec![created, swap(10, 3), swap(-5, 5), give(Address::ZERO, bob, 7), give(bob, alice, 7)],
    );
    mine(&mut chain, vec![swap(1, 2), swap(-2, 4), give(Address::ZERO, bob, 8)]);
    chain.traffic = Traffic::Empty;
    chain.mine(300);
    mine(&mut chain, vec![swap(7, 6)]);
    let (db, node) = (TestDatabase::new().await, SimNode::start(chain).await.unwrap());
    let [balances, owners, pools] = recipes().try_into().unwrap();
    let sections = format!("{pools}{}", [balances, owners].concat().replace("tables:\n", ""));
    let project = Project::following(&db, &node, "end_block: 303", &sections);
    assert!(
        project
            .run("check", 0)
            .await
            .stdout()
            .contains("`nft_owners` has token_address bytea, token_id numeric, owner bytea")
    );
    assert_eq!(
        db.text(
            "SELECT count(*) FROM pg_tables WHERE schemaname IN ('public', 'events', 'derived')"
        )
        .await,
        "0"
    );
    project.run("run", 0).await;

    let rows = async |columns: &str, table: &str| {
        db.text(&format!(
            "SELECT string_agg(concat_ws(' ', {columns}), ', ' ORDER BY t) FROM derived.{table} t"
        ))
        .await
    };
    assert_eq!(
        rows("token_id, get_byte(owner, 19), since_block", "nft_owners").await,
        "7 1 1, 8 2 2"
    );
    assert_eq!(
        rows("div(sqrt_price, 2::numeric ^ 96), liquidity, tick, swaps", "pools").await,
        "6 506 -6 5"
    );
    let candles = rows(
        "to_char(hour AT TIME ZONE 'UTC', 'HH24:MI'), open, high, low, close, volume",
        "candles",
    );
    assert_eq!(rows("get_byte(token0, 19), volume", "token_volumes").await, "1 25");
    assert_eq!(candles.await, "00:00 9 25 4 16 18, 01:00 36 36 36 36 7");
    for sql in examples("psql") {
        db.execute(&sql).await;
    }
    assert_eq!(db.text("SELECT count(*) FROM pg_indexes WHERE tablename = 'balances'").await, "2");

    assert!(
        project.run("verify", 0).await.stdout().contains("table `candles` equals its definition")
    );
    db.execute("UPDATE derived.nft_owners SET since_block = 0 WHERE token_id = 8").await;
    let said = project.run("verify", 1).await.stdout();
    assert!(
        said.contains(&format!(
            "`nft_owners` differs from its definition (wrong keys: 1) at ({nft:#x},8)"
        )),
        "{said}"
    );
}

#[tokio::test]
async fn a_query_that_fails_stops_only_its_table_and_is_mended_with_no_node() {
    let (db, node) = (TestDatabase::new().await, node(60).await);
    let tables = |divisor: &str| {
        format!(
            "tables:
               - {{ name: good, query: 'SELECT * FROM blocks', columns: {{ n: count(*) }} }}
               - {{ name: bad, query: 'SELECT *, 1 / ({divisor}) AS x FROM blocks', columns: {{ n: count(x) }} }}"
        )
    };
    let mistyped = Project::following(&db, &node, "", &tables("blok"));
    for command in ["check", "run"] {
        mistyped
            .run(command, 2)
            .await
            .assert_logged("table `bad`: query: column \"blok\" does not exist");
    }
    let failing = tables("block_number - 37");
    Project::following(&db, &node, "end_block: 50", &failing)
        .run("run", 1)
        .await
        .assert_logged("block 37: division by zero");
    let project = Project::following(&db, &node, "", &failing);
    let mut prism = project.start("run");
    let counts = "SELECT (SELECT n FROM derived.good) || ' ' || (SELECT n FROM derived.bad)";
    node.update(|chain| chain.reorg(30, 40));
    db.await_text(counts, "71 37").await;
    project.await_status("/networks/0/tables/0/error", "block 37: division by zero").await;
    let metrics = reqwest::get(format!("{}/metrics", prism.api_url().await))
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(metrics.contains(r#"prism_derived_failing{network="test",table="bad",message="block 37: division by zero"} 1"#), "{metrics}");
    prism.stop().await;

    let project = Project::following(&db, &node, "", &tables("1"));
    drop(node);
    let _prism = project.start("run");
    db.await_text(counts, "71 71").await;
    project.await_status("/networks/0/tables/0/error", "null").await;
}

#[tokio::test]
async fn the_api_pages_through_it_by_its_key_or_an_index_nulls_and_ties_included() {
    let (db, node) = (TestDatabase::new().await, node(60).await);
    let table =
        "tables: { name: paid, key: [success, to_address], indexes: [[success, n], [odd], [seen]],
        query: 'SELECT *, nullif(tx_index % 3, 0) - 2 AS x FROM transactions',
        columns: { n: count(*), odd: min(x), total: sum(value), seen: max(block_time) } }";
    let project = Project::following(&db, &node, "", table);
    let prism = project.start("run");
    db.await_head(&node.chain()).await;
    await_level(&db, "paid").await;
    let url = format!("{}/api/v1/test/tables/paid", prism.api_url().await);
    for (parameters, sql) in [
        ("", "ORDER BY success, to_address"),
        ("success=true&sort=-n", "WHERE success ORDER BY n DESC, to_address DESC"),
        ("success=false&sort=-to_address", "WHERE NOT success ORDER BY to_address DESC"),
        ("sort=odd", "ORDER BY odd, success, to_address"),
        ("sort=-odd", "ORDER BY odd DESC, success DESC, to_address DESC"),
        ("sort=-seen", "ORDER BY seen DESC, success DESC, to_address DESC"),
    ] {
        let (mut listed, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let (status, page) = get(format!("{url}?limit=3&{parameters}{after}")).await;
            assert_eq!((status, &page["last_block"]), (200, &json!(60)), "{page}");
            listed.extend(
                page["data"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| json!([it["success"], it["to_address"], it["odd"], it["total"]])),
            );
            cursor = page["next_cursor"].as_str().map(|next| format!("&cursor={next}"));
        }
        let select = format!(
            "SELECT to_json(ARRAY(SELECT json_build_array(success, '0x' || encode(to_address, 'hex'), odd, total::text) FROM derived.paid {sql}))"
        );
        assert!(listed.len() > 9);
        assert_eq!(json!(listed), db.text(&select).await.parse::<Value>().unwrap(), "{parameters}");
    }
    let (_, one) = get(format!("{url}?success=true&to_address={}", Traffic::account(3))).await;
    assert_eq!(
        (one["data"].as_array().unwrap().len(), &one["data"][0]["seen"].as_str().unwrap()[19..]),
        (1, "Z")
    );
    let (_, some) = get(format!("{url}?odd=-1")).await;
    assert_eq!(
        some["data"].as_array().unwrap().len().to_string(),
        db.text("SELECT count(*) FROM derived.paid WHERE odd = -1").await
    );
    for (rest, status, words) in [
        ("?sort=n", 400, "needs a filter on success"),
        ("?sort=total", 400, "must be one of success, to_address, n, odd, seen"),
        ("?to_address=0xzz", 400, "doesn't fit its column"),
        ("?success=%00", 400, "doesn't fit its column"),
        ("?success=');--", 400, "doesn't fit its column"),
        ("?total=1", 400, "is not a parameter"),
        ("?cursor=abc", 400, "`next_cursor`"),
        ("x%00", 404, "no such derived table"),
        ("x", 404, "no such derived table"),
    ] {
        let (found, body) = get(format!("{url}{rest}")).await;
        assert!(
            found == status && body["error"].as_str().unwrap().contains(words),
            "{rest}: {found} {body}"
        );
    }
    let (_, openapi) = get(format!("{}/openapi.json", prism.api_url().await)).await;
    assert!(openapi["paths"]["/api/v1/{network}/tables/paid"].to_string().contains("-seen"));
}

#[tokio::test]
async fn networks_share_a_table_and_change_its_definition_together() {
    let (db, one, two) = (TestDatabase::new().await, node(10).await, node(20).await);
    two.update(|chain| chain.chain_id = 2);
    let project = Project::new(&db);
    for (column, expected) in
        [("n: count(*)", "(2,21) (31337,11)"), ("top: max(block_number)", "(2,20) (31337,10)")]
    {
        let config = format!(
            "networks: [{{ name: one, rpc: {}, start_block: 0, end_block: 10 }}, {{ name: two, rpc: {}, start_block: 0, end_block: 20 }}]
tables: {{ name: t, query_file: t.sql, columns: {{ {column} }}, indexes: [[{}]] }}",
            one.url(),
            two.url(),
            column.split(':').next().unwrap(),
        );
        project.write("prism.yaml", config);
        project.write("t.sql", "\u{feff}SELECT *\r\nFROM blocks;\r\n");
        project.run("run", 0).await;
        assert_eq!(
            db.text("SELECT string_agg(t::text, ' ' ORDER BY chain_id) FROM derived.t").await,
            expected
        );
    }
    project.write("t.sql", "SELECT * FROM blocks WHERE 1 / (block_number - 15) < 9");
    project.run("run", 1).await.assert_logged("table `t` failed: block 15: division by zero");
    assert_eq!(db.text("SELECT sum(top) FROM derived.t").await, "30");
}
