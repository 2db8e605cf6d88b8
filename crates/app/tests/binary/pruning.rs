//! `prism prune` and `retain`.

use std::fs;

use prism_testkit::{SimChain, SimNode, Tables};
use serde_json::{Value, json};

use crate::{
    expected_events::Kind,
    project::Project,
    served::Served,
    servers::{Answer, Receiver},
    support::{DEFAULT_TABLES, TestDatabase, eventually, lake::rows_in},
};

const SENT: &str = "tables: { name: sent, query: 'SELECT chain_id, block_number FROM transactions', columns: { rows: count(*) } }";
const JOINED: &str = "tables: { name: joined, columns: { rows: count(*) }, query: \
    'SELECT chain_id, block_number FROM transactions JOIN blocks USING (chain_id, block_number)' }";
const COVERAGE: &str =
    "SELECT string_agg(name || ' ' || first_block, ', ' ORDER BY name COLLATE \"C\") FROM coverage
    WHERE name IN ('accounts', 'transactions', 'logs', 'Coin', 'Pool', 'sent')";

/// With the last ten blocks not final.
async fn node(first: u64, length: u64) -> SimNode {
    let mut chain = SimChain::starting_at(1, first);
    chain.mine(length);
    chain.finalized = Some(first + length - 10);
    SimNode::start(chain).await.unwrap()
}

fn edit(project: &Project, old: &str, new: &str) {
    let config = fs::read_to_string(project.path().join("prism.yaml")).unwrap();
    assert!(config.contains(old), "{config}");
    project.write("prism.yaml", config.replacen(old, new, 1));
}

fn transactions(chain: &SimChain, first: u64) -> usize {
    chain.blocks().iter().filter(|it| it.number >= first).map(|it| it.transactions.len()).sum()
}

#[tokio::test]
async fn pruned_blocks_are_gone_for_all_and_totals_stay() {
    let coin = Kind::Coin.config("");
    let served = Served::start(60, &format!("contracts: [{coin}]\n{SENT}")).await;
    let Served { project, db, node, .. } = &served;
    db.await_text("SELECT last_block FROM coverage WHERE name = 'sent'", 60).await;
    let old =
        node.chain().blocks()[..30].iter().find_map(|it| it.tx_hashes.first().copied()).unwrap();
    project
        .run("prune --network test --before 30", 2)
        .await
        .assert_logged("deletes blocks 0 to 29");
    let unfinal = project.run("prune --network test --before 49 --yes", 1).await;
    unfinal.assert_logged("only blocks below the finalized one, 48, can go");
    assert_eq!(db.text("SELECT min(block_number) FROM blocks").await, "0");
    let pruned = project.run("prune --network test --before 30 --yes", 0).await;
    assert_eq!(pruned.stdout(), "pruned blocks 0 to 29 of `test`\n");
    assert_eq!(db.text(COVERAGE).await, "Coin 30, accounts 0, sent 0, transactions 30");

    assert_eq!(served.get("blocks/29").await.0, 410);
    assert_eq!(served.get("transactions?to_block=29").await.1["pruned_before"], 30);
    assert_eq!(served.get("blocks").await.1["pruned_before"], 30);
    assert_eq!(served.get("blocks?from_block=30").await.1["pruned_before"], Value::Null);
    assert_eq!(served.get(&format!("transactions/{old}")).await.1["pruned_before"], 30);
    assert_eq!(served.get("stats").await.1["pruned_before"], 30);
    let oldest = served
        .data("{ blocks(first: 1, orderBy: { blockNumber: ASC }) { prunedBefore nodes { blockNumber } } }")
        .await;
    assert_eq!(oldest["blocks"], json!({ "prunedBefore": 30, "nodes": [{ "blockNumber": 30 }] }));

    for command in [
        "rollback --network test --to 29 --yes",
        "reindex --contract Coin --yes",
        "verify --recount-accounts",
    ] {
        project.run(command, 1).await.assert_logged("the blocks before 30 are pruned");
    }
    project.run("rollback --network test --to 30 --yes", 0).await;
    // A factory's old children still count, and no other old row is fetched again.
    served.reconfigure(&coin, &format!("{coin}, {}", Kind::Pool.config(""))).await;
    served
        .reconfigure(
            "finality: 12,",
            "finality: 12, index: [transactions, token_transfers, accounts, logs],",
        )
        .await;
    node.update(|chain| chain.reorg(3, 5));
    served.await_head().await;
    db.await_text(COVERAGE, "Coin 30, Pool 30, accounts 0, logs 30, sent 0, transactions 30").await;
    db.await_text("SELECT min(last_block) FROM coverage", 62).await;
    let (chain, events) = (node.chain(), [Kind::Coin, Kind::Pool]);
    let mut expected = Tables::expected(chain.blocks());
    events.iter().for_each(|kind| kind.expect(&chain, 0..=62, &mut expected));
    let tables = [&DEFAULT_TABLES[..], &["logs"], &events.map(Kind::table)].concat();
    assert_eq!(db.dump(31337, &tables).await.difference_from(&rows_in(expected, 30..)), None);
    db.await_text("SELECT rows FROM derived.sent", transactions(&chain, 0)).await;
    let verified = project.run("verify", 0).await.stdout();
    assert!(verified.contains("blocks 30 to 62 equal the chain"), "{verified}");
}

