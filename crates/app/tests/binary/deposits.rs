//! Crediting deposits: the guide's consumer, a refused message, and an address that came late.

use std::fs;

use prism_testkit::{Row, SimNode, Tables, Traffic};
use serde_json::Value;
use tokio::process::Command;

use crate::{
    project::{Project, node},
    servers::{Answer, Receiver, SECRET, Server, free_port},
    support::TestDatabase,
};

const KINDS: [&str; 2] = ["native_transfers", "token_transfers"];

async fn traced_node(length: u64) -> SimNode {
    let node = node(length).await;
    node.update(|chain| chain.has_traces = true);
    node
}

/// Returns the accounts, as the tables spell them.
async fn watch(db: &TestDatabase, accounts: std::ops::Range<u64>) -> Vec<String> {
    let accounts: Vec<_> =
        accounts.map(|index| format!("{:#x}", Traffic::account(index))).collect();
    for account in &accounts {
        db.execute(&format!(
            "INSERT INTO watched_addresses VALUES ('customers', '\\{}')",
            &account[1..]
        ))
        .await;
    }
    accounts
}

#[tokio::test]
#[ignore = "needs python3; `cargo xtask test` runs it"]
async fn the_guides_consumer_credits_ether_and_a_token_from_one_stream() {
    let (db, node, port) = (TestDatabase::new().await, traced_node(60).await, free_port());
    let guide = fs::read_to_string("../../docs/deposits.md").unwrap();
    let config = guide.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let token = format!("{:#x}", Traffic::token(0));
    let config = config
        .replace("8080", &port.to_string())
        .replace("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48", &token)
        .replace(
            "    index:",
            "    start_block: 0\n    finality: 20\n    poll_interval_ms: 20\n    index:",
        );
    let mut project = Project::new(&db);
    project.write("prism.yaml", config);
    project
        .environment
        .extend([("WEBHOOK_SECRET".into(), SECRET.into()), ("RPC_URL".into(), node.url())]);
    let ledger = project.path().join("ledger.db");
    let mut python = Command::new("python3");
    python.arg("../../docs/examples/deposits.py").arg(&ledger).arg(port.to_string());
    let _consumer = Server::start(python.env("WEBHOOK_SECRET", SECRET), port).await;
    project.run("migrate", 0).await;
    let mut customers = watch(&db, 0..30).await;
    let _prism = project.start("run");
    db.await_text("SELECT next_block FROM stream_cursors", 61).await;
    node.update(|chain| chain.reorg(18, 28));
    db.await_text("SELECT next_block || ' ' || next_final FROM stream_cursors", "71 51").await;
    let late = watch(&db, 30..35).await;
    project.run(&format!("replay --stream deposits --address {}", late.join(",")), 0).await;
    db.await_text("SELECT count(*) FROM address_replays", 0).await;
    customers.extend(late);

    let query = "import sqlite3, sys; [print(*row) for row in sqlite3.connect(sys.argv[1]).execute('SELECT block, customer, token, amount, final FROM deposits')]";
    let output = Command::new("python3").args(["-c", query]).arg(&ledger).output().await.unwrap();
    let mut credited: Vec<_> =
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect();
    let tables = Tables::traced(node.chain().blocks());
    let is_paid = |row: &&Row| customers.contains(&row["to_address"]);
    let line = |row: &Row, token: &str, amount: &str| {
        let (block, customer) = (row["block_number"].parse::<u64>().unwrap(), &row["to_address"]);
        format!("{block} {customer} {token} {} {}", row[amount], u8::from(block <= 50))
    };
    let is_enough = |row: &&Row| row["token_address"] == token && row["amount"].len() > 6;
    let tokens = tables.rows("token_transfers").filter(is_paid).filter(is_enough);
    let mut expected: Vec<_> = tokens.map(|row| line(row, &token, "amount")).collect();
    assert!(expected.len() > 10 && tables.rows("native_transfers").any(|it| it["cause"] == "call"));
    expected.extend(
        tables.rows("native_transfers").filter(is_paid).map(|row| line(row, "native", "value")),
    );
    credited.sort();
    expected.sort();
    assert_eq!(credited, expected);
}

