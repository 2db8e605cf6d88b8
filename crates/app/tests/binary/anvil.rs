//! A real node, with real transactions.

use alloy_primitives::{hex, keccak256};
use serde_json::json;

use crate::{
    dev_node::{ALICE, BOB, DevNode, deployment, token, transfer},
    project::Project,
    support::{TestDatabase, eventually},
};

/// Token amounts, failed transactions' blocks, and large transfers' values.
async fn summary(db: &TestDatabase) -> String {
    db.text(
        "SELECT concat_ws(' | ',
             (SELECT coalesce(string_agg(amount::text, ' ' ORDER BY block_number), '-') FROM token_transfers),
             (SELECT coalesce(string_agg(block_number::text, ' '), '-') FROM failed_transactions),
             (SELECT coalesce(string_agg(value::text, ' '), '-') FROM large_transfers))",
    )
    .await
}

#[tokio::test]
#[ignore = "needs anvil; `cargo xtask test` runs it"]
async fn follows_real_transactions_through_anvil_reorg_and_evm_revert() {
    let (db, anvil) = (TestDatabase::new().await, DevNode::anvil().await);
    let (project, rpc) = (Project::new(&db), format!("--rpc http://{}", anvil.address));
    let mut prism = project.start(&format!("run {rpc} --from 0"));
    let token = anvil.deploy(token()).await;
    anvil.send(transfer(&token, BOB, 25)).await;
    anvil.send(transfer(&token, BOB, 5_000)).await;
    anvil.send(json!({ "from": ALICE, "to": BOB, "value": "0x1bc16d674ec80000" })).await;
    anvil.await_indexed(&db).await;
    assert_eq!(summary(&db).await, "25 | 3 | 2000000000000000000");

    anvil.call("anvil_reorg", json!([2, [[transfer(&token, BOB, 30), 1]]])).await;
    anvil.await_indexed(&db).await;
    assert_eq!(summary(&db).await, "25 30 | - | -");

    let snapshot = anvil.call("evm_snapshot", json!([])).await;
    for amount in [1, 2, 3] {
        anvil.send(transfer(&token, BOB, amount)).await;
    }
    anvil.await_indexed(&db).await;
    anvil.call("evm_revert", json!([snapshot])).await;
    prism.await_log("is behind the stored blocks").await;
    assert_eq!(summary(&db).await, "25 30 1 2 3 | - | -");
    anvil.send(transfer(&token, BOB, 7)).await;
    anvil.await_indexed(&db).await;

    assert_eq!(
        (summary(&db).await, db.reorgs().await),
        ("25 30 7 | - | -".into(), "parent_hash:2+2 parent_hash:4+3".into())
    );
    prism.stop().await;
    project.run(&format!("verify {rpc}"), 0).await;
}

#[tokio::test]
#[ignore = "needs anvil; `cargo xtask test` runs it"]
async fn anvils_new_heads_wake_it() {
    let (db, anvil) = (TestDatabase::new().await, DevNode::anvil().await);
    let (project, address) = (Project::new(&db), &anvil.address);
    project.write("prism.yaml", format!("networks: {{ name: a, rpc: http://{address}, ws: ws://{address}, start_block: 0, poll_interval_ms: 3600000, integrity: proof }}"));
    let _prism = project.start("run");
    anvil.await_indexed(&db).await;
    // The socket may open after a block was announced, so mining goes on until one is heard.
    eventually("a head was heard", async || {
        anvil.send(json!({ "from": ALICE, "to": BOB })).await;
        db.text("SELECT tip_block > 0 FROM networks").await == "true"
    })
    .await;
    anvil.await_indexed(&db).await;
    anvil.call("anvil_reorg", json!([1, []])).await;
    anvil.await_indexed(&db).await;
    assert_eq!(db.text("SELECT depth FROM reorgs").await, "1");
}

/// Any call deploys a token, and emits `Created(address indexed child)`.
fn factory() -> String {
    let (token, topic) = (token(), hex::encode(keccak256("Created(address)")));
    let length = token.len() / 2;
    // CODECOPY the token's code, which follows these 49 bytes; CREATE; LOG2; STOP.
    deployment("", &format!("60{length:02x}8060315f395f5ff07f{topic}5f5fa2000000{token}"))
}

#[tokio::test]
#[ignore = "needs anvil; `cargo xtask test` runs it"]
async fn a_token_and_a_factory_are_indexed_through_a_reorg() {
    for index in ["[]", "[transactions]"] {
        let (db, anvil) = (TestDatabase::new().await, DevNode::anvil().await);
        let (token, factory) = (anvil.deploy(token()).await, anvil.deploy(factory()).await);
        let project = Project::new(&db);
        let transfer_event =
            "events: 'event Transfer(address indexed from, address indexed to, uint256 value)'";
        let config = |start: u64| {
            format!(
                "networks: {{ name: a, rpc: http://{}, start_block: 0, poll_interval_ms: 20, index: {index} }}\ncontracts:
                 - {{ name: Token, address: {token}, start_block: {start}, {transfer_event} }}
                 - {{ name: Child, factory: {{ address: {factory}, event: 'event Created(address indexed child)', parameter: child }}, {transfer_event} }}",
                anvil.address
            )
        };
        project.write("prism.yaml", config(0));
        let mut prism = project.start("run");
        for amount in [1, 2] {
            let created = anvil.send(json!({ "from": ALICE, "to": factory })).await;
            let child = format!("0x{}", &created["logs"][0]["topics"][1].as_str().unwrap()[26..]);
            anvil.send(transfer(&child, BOB, amount)).await;
            anvil.send(transfer(&token, BOB, amount * 10)).await;
        }
        let state = "SELECT concat_ws(' ', (SELECT sum(value) FROM events.token_transfer), (SELECT sum(value) FROM events.child_transfer), (SELECT count(*) FROM factory_children))";
        db.await_text(state, "30 3 2").await;
        anvil.call("anvil_reorg", json!([3, [[transfer(&token, BOB, 500), 0]]])).await;
        db.await_text(state, "510 1 1").await;
        prism.stop().await;
        project.run("verify", 0).await;
        db.execute("UPDATE events.token_transfer SET value = 0 WHERE value = 10").await;
        assert!(
            project
                .run("verify", 1)
                .await
                .stdout()
                .contains("block 5 differs in events.token_transfer")
        );

        project.write("prism.yaml", config(6));
        project.run("run", 2).await.assert_logged("prism reindex --contract Token");
        project.run("reindex --contract Token --yes", 0).await;
        let _prism = project.start("run");
        db.await_text(state, "500 1 1").await;
    }
}
