//! Streams and the `on_reorg` command, from the config to the destination.

use std::{fs, os::unix::fs::PermissionsExt};

use prism_testkit::{SimChain, SimNode, Tables, Traffic};
use serde_json::Value;

use crate::{
    project::{Project, node},
    servers::{Answer, Receiver},
    support::{TestDatabase, eventually},
};

/// Waits until the receiver holds the default kinds of `blocks`.
pub(crate) async fn await_delivered(receiver: &Receiver, chain: &SimChain, last: u64) {
    let expected = Tables::expected(&chain.blocks()[..=last as usize])
        .only(&["token_transfers", "large_transfers"]);
    eventually("the consumer equalled the chain", async || {
        receiver.inbox().consumer.tables() == expected
    })
    .await;
}

#[tokio::test]
async fn a_failing_destination_loses_nothing_and_delays_only_itself() {
    let (db, node) = (TestDatabase::new().await, node(30).await);
    let (flaky, patient) = (Receiver::start().await, Receiver::start().await);
    flaky.inbox().answer = Answer::Refuse(500);
    let streams = format!(
        "streams: [{}, {}]",
        flaky.stream("name: flaky, timeout_ms: 500"),
        patient.stream("name: patient, delivery: finalized")
    );
    let project = Project::following(&db, &node, "finality: 10", &streams);
    let mut prism = project.start("run");
    await_delivered(&patient, &node.chain(), 20).await;
    let status = project.await_status("/streams/0/error", "HTTP 500").await;
    assert_eq!(
        [&status["streams"][0]["name"], &status["streams"][1]["name"]],
        ["flaky", "patient"]
    );
    assert!(status["streams"][0]["lag"].as_u64() > Some(20));

    flaky.inbox().answer = Answer::AcceptAndHang;
    project.await_status("/streams/0/error", "timed out").await;
    prism.kill().await;
    node.update(|chain| chain.reorg(8, 18));
    flaky.inbox().answer = Answer::Accept;
    let _prism = project.start("run");
    await_delivered(&flaky, &node.chain(), 40).await;
    await_delivered(&patient, &node.chain(), 30).await;
    assert!(patient.inbox().consumer.of_type("reorg").is_empty());
    project.await_status("/streams/0/error", "null").await;
}

#[tokio::test]
async fn a_bounded_run_delivers_everything_and_replay_sends_it_again() {
    let (db, node, receiver) = (TestDatabase::new().await, node(40).await, Receiver::start().await);
    let stream = receiver.stream("include: blocks, delivery: finalized");
    let project = Project::following(
        &db,
        &node,
        "end_block: 20, finality: 10",
        &format!("streams: {stream}"),
    );
    project.run("run", 0).await;
    project
        .run("replay --stream webhok --from 15", 2)
        .await
        .assert_logged("did you mean `webhook`?");
    project.run("replay --stream webhook --from 21", 0).await;
    project.run("replay --stream webhook --from 15", 0).await;
    project
        .run("replay --stream webhook --from 22", 2)
        .await
        .assert_logged("give --from 21 or lower");
    project.run("run", 0).await;
    let blocks: Vec<_> = receiver
        .inbox()
        .consumer
        .received
        .iter()
        .map(|message| message["block_number"].as_u64().unwrap())
        .collect();
    assert_eq!(blocks, (0..=20).chain(15..=20).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_watchlist_that_is_misspelled_or_emptied_is_warned_of() {
    let (db, node, receiver) = (TestDatabase::new().await, node(3).await, Receiver::start().await);
    let filter = "{ from_address: { watchlist: staff }, to_address: { watchlist: custmers } }";
    let stream = receiver.stream(&format!("filter: {filter}"));
    let project = Project::following(&db, &node, "", &format!("streams: {stream}"));
    project.run("migrate", 0).await;
    db.execute("INSERT INTO watched_addresses SELECT unnest('{customers,staff}'::text[]), repeat('a', 20)::bytea").await;
    let prism = project.start("run");
    prism
        .await_log(
            "`custmers` is empty or unknown, so it matches no event; did you mean `customers`?",
        )
        .await;
    assert!(!prism.log().contains("`staff`"));

    db.execute("UPDATE watched_addresses SET watchlist = 'custmers' WHERE watchlist = 'staff'")
        .await;
    prism.await_log("`staff` is empty or unknown").await;
    prism.assert_logged("`custmers` has addresses now");
}

#[tokio::test]
async fn the_on_reorg_command_gets_the_message_and_is_retried() {
    let (db, node) = (TestDatabase::new().await, node(10).await);
    let project =
        Project::following(&db, &node, "", "on_reorg: { command: [./hook.sh, 'a b; $HOME'] }");
    project.write("hook.sh", "#!/bin/sh\ntest -e ready && cat > \"$1\"\n");
    fs::set_permissions(project.path().join("hook.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let _prism = project.start("run");
    db.await_head(&node.chain()).await;
    let orphans = node.update(|chain| chain.reorg(3, 4));
    assert_eq!(
        project.await_status("/networks/0/reason", "exit status: 1").await["networks"][0]["tip_block"],
        7
    );

    project.write("ready", "");
    db.await_head(&node.chain()).await;
    let message: Value =
        fs::read_to_string(project.path().join("a b; $HOME")).unwrap().parse().unwrap();
    let hashes: Vec<_> = orphans.iter().flat_map(|block| &block.tx_hashes).collect();
    assert_eq!(
        (&message["fork_block"], &message["invalidated_tx_hashes"]),
        (&7.into(), &serde_json::json!(hashes))
    );
}

#[tokio::test]
#[ignore = "takes a minute; `cargo xtask test` runs it"]
async fn memory_stays_flat_while_a_destination_is_down_for_100_000_blocks() {
    let (db, receiver, mut chain) =
        (TestDatabase::new().await, Receiver::start().await, SimChain::new(1));
    chain.traffic = Traffic::Empty;
    let node = SimNode::start(chain).await.unwrap();
    receiver.inbox().answer = Answer::Refuse(503);
    let project = Project::following(
        &db,
        &node,
        "",
        &format!("streams: {}", receiver.stream("include: blocks")),
    );
    let prism = project.start("run");
    let mut kilobytes = Vec::new();
    for _ in 0..10 {
        node.update(|chain| chain.mine(10_000));
        // On a busy machine, they take longer than one wait allows.
        for left in [7_500, 5_000, 2_500, 0] {
            let block = node.chain().head().number - left;
            db.await_text(&format!("SELECT tip_block >= {block} FROM networks"), true).await;
        }
        kilobytes.push(prism.resident_kilobytes());
    }
    assert_eq!(project.status().await["streams"][0]["lag"], 100_001);
    // The 70,000 later messages would take 45 MB.
    assert!(kilobytes[9] < kilobytes[2] + 12_000, "{kilobytes:?}");
}