#[tokio::test]
async fn a_stream_holds_what_it_has_yet_to_send_and_one_that_was_away_says_what_it_has_lost() {
    let (db, node, receiver) =
        (TestDatabase::new().await, node(0, 60).await, Receiver::start().await);
    let stream = format!("streams: {}", receiver.stream("name: hook, include: blocks"));
    let project = Project::following(&db, &node, "", &stream);
    receiver.inbox().answer = Answer::RefuseIf("\"block_number\":20,");
    let mut prism = project.start("run");
    db.await_text("SELECT finalized_block FROM networks", 50).await;
    project.await_status("/streams/0/error", "422").await;
    let reason = "stream `hook` has yet to pass block 20";
    project.run("prune --network test --before 21 --yes", 1).await.assert_logged(reason);
    assert_eq!(db.text("SELECT min(block_number) FROM blocks").await, "0");
    // A running instance has it, whatever the command's config says.
    edit(&project, &stream, "#");
    project.run("prune --network test --before 21 --yes", 1).await.assert_logged(reason);
    prism.stop().await;
    project.run("prune --network test --before 25 --yes", 0).await;

    receiver.inbox().answer = Answer::Accept;
    edit(&project, "#", &stream);
    let _prism = project.start("run");
    project.await_status("/streams/0/error", "run `prism replay --stream hook --from 25`").await;
    project
        .run("replay --stream hook --from 24", 1)
        .await
        .assert_logged("give --from 25 or higher");
    project.run("replay --stream hook --from 25", 0).await;
    eventually("the rest was sent", async || {
        receiver.inbox().consumer.tables().rows("blocks").count() == 56
    })
    .await;
}

#[tokio::test]
async fn a_join_holds_its_sources_and_a_rebuild_of_pruned_blocks_is_refused() {
    let (db, node) = (TestDatabase::new().await, node(0, 60).await);
    let project = Project::following(&db, &node, "end_block: 60", JOINED);
    project.run("run", 0).await;
    project
        .run("prune --network test --before 30 --yes", 1)
        .await
        .assert_logged("table `joined` has a join");
    edit(&project, "name: joined,", "name: joined, same_block: true,");
    project.run("run", 0).await;
    project.run("prune --network test --before 30 --yes", 0).await;
    assert_eq!(db.text("SELECT count(*) FROM derived_builds WHERE id = 1").await, "1");

    edit(&project, "rows: count(*)", "rows: count(*), last: max(block_number)");
    project
        .run("run", 1)
        .await
        .assert_logged("that needs block 0, and the blocks before 30 are pruned");
    let rows = async || db.text("SELECT rows FROM derived.joined").await.parse::<usize>().unwrap();
    assert_eq!(rows().await, transactions(&node.chain(), 0));
    db.execute("DROP TABLE derived.joined").await;
    project.run("run", 0).await.assert_logged("this table's totals leave them out");
    assert_eq!(rows().await, transactions(&node.chain(), 30));
}

