//! Changing the config of a running prism.

use nix::sys::signal::Signal;
use prism_testkit::{Effect, Fault, SimNode, Traffic};
use serde_json::Value;

use crate::{
    project::{Prism, Project, node},
    servers::{Answer, Receiver, SECRET},
    support::{DEFAULT_TABLES, TestDatabase, eventually},
};

const TRANSFER: &str = "'event Transfer(address indexed from, address indexed to, uint256 value)'";

/// With this many of the chain's tokens.
fn coin(tokens: u64) -> String {
    let addresses = Vec::from_iter((0..tokens).map(|at| Traffic::token(at).to_string()));
    format!("{{ name: Coin, address: {addresses:?}, events: {TRANSFER} }}")
}

fn configure(project: &Project, node: &SimNode, settings: &str, sections: &str) {
    let network = format!("name: test, rpc: {}, poll_interval_ms: 20, {settings}", node.url());
    project.write("prism.yaml", format!("networks: {{ {network} }}\n{sections}"));
}

/// Returns what it logs of the reload.
async fn reload(prism: &Prism) -> String {
    let (before, mut line) = (prism.log().len(), None);
    prism.signal(Signal::SIGHUP);
    eventually("it reloaded or refused to", async || {
        line = prism.log()[before..].lines().find(|it| it.contains("reloaded")).map(str::to_owned);
        line.is_some()
    })
    .await;
    line.unwrap()
}

/// Waits until the contract has just what `token_transfers` has of that many tokens, up to `head`.
async fn await_coin(db: &TestDatabase, tokens: u64, head: u64) {
    db.await_text(
        "SELECT first_block || '-' || last_block FROM coverage WHERE name = 'Coin'",
        format!("0-{head}"),
    )
    .await;
    let list =
        Vec::from_iter((0..tokens).map(|at| format!("'\\x{:x}'", Traffic::token(at)))).join(", ");
    let expected = format!(
        "SELECT count(*) FROM token_transfers WHERE standard = 'erc20' AND token_address IN ({list})"
    );
    db.await_text("SELECT count(*) FROM events.coin_transfer", db.text(&expected).await).await;
}

#[tokio::test]
async fn a_stream_whose_history_is_refused_is_not_said_to_deliver_when_it_passes_empty_blocks() {
    let (db, node, receiver) = (TestDatabase::new().await, node(40).await, Receiver::start().await);
    let (project, stream) = (Project::new(&db), receiver.stream("include: Coin"));
    let with_tokens = |tokens| {
        let sections = format!("contracts: [{}]\nstreams: {stream}", coin(tokens));
        configure(&project, &node, "start_block: 0", &sections);
    };
    with_tokens(1);
    project.run("migrate", 0).await;
    let prism = project.start("run");
    db.await_text("SELECT next_block FROM stream_cursors", 41).await;
    receiver.inbox().answer = Answer::Refuse(500);
    with_tokens(2);
    reload(&prism).await;
    prism.await_log("delivery failed").await;

    node.update(|chain| {
        chain.traffic = Traffic::Empty;
        chain.mine(1);
    });
    db.await_text("SELECT next_block = 42 AND failures > 0 FROM stream_cursors", true).await;
    assert!(!prism.log().contains("delivering again"), "{}", prism.log());
    receiver.inbox().answer = Answer::Accept;
    prism.await_log("delivering again").await;
}

#[tokio::test]
async fn it_restarts_only_what_changed_and_a_bad_config_changes_nothing() {
    let (db, node, receiver) = (TestDatabase::new().await, node(40).await, Receiver::start().await);
    let (project, start) = (Project::new(&db), "start_block: 0");
    let stream = format!(
        "streams: {{ type: webhook, endpoint: {}, secret: {SECRET}, include: Coin }}",
        receiver.url
    );
    configure(&project, &node, start, &format!("contracts: {}", coin(1)));
    let mut prism = project.start("run");
    await_coin(&db, 1, 40).await;

    configure(&project, &node, start, &format!("# A comment.\ncontracts: {}", coin(1)));
    assert!(reload(&prism).await.ends_with("nothing had to start again"));
    configure(&project, &node, start, &format!("contracts: {}\n{stream}", coin(1)));
    assert!(reload(&prism).await.ends_with("starting `test/webhook`"));
    configure(&project, &node, start, &format!("contracts: {}\n{stream}", coin(2)));
    assert!(reload(&prism).await.ends_with("starting `test`"));
    await_coin(&db, 2, 40).await;

    for (settings, sections, cause) in [
        ("start_blok: 0", format!("contracts: {}", coin(3)), "did you mean `start_block`"),
        (start, format!("contracts: {}", coin(1)), "prism reindex --contract Coin"),
        ("chain_id: 5", format!("contracts: {}", coin(3)), "is stored as chain 31337"),
        (start, "database: { schema: other }".into(), "takes a restart"),
    ] {
        configure(&project, &node, settings, &sections);
        let line = reload(&prism).await;
        assert!(line.contains("the old one goes on") && line.contains(cause), "{line}");
    }
    node.update(|chain| chain.reorg(5, 15));
    await_coin(&db, 2, 50).await;
    let stored = db.dump(31337, &["events.coin_transfer"]).await;
    eventually("the consumer had every row", async || receiver.inbox().consumer.tables() == stored)
        .await;

    configure(&project, &node, start, &format!("contracts: {}\napi: {{ token: s3cret }}", coin(2)));
    reload(&prism).await;
    db.await_text("SELECT string_agg(duty, ' ') FROM leases", "test").await;
    assert_eq!(
        reqwest::get(format!("{}/api/v1/networks", prism.api_url().await)).await.unwrap().status(),
        401
    );
    prism.stop().await;
}

