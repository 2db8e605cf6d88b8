//! `prism run`: following, stopping, waiting and being killed.

use std::time::Duration;

use nix::sys::signal::Signal;
use prism_testkit::{Effect, Fault, SimChain, SimNode, Traffic};

use crate::{
    project::{Project, node},
    support::{DEFAULT_TABLES, TestDatabase, eventually},
};

#[tokio::test]
async fn backfills_follows_corrects_and_stops_on_a_signal() {
    let (db, node) = (TestDatabase::new().await, node(30).await);
    let project = Project::new(&db);
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let mut prism = project.start(&format!("run --rpc {} --from 5", node.url()));
        node.update(|chain| chain.mine(1));
        db.await_head(&node.chain()).await;
        node.update(|chain| chain.reorg(3, 5));
        db.await_head(&node.chain()).await;
        prism.signal(signal);
        prism.exits_with(0).await;
        prism.assert_logged("reorg: rolled back");
        assert!(!prism.log().contains('\x1b'), "no colours off a terminal");
    }
    db.assert_holds(&node.chain(), 5, &DEFAULT_TABLES).await;
    let network = &project.status().await["networks"][0];
    assert_eq!((&network["name"], &network["state"]), (&"local".into(), &"stopped".into()));
    assert_eq!(
        [&network["tip_block"], &network["lag"], &network["last_reorg"]["depth"]],
        [36, 0, 3]
    );
}

#[tokio::test]
async fn kill_9_at_random_points_loses_nothing() {
    let (db, node) = (TestDatabase::new().await, node(40).await);
    let project = Project::following(&db, &node, "", "");
    let mut rng = fastrand::Rng::with_seed(9);
    while node.chain().head().number < 300 {
        let mut prism = project.start("run");
        if rng.bool() {
            db.await_head(&node.chain()).await;
        }
        for _ in 0..2 {
            let kill_at = node.requests() + rng.usize(1..30);
            node.update(|chain| chain.reorg(rng.u64(0..6), rng.u64(6..16)));
            eventually("prism made its calls", async || node.requests() >= kill_at).await;
        }
        prism.kill().await;
    }
    let _prism = project.start("run");
    db.await_head(&node.chain()).await;
    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
    assert_ne!(db.reorgs().await, "");
}

#[tokio::test]
async fn a_halted_network_stops_no_other_and_ends_a_bounded_run_with_3() {
    let (db, first, mut other) = (TestDatabase::new().await, node(20).await, SimChain::new(2));
    (other.chain_id, _) = (7_011_893_061, other.mine(20));
    let second = SimNode::start(other).await.unwrap();
    let project = Project::new(&db);
    let configure = |end| {
        let network = |name, node: &SimNode| {
            format!(
                "{{ name: {name}, rpc: {}, start_block: 0, end_block: {end}, finality: 2 }}",
                node.url()
            )
        };
        project.write(
            "prism.yaml",
            format!("networks: [{}, {}]", network("a", &first), network("b", &second)),
        );
    };
    configure(20);
    project.run("run", 0).await;

    let before = first.chain();
    first.update(|chain| chain.reorg(8, 18));
    second.update(|chain| chain.mine(10));
    configure(30);
    project.run("run", 3).await.assert_logged("prism rollback --network a --to 12");
    db.assert_holds(&before, 0, &DEFAULT_TABLES).await;
    db.assert_holds(&second.chain(), 0, &DEFAULT_TABLES).await;
    assert_eq!(project.status().await["networks"][0]["halted"], true);

    project.run("rollback --network a --to 12 --yes", 0).await;
    project.run("run", 0).await;
    db.assert_holds(&first.chain(), 0, &DEFAULT_TABLES).await;
}

/// Polls are an hour apart, so only a signal can move it.
const UNPOLLED: &str = "poll_interval_ms: 3600000";

