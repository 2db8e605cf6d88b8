//! The names, symbols and decimals of tokens.

use alloy_primitives::{hex, keccak256};
use prism_testkit::{Effect, Fault};
use serde_json::{Value, json};

use crate::{
    dev_node::{ALICE, DevNode, deployment},
    project::{Project, node},
    support::TestDatabase,
};

/// Code that returns these words, and zeros up to `length` bytes.
fn returning(words: &[&[u8]], length: u32) -> String {
    let store =
        |(at, word): (usize, &&[u8])| format!("7f{:0<64}60{:02x}52", hex::encode(word), at * 32);
    format!("{}62{length:06x}5ff3", words.iter().enumerate().map(store).collect::<String>())
}

fn word(number: u32) -> [u8; 32] {
    alloy_primitives::U256::from(number).to_be_bytes()
}

fn string(text: &[u8], length: u32) -> String {
    returning(&[&word(32), &word(length), text], 64 + length.next_multiple_of(32))
}

/// A token that emits a transfer when it is made, and runs `other` for all but `decimals()`.
fn token(decimals: &str, other: &str) -> String {
    let topic = hex::encode(keccak256("Transfer(address,address,uint256)"));
    let runtime =
        format!("5f3560e01c63313ce5671460{:02x}57{other}5b{decimals}", 14 + other.len() / 2);
    deployment(&format!("335f7f{topic}60205fa3"), &runtime)
}

#[tokio::test]
#[ignore = "needs anvil; `cargo xtask test` runs it"]
async fn whatever_a_token_answers_is_plain_text_or_null() {
    let (db, anvil) = (TestDatabase::new().await, DevNode::anvil().await);
    let (six, endless, markup) =
        (returning(&[&word(6)], 32), "5b600e56", "<img src=x onerror=alert(1)>");
    let cases = [
        (token(&six, &string(b"USD Coin", 8)), json!(["USD Coin", 6])),
        (token(&returning(&[&word(18)], 32), &returning(&[b"MKR"], 32)), json!(["MKR", 18])),
        (token("5f5ffd", "fe"), json!([null, null])),
        (token("00", "00"), json!([null, null])),
        (token(&returning(&[&word(256)], 32), endless), json!([null, null])),
        (token(&six, &string(b"a\0b\x1b", 500_000)), json!(["a\u{fffd}b\u{fffd}", 6])),
        (token(&six, &string(b"big", 5_000_000)), json!([null, 6])),
        (token(&six, &string(markup.as_bytes(), 28)), json!([markup, 6])),
    ];
    let project = Project::new(&db);
    let prism = project.start(&format!("run --rpc http://{} --from 0", anvil.address));
    let mut addresses = Vec::new();
    for (code, _) in &cases {
        addresses.push(anvil.deploy(code.clone()).await);
    }
    db.await_text("SELECT count(*) FROM tokens", cases.len()).await;

    let network = db.text("SELECT name FROM networks").await;
    let url = format!("{}/api/v1/{network}/tokens", prism.api_url().await);
    let get = async |rest: String| {
        reqwest::get(format!("{url}{rest}")).await.unwrap().json::<Value>().await.unwrap()
    };
    for (address, (_, expected)) in addresses.iter().zip(&cases) {
        let token = get(format!("/{address}")).await;
        assert_eq!(
            (&token["name"], json!([token["symbol"], token["decimals"]])),
            (&expected[0], expected.clone())
        );
    }
    let first = get("?limit=5".into()).await;
    let second = get(format!("?cursor={}", first["next_cursor"].as_str().unwrap())).await;
    let listed = [&first, &second].into_iter().flat_map(|page| page["data"].as_array().unwrap());
    assert!(
        listed.map(|token| token["token_address"].as_str().unwrap()).eq(addresses.iter().rev())
    );

    anvil.call("anvil_reorg", json!([2, [[{ "from": ALICE, "to": ALICE }, 0]]])).await;
    anvil.await_indexed(&db).await;
    assert_eq!(db.text("SELECT count(*) FROM tokens").await, "6");
}

#[tokio::test]
async fn an_endpoint_that_fails_to_call_delays_no_block_and_leaves_no_null() {
    let (db, node) = (TestDatabase::new().await, node(20).await);
    node.inject(Fault::on("eth_call", Effect::Hang));
    let project = Project::following(&db, &node, "request_timeout_ms: 300", "");
    let prism = project.start("run");
    prism.await_log("a token could not be read").await;
    node.update(|chain| chain.mine(20));
    db.await_head(&node.chain()).await;
    assert_eq!(db.text("SELECT count(*) FROM tokens").await, "0");

    node.heal();
    node.inject(Fault::on("eth_call", Effect::Result(json!(hex::encode_prefixed(word(8))))));
    let seen = db.text("SELECT count(DISTINCT token_address) FROM token_transfers").await;
    db.await_text("SELECT count(*) FROM tokens WHERE decimals = 8", seen).await;
}