#[tokio::test]
async fn a_late_address_gets_its_past_events_alone_and_the_cursor_stays() {
    let (db, node, receiver) =
        (TestDatabase::new().await, traced_node(400).await, Receiver::start().await);
    let stream = receiver.stream(&format!(
        "include: {KINDS:?}, filter: {{ to_address: {{ watchlist: customers }} }}"
    ));
    let settings = format!("end_block: 400, index: {KINDS:?}");
    let project = Project::following(&db, &node, &settings, &format!("streams: {stream}"));
    project.run("migrate", 0).await;
    watch(&db, 0..20).await;
    project.run("run", 0).await;
    let cursor = "SELECT (next_block, next_final, replays, epoch) FROM stream_cursors";
    let before = db.text(cursor).await;

    let replay =
        |more: &str| format!("replay --stream webhook --address {}{more}", Traffic::account(20));
    project.run(&replay(""), 0).await.assert_logged("is not on the watchlist `customers`");
    project.run("run", 0).await;
    let late = watch(&db, 20..22).await.remove(0);
    for (more, first) in [("", 0), (" --from 300", 300)] {
        receiver.inbox().consumer = <_>::default();
        project.run(&replay(more), 0).await;
        assert_eq!(project.status().await["streams"][0]["history_blocks"], 401 - first);
        project.run("run", 0).await;
        let mut expected = Tables::traced(&node.chain().blocks()[first..]).only(&KINDS);
        expected.0.values_mut().for_each(|rows| rows.retain(|row| row["to_address"] == late));
        let consumer = receiver.inbox().consumer.clone();
        assert_eq!(consumer.tables().difference_from(&expected), None);
        assert!(consumer.received.len() > (400 - first) / 15);
    }
    assert_eq!(db.text(cursor).await, before);
    let typo = Traffic::account(20)
        .to_string()
        .to_lowercase()
        .replacen(char::is_alphabetic, "X", 1)
        .replacen('a', "A", 1);
    project
        .run(&format!("replay --stream webhook --address {typo}"), 2)
        .await
        .assert_logged("checksum");
}

/// Each message as its block, or as `reorg`.
fn outline(receiver: &Receiver) -> String {
    let word =
        |message: &Value| message.get("block_number").map_or("reorg".into(), Value::to_string);
    Vec::from_iter(receiver.inbox().consumer.received.iter().map(word)).join(" ")
}

#[tokio::test]
async fn a_refused_message_is_skipped_when_asked_and_sent_again_unless_orphaned() {
    let (db, node, receiver) = (TestDatabase::new().await, node(4).await, Receiver::start().await);
    receiver.inbox().answer = Answer::RefuseIf(r#""block_number":2,"#);
    let project = Project::following(
        &db,
        &node,
        "",
        &format!("streams: {}", receiver.stream("include: blocks")),
    );
    project.run("migrate", 0).await;
    let mut prism = project.start("run");
    project.await_status("/streams/0/error", "HTTP 422").await;
    let asked = project.run("skip --stream webhook", 2).await;
    assert!(asked.stdout().contains(&node.chain().blocks()[2].hash.to_string()));
    asked.assert_logged("Add --yes");
    assert_eq!(
        (outline(&receiver), db.text("SELECT count(*) FROM dead_letters").await),
        ("0 1".into(), "0".into())
    );

    prism.stop().await;
    project.run("skip --stream webhook --yes", 0).await;
    project.run("skip --stream webhook --yes", 1).await.assert_logged("is not stuck");
    let _prism = project.start("run");
    db.await_text("SELECT next_block FROM stream_cursors", 5).await;
    assert_eq!(project.status().await["streams"][0]["dead_letters"], 1);

    // It fails once more, and holds up nothing.
    receiver.inbox().answer = Answer::Refuse(500);
    project.run("resend --stream webhook", 0).await;
    db.await_text("SELECT NOT is_due AND error LIKE '%500%' FROM dead_letters", true).await;
    receiver.inbox().answer = Answer::RefuseIf(r#""block_number":5,"#);
    node.update(|chain| chain.mine(2));
    project.await_status("/streams/0/error", "HTTP 422").await;
    project.run("skip --stream webhook --yes", 0).await;
    db.await_text("SELECT next_block FROM stream_cursors", 7).await;

    receiver.inbox().answer = Answer::RefuseIf(r#""type":"reorg""#);
    node.update(|chain| chain.reorg(2, 3));
    project.await_status("/streams/0/error", "HTTP 422").await;
    project.run("skip --stream webhook --yes", 1).await.assert_logged("a reorg is never skipped");
    receiver.inbox().answer = Answer::Accept;
    db.await_text("SELECT next_block FROM stream_cursors", 8).await;
    let said = project.run("resend --stream webhook", 0).await.stdout();
    assert!(said.contains("block 5 on `test` is not sent, since its block was orphaned"), "{said}");
    db.await_text("SELECT string_agg(block_number::text, ' ') FROM dead_letters", 5).await;
    assert_eq!(outline(&receiver), "0 1 3 4 6 reorg 5 6 7 2");
    assert_eq!(
        receiver.inbox().consumer.tables(),
        Tables::expected(node.chain().blocks()).only(&["blocks"])
    );
    project
        .run("resend --stream webhook", 1)
        .await
        .assert_logged("no dead letter that can be sent");
}