#[tokio::test]
async fn each_push_source_is_recorded_and_two_together_cause_one_recovery() {
    for (sockets, subscriptions, sources) in [
        (&["ws"][..], 2, &["removed_log"][..]),
        (&["reth"], 1, &["reth"]),
        (&["ws", "reth"], 3, &["removed_log", "reth"]),
    ] {
        let (db, node) = (TestDatabase::new().await, node(9).await);
        let sockets: String =
            sockets.iter().map(|key| format!(", {key}: {}", node.ws_url())).collect();
        let contract = "contracts: { name: Any, events: 'event Ping()' }";
        let project = Project::following(&db, &node, &format!("{UNPOLLED}{sockets}"), contract);
        let _prism = project.start("run");
        eventually("prism subscribed", async || node.subscriptions() == subscriptions).await;
        node.update(|chain| {
            chain.traffic = Traffic::Mainnet;
            chain.mine(1);
        });
        db.await_head(&node.chain()).await;

        node.update(|chain| chain.reorg(2, 2));
        db.await_head(&node.chain()).await;
        let reorgs = db.reorgs().await;
        assert!(
            sources.iter().any(|source| reorgs == format!("{source}:8+2")),
            "{sockets}: {reorgs}"
        );
        db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
    }
}

#[tokio::test]
async fn a_socket_that_closes_or_falls_silent_is_replaced_while_polling_goes_on() {
    let (db, node) = (TestDatabase::new().await, node(3).await);
    let project = Project::following(&db, &node, &format!("ws: {}", node.ws_url()), "");
    let prism = project.start("run");
    eventually("prism subscribed", async || node.subscriptions() == 1).await;
    db.await_head(&node.chain()).await;

    node.mute_sockets();
    node.update(|chain| chain.mine(2));
    db.await_head(&node.chain()).await;
    eventually("prism subscribed again", async || node.subscriptions() == 2).await;
    prism.assert_logged("silent while the chain grows");
    node.close_sockets();
    eventually("prism subscribed a third time", async || node.subscriptions() == 3).await;
}

#[tokio::test]
async fn a_socket_takes_only_the_logs_of_the_contracts() {
    let (db, node) = (TestDatabase::new().await, node(3).await);
    let (token, factory) = (Traffic::token(0), Traffic::FACTORY);
    let contracts = format!(
        "contracts:
         - {{ name: Coin, address: {token}, events: 'event Ping()' }}
         - {{ name: Any, events: 'event Pong()' }}
         - {{ name: Pool, events: 'event Swap()', factory: {{ address: {factory}, event: 'Made(address it)', parameter: it }} }}"
    );
    let project = Project::following(&db, &node, &format!("ws: {}", node.ws_url()), &contracts);
    let _prism = project.start("run");
    eventually("prism subscribed", async || node.subscriptions() == 3).await;

    let topic = |signature| alloy_primitives::keccak256(signature);
    let mut topics = [topic("Ping()"), topic("Made(address)")];
    let mut addresses = [token, factory];
    topics.sort();
    addresses.sort();
    let expected = serde_json::json!([
        ["newHeads"],
        ["logs", { "address": addresses, "topics": [topics] }],
        ["logs", { "topics": [[topic("Pong()")]] }],
    ]);
    assert_eq!(serde_json::json!(node.calls("eth_subscribe")), expected);
}

#[tokio::test]
async fn a_wait_is_explained_once_in_the_log_and_in_the_status() {
    let (db, node) = (TestDatabase::new().await, node(9).await);
    node.inject(
        Fault::on("eth_getBlockByNumber", Effect::Result(().into())).with_param("0x7").times(9),
    );
    node.inject(Fault::on("eth_getBlockByNumber", Effect::Result(().into())).with_param("0x7"));
    let project = Project::following(&db, &node, "", "");
    let prism = project.start("run");
    eventually("prism tried several times", async || node.faults_left() == 1).await;

    let status = project.await_status("/networks/0/reason", "does not serve block 7 yet").await;
    assert_eq!(
        (&status["networks"][0]["waiting_for_block"], &status["networks"][0]["endpoint"]),
        (&7.into(), &node.url().into())
    );
    assert!(
        project
            .run("status", 0)
            .await
            .stdout()
            .contains(&format!("block 7: {}: it does not serve", node.url()))
    );
    let complaint = format!(
        "waiting: it does not serve block 7 yet network=test block=7 endpoint={}",
        node.url()
    );
    assert_eq!(prism.log().matches(&complaint).count(), 1);
}

