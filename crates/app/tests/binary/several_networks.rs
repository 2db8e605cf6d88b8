//! One contract on two real nodes.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    dev_node::{ALICE, BOB, DevNode, token, transfer},
    project::Project,
    support::TestDatabase,
};

#[tokio::test]
#[ignore = "needs anvil; `cargo xtask test` runs it"]
async fn a_contract_gains_a_network_and_each_rolls_back_alone() {
    let (db, nodes) =
        (TestDatabase::new().await, [DevNode::anvil_as(901).await, DevNode::anvil_as(902).await]);
    let mut address = String::new();
    for (node, amount) in nodes.iter().zip([10, 20]) {
        address = node.deploy(token()).await;
        for (to, amount) in [(BOB, amount), (ALICE, 5), (BOB, amount + 1)] {
            node.send(transfer(&address, to, amount)).await;
        }
    }
    let (project, [one, two]) = (Project::new(&db), nodes.each_ref().map(|node| &node.address));
    let configure = |deployments: &str| {
        project.write(
            "prism.yaml",
            format!(
                "networks:
  - {{ name: one, rpc: http://{one}, start_block: 0, poll_interval_ms: 20 }}
  - {{ name: two, rpc: http://{two}, start_block: 0, poll_interval_ms: 20, index: [] }}
contracts:
  - name: Coin
    events: event Transfer(address indexed from, address indexed to, uint256 value)
    filter: {{ args: {{ to: {BOB} }} }}
    with_sender: true
    networks: {{ one: {{ address: {address} }}, {deployments} }}"
            ),
        );
    };
    let rows = format!(
        "SELECT string_agg(chain_id || ':' || value, ' ' ORDER BY chain_id, block_number)
         FROM events.coin_transfer WHERE tx_from = '\\{}'",
        &ALICE[1..]
    );
    configure("");
    let mut prism = project.start("run");
    db.await_text(&rows, "901:10 901:11").await;
    db.await_text("SELECT min(tip_block) || ' ' || count(tip_block) FROM networks", "4 2").await;

    configure(&format!("two: {{ address: {address} }}"));
    prism.signal(Signal::SIGHUP);
    db.await_text(&rows, "901:10 901:11 902:20 902:21").await;
    nodes[1].call("anvil_reorg", json!([1, [[transfer(&address, BOB, 30), 0]]])).await;
    db.await_text(&rows, "901:10 901:11 902:20 902:30").await;
    project.run("verify", 0).await;

    configure(&format!("two: {{ address: {address}, end_block: 2 }}"));
    project.run("reindex --contract Coin --yes", 0).await;
    db.await_text(&rows, "901:10 901:11 902:20").await;
    prism.stop().await;
}