#[tokio::test]
async fn an_older_replica_follows_the_stored_definition() {
    let (db, node) = (TestDatabase::new().await, node(40).await);
    let (older, newer) = (Project::new(&db), Project::new(&db));
    configure(
        &older,
        &node,
        "start_block: 0, index: transactions, large_transfer_threshold: 5",
        "",
    );
    let mut owner = older.start("run");
    db.await_head(&node.chain()).await;

    configure(&newer, &node, "start_block: 0", &format!("contracts: {}", coin(2)));
    let mut standby = newer.start("run");
    db.await_text("SELECT count(*) FROM coverage WHERE first_block = 0", 7).await;
    assert!(!standby.log().contains("taking over"));
    owner.stop().await;
    standby.await_log("taking over").await;

    let mut owner = older.start("run");
    owner.await_log("the stored definition wins").await;
    assert_eq!(db.text("SELECT large_transfer_threshold > 5 FROM networks").await, "true");
    standby.stop().await;
    node.update(|chain| chain.reorg(5, 15));
    await_coin(&db, 2, 50).await;
    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
    owner.stop().await;
    older
        .run("run", 2)
        .await
        .assert_logged("prism drop --network test --index accounts,token_transfers");

    older.run("drop --network test --index accounts,token_transfers --yes", 0).await;
    let left = "SELECT (SELECT count(*) FROM accounts) + (SELECT count(*) FROM token_transfers)";
    assert_eq!(db.text(left).await, "0");
    older.run("check", 0).await;
}

#[tokio::test]
async fn the_status_says_what_is_covered_and_how_long_the_rest_takes() {
    let (db, node) = (TestDatabase::new().await, node(60).await);
    let project = Project::new(&db);
    configure(&project, &node, "start_block: 50, end_block: 60", "");
    project.run("run", 0).await;
    node.inject(Fault::on("eth_getBlockByNumber", Effect::Result(Value::Null)).with_param("0x1d"));
    configure(&project, &node, "start_block: 10", "");
    let mut prism = project.start("run");

    let status = project.await_status("/networks/0/reason", "does not serve block 29").await;
    let (network, blocks) = (&status["networks"][0], &status["networks"][0]["coverage"][0]);
    assert_eq!(
        (network["state"].as_str(), blocks["name"].as_str()),
        (Some("following"), Some("blocks"))
    );
    let figures =
        ["first_block", "last_block", "start_block", "blocks_left"].map(|key| blocks[key].as_u64());
    assert_eq!(figures, [30, 60, 10, 20].map(Some));
    assert!(blocks["seconds_left"].as_u64() > Some(0));
    let text = project.run("status", 0).await.stdout();
    assert!(text.contains("accounts: blocks 30 to 60; 20 more down to 10, about "), "{text}");
    assert!(project.run("verify", 0).await.stdout().contains("blocks 30 to 60 equal"));
    prism.stop().await;

    node.heal();
    configure(&project, &node, "start_block: 10, end_block: 60", "");
    project.run("run", 0).await;
    db.assert_holds(&node.chain(), 10, &DEFAULT_TABLES).await;
}

#[tokio::test]
async fn a_contract_is_followed_until_the_last_instance_that_has_it_is_gone() {
    let (db, node) = (TestDatabase::new().await, node(20).await);
    let (with, without) = (Project::new(&db), Project::new(&db));
    configure(&with, &node, "start_block: 0", &format!("contracts: {}", coin(1)));
    configure(&without, &node, "start_block: 0", "");
    let mut older = with.start("run");
    await_coin(&db, 1, 20).await;
    let mut newer = without.start("run");
    db.await_text("SELECT cardinality(configs) FROM networks", 2).await;
    node.update(|chain| chain.mine(10));
    await_coin(&db, 1, 30).await;

    older.stop().await;
    newer.await_log("no longer followed").await;
    assert!(without.run("status", 0).await.stdout().contains("undecoded, not in the config"));
    node.update(|chain| chain.mine(10));
    db.await_head(&node.chain()).await;
    // A deployment is rolled back.
    let mut older = with.start("run");
    await_coin(&db, 1, 40).await;
    older.stop().await;
    newer.stop().await;
}

#[tokio::test]
async fn an_instance_that_was_just_killed_is_no_replica() {
    let (db, node) = (TestDatabase::new().await, node(20).await);
    let project = Project::new(&db);
    configure(&project, &node, "start_block: 0", &format!("contracts: {}", coin(2)));
    let mut prism = project.start("run");
    await_coin(&db, 2, 20).await;
    configure(&project, &node, "start_block: 0", &format!("contracts: {}", coin(1)));
    prism.kill().await;
    project.run("run", 2).await.assert_logged("prism reindex --contract Coin");
}