#[tokio::test]
async fn whole_partitions_are_dropped_and_retain_keeps_blocks_or_a_time() {
    let (db, node) = (TestDatabase::new().await, node(99_970, 100).await);
    let project =
        Project::following(&db, &node, "start_block: 99970, end_block: 100070, retain: 90", "");
    let partitions = "SELECT count(*) FROM pg_class WHERE relkind = 'r' AND relname ~ '^blocks_p'";
    let kept = format!("SELECT min(block_number) || ' ' || ({partitions}) FROM blocks");
    project.run("run", 0).await;
    assert_eq!(db.text(&kept).await, "99981 2");

    // A report that has a table of the newer partition is no reason to wait.
    let mut report = db.pool.begin().await.unwrap();
    sqlx::raw_sql("LOCK ONLY blocks, blocks_p2 IN ACCESS SHARE MODE")
        .execute(&mut *report)
        .await
        .unwrap();
    edit(&project, "retain: 90", "retain: 65");
    project.run("run", 0).await;
    assert_eq!(db.text(&kept).await, "100006 2");
    assert_eq!(db.text("SELECT pg_relation_size('transactions_p1')").await, "0");
    drop(report);

    edit(&project, "retain: 65", "retain: 5 minutes");
    project.run("run", 0).await;
    let chain = node.chain();
    let first =
        chain.blocks().iter().find(|it| it.timestamp + 300 >= chain.head().timestamp).unwrap();
    assert_eq!(db.text(&kept).await, format!("{} 1", first.number));
    project.run("verify", 0).await;
}

#[tokio::test]
async fn a_network_that_begins_far_up_is_pruned_once_it_is_old_enough() {
    let (db, node) = (TestDatabase::new().await, node(22_000_000, 12).await);
    let project =
        Project::following(&db, &node, "start_block: 22000000, retain: 5 minutes, finality: 5", "");
    let _prism = project.start("run");
    db.await_text("SELECT finalized_block FROM networks", 22_000_007).await;
    node.update(|chain| chain.mine(60));
    db.await_text("SELECT min(block_number) > 22000030 FROM blocks", true).await;
}

#[tokio::test]
async fn with_retain_the_size_levels_off() {
    const KEPT: u64 = 100;
    let (db, node) = (TestDatabase::new().await, node(0, KEPT).await);
    let sections = format!("contracts: {}\n{SENT}", Kind::Any.config(""));
    let project =
        Project::following(&db, &node, &format!("retain: {KEPT}, finality: 10"), &sections);
    let _prism = project.start("run");
    let size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relkind = 'r' AND relname ~ '_p1$|^any_transfer$|^raw_logs$|journal$'";
    let mut sizes = Vec::new();
    for _ in 0..10 {
        node.update(|chain| chain.mine(KEPT));
        let first = node.chain().head().number + 1 - KEPT - KEPT / 2;
        db.await_text(&format!("SELECT swept_before >= {first} FROM networks"), true).await;
        db.await_head(&node.chain()).await;
        sizes.push(db.text(size).await.parse::<u64>().unwrap());
    }
    // With nothing pruned, it would have doubled.
    assert!(sizes[9] < sizes[4] * 3 / 2, "{sizes:?}");
    let rows = "SELECT count(*) FROM blocks";
    assert!(db.text(rows).await.parse::<u64>().unwrap() <= KEPT + KEPT / 2);
}
