//! Ethereum's rules after Glamsterdam, as Hardhat runs them.

use serde_json::json;
use tokio::process::Command;

use crate::{
    balances::{Playground, TRACE_METHODS},
    dev_node::{ALICE, BOB, DevNode, token, transfer},
    project::Project,
    servers::free_port,
    support::TestDatabase,
};

/// Hardhat runs only as a project's own dependency, and on the Node.js that is installed beside it.
async fn amsterdam(project: &Project, chain_id: u64) -> DevNode {
    let program = which::which("hardhat").expect("hardhat is on the PATH");
    let programs = program.parent().unwrap();
    let modules = programs.join("../lib/node_modules");
    std::os::unix::fs::symlink(modules, project.path().join("node_modules")).unwrap();
    project.write("package.json", r#"{ "type": "module" }"#);
    let node = json!({ "type": "edr-simulated", "hardfork": "amsterdam", "chainId": chain_id, "throwOnTransactionFailures": false });
    project
        .write("hardhat.config.js", format!("export default {{ networks: {{ node: {node} }} }};"));

    let mut command = Command::new(programs.join("node"));
    command.arg(&program).current_dir(project.path()).env("HARDHAT_DISABLE_TELEMETRY", "true");
    command.args(["node", "--hostname", "127.0.0.1", "--port", &free_port().to_string()]);
    DevNode::start(&mut command, "server at http://").await
}

#[tokio::test]
#[ignore = "needs Hardhat; `cargo xtask test` runs it"]
async fn follows_amsterdam_on_default_settings() {
    for chain_id in [31337, 1] {
        let db = TestDatabase::new().await;
        let project = Project::new(&db);
        let hardhat = amsterdam(&project, chain_id).await;
        let rpc = format!("--rpc http://{}", hardhat.address);
        let mut prism = project.start(&format!("run {rpc} --from 0"));

        let token = hardhat.deploy(token()).await;
        let payment = hardhat.send(json!({ "from": ALICE, "to": BOB, "value": "0x5" })).await;
        assert_eq!(payment["logs"][0]["address"], format!("0x{}e", "f".repeat(39)));
        // It empties a storage slot, whose refund the header's gas ignores.
        let receipt = hardhat.send(transfer(&token, BOB, 1_000)).await;
        let block = hardhat.call("eth_getBlockByNumber", json!(["latest", false])).await;
        assert_ne!(block["gasUsed"], receipt["gasUsed"]);
        hardhat.await_indexed(&db).await;

        let transfers =
            "SELECT string_agg('0x' || encode(token_address, 'hex') || ' ' || amount, ', ')
                         FROM token_transfers";
        assert_eq!(db.text(transfers).await, format!("{token} 1000"));
        assert_eq!(db.text("SELECT sum(value) FROM transactions").await, "5");
        prism.stop().await;
        project.run(&format!("verify {rpc}"), 0).await;
    }
}

#[tokio::test]
#[ignore = "needs Hardhat; `cargo xtask test` runs it"]
async fn with_amsterdams_logs_every_balance_adds_up_without_a_trace() {
    let folder = Project::without_database();
    let mut playground = Playground::new(amsterdam(&folder, 31337).await, &TRACE_METHODS, 1).await;
    playground.play_through_a_revert().await;
    assert_eq!(playground.assert_balances().await, "call transaction");
}