#[tokio::test]
async fn no_secret_reaches_any_output() {
    let (db, node) = (TestDatabase::new().await, node(3).await);
    let keyed = |url: String| {
        format!(
            "{}/v2/SECRETPATH?key=SECRETQUERY#SECRETTAIL",
            url.replace("//", "//SECRETUSER:SECRETPASS@")
        )
    };
    // The user and the password, as the `Authorization` header has them.
    let basic = "U0VDUkVUVVNFUjpTRUNSRVRQQVNT";
    let echo = &*format!(
        "bad key SECRETPATH SECRETQUERY SECRETUSER:SECRETPASS SECRETHEADER Basic {basic}"
    );
    // The HTTP port refuses to be a WebSocket.
    let (rpc, ws) = (keyed(node.url()), keyed(node.url().replace("http", "ws")));
    let mut project = Project::following(
        &db,
        &node,
        &format!(
            "rpc: '{rpc}', ws: '{ws}', reth: '{ws}', headers: {{ x-key: Bearer SECRETHEADER }}, request_timeout_ms: 100"
        ),
        "",
    );
    project.environment.push(("RUST_LOG".into(), "trace".into()));
    project.run("migrate", 0).await;

    let mut output = String::new();
    let wrong_type = Effect::Result(echo.into());
    for (effect, reason) in [
        (Effect::Http(401, None, echo.into()), "HTTP 401"),
        (Effect::error(-1, echo), "error -1"),
        (Effect::Hang, "no answer"),
        (wrong_type, "unreadable"),
    ] {
        node.heal();
        node.inject(Fault::on("eth_getBlockByNumber", effect));
        let mut prism = project.start("run");
        output += &project.await_status("/networks/0/reason", reason).await.to_string();
        prism.await_log("reconnecting").await;
        prism.await_log("waiting: ").await;
        prism.stop().await;
        output += &prism.log();
    }
    let wrong_password =
        format!("postgres://SECRETUSER:SECRETPASS@{}", db.url.split_once('@').unwrap().1);
    output += &project.run(&format!("migrate --database-url {wrong_password}"), 1).await.log();
    output +=
        &project.run("migrate --database-url postgres://u:SECRET/PASS@127.0.0.1", 2).await.log();
    for misplaced in
        ["--rpc SECRETPATH", "http://127.0.0.1/SECRETPATH", "--config http://127.0.0.1/SECRETPATH"]
    {
        output += &project.run(&format!("run {misplaced}"), 2).await.log();
    }

    let password = db.url.split([':', '@']).nth(2).unwrap();
    assert!(output.contains("bad key"), "{output}");
    assert!(!["SECRET", basic, password].iter().any(|it| output.contains(it)), "{output}");
}

#[tokio::test]
async fn another_chain_is_refused_with_exit_2() {
    let (db, node) = (TestDatabase::new().await, node(3).await);
    Project::following(&db, &node, "chain_id: 1", "")
        .run("run", 2)
        .await
        .assert_logged("it serves chain 31337, not chain 1");

    let project = Project::following(&db, &node, "end_block: 3", "");
    project.run("run", 0).await;
    node.update(|chain| chain.chain_id = 5);
    project.run("run", 2).await.assert_logged("it serves chain 5, not chain 31337");
}

#[tokio::test]
async fn an_endpoint_that_comes_up_late_is_waited_for() {
    let (db, node) = (TestDatabase::new().await, node(3).await);
    node.inject(Fault::always(Effect::Http(502, None, String::new())).times(3));
    node.inject(Fault::always(Effect::Delay(Duration::from_millis(5))));
    let project = Project::new(&db);
    project
        .run(&format!("run --rpc {} --from 0 --to 3", node.url()), 0)
        .await
        .assert_logged("waiting for the chain id");
    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
}
