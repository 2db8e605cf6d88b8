//! The relay and the callbacks.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use prism_domain::{
    ChainId, ReorgNotice, RollbackCause, U256,
    internal::{Backlog, StreamRegistry},
};
use prism_testkit::{SimTx, Tables, Traffic};
use serde_json::Value;

use super::{
    expected_events::Kind,
    native_transfers::traced,
    story::{Story, chain},
};

const ALL: &str =
    "include: [blocks, transactions, failed_transactions, large_transfers, token_transfers, logs]";

async fn streaming(length: u64, settings: &str) -> Story {
    let mut story =
        Story::with(chain(length), "finality: 5", &format!("streams: {{ type: sim, {settings} }}"))
            .await;
    story.settle().await;
    story
}

/// Each message as `block@epoch`, `reorg>fork` or `final:block`.
fn outline(story: &Story) -> String {
    let word = |message: &Value| match message["type"].as_str().unwrap() {
        "events" => format!("{}@{}", message["block_number"], message["epoch"]),
        "reorg" => format!("reorg>{}", message["fork_block"]),
        _ => format!("final:{}", message["block_number"]),
    };
    story.sink(0).consumer().received.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn ids(story: &Story, block: u64) -> Vec<Value> {
    story
        .sink(0)
        .consumer()
        .of_type("events")
        .iter()
        .filter(|message| message["block_number"] == block)
        .map(|message| message["id"].clone())
        .collect()
}

#[tokio::test]
async fn a_block_that_returns_or_is_replayed_has_a_new_id() {
    let mut story = streaming(3, "include: blocks").await;
    let a = story.node.update(|chain| chain.reorg(1, 2));
    story.settle().await;
    story.node.update(|chain| chain.restore(a));
    story.settle().await;
    story.database.control(&"sim".parse().unwrap(), ChainId(31337)).replay(2).await.unwrap();
    story.settle().await;

    assert_eq!(outline(&story), "0@0 1@0 2@0 3@0 reorg>2 3@1 4@1 reorg>2 3@2 2@0 3@2");
    assert_eq!(ids(&story, 3).into_iter().collect::<std::collections::HashSet<_>>().len(), 4);
}

#[tokio::test]
async fn an_unacknowledged_message_keeps_its_id_and_is_still_retracted() {
    let mut story = streaming(1, "include: blocks").await;
    story.node.update(|chain| chain.mine(2));
    story.catch_up().await;
    story.db.sabotage("UPDATE", "stream_cursors").await;
    assert!(story.relays[0].step().await.is_err());
    story.db.repair().await;
    story.restart().await;
    story.node.update(|chain| chain.reorg(1, 2));
    story.settle().await;

    assert_eq!(outline(&story), "0@0 1@0 2@0 3@0 reorg>2 2@0 3@1 4@1");
    assert_eq!(ids(&story, 2)[0], ids(&story, 2)[1]);
}

#[tokio::test]
async fn a_finalized_stream_waits_and_hears_only_of_a_manual_rollback() {
    let mut story = streaming(7, "include: blocks, delivery: finalized").await;
    story.node.update(|chain| chain.reorg(4, 5));
    story.settle().await;
    story.store().deleter.delete_above_block(2, RollbackCause::Manual).await.unwrap();
    story.settle().await;
    assert_eq!(outline(&story), "0@0 1@0 2@0 3@0 reorg>2 3@2");
}

#[tokio::test]
async fn finality_is_announced_after_the_blocks_that_it_covers() {
    let mut story = streaming(6, "include: blocks, notify_finalized: true, start_block: 1").await;
    story.node.update(|chain| chain.mine(1));
    story.settle().await;
    assert_eq!(outline(&story), "1@0 2@0 3@0 4@0 5@0 6@0 final:1 final:2 7@0");
}

#[tokio::test]
async fn a_later_start_holds_through_a_reorg_below_it() {
    let mut story = streaming(4, "include: blocks, start_block: 6").await;
    story.node.update(|chain| chain.reorg(2, 5));
    story.settle().await;
    assert_eq!(outline(&story), "reorg>2 6@1 7@1");

    let mut story = streaming(4, "include: blocks, start_block: latest").await;
    story.node.update(|chain| chain.mine(1));
    story.settle().await;
    assert_eq!(outline(&story), "5@0");
}

#[tokio::test]
async fn every_kind_of_message_fits_the_published_schema() {
    let sections = format!(
        "contracts: [{}]\nstreams: {{ type: sim, notify_finalized: true, {} }}",
        Kind::Any.config(""),
        ALL.replace(']', ", native_transfers, Any]")
    );
    let settings = "finality: 5, index: [transactions, native_transfers, token_transfers, logs]";
    let mut story = Story::with(traced(30), settings, &sections).await;
    story.settle().await;
    story.node.update(|chain| chain.reorg(3, 4));
    story.settle().await;

    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    let schema = compiler.compile("../../docs/message.schema.json", &mut schemas).unwrap();
    let consumer = story.sink(0).consumer();
    consumer.received.iter().for_each(|message| schemas.validate(message, schema).unwrap());
    assert_eq!(
        [
            consumer.tables().0.len(),
            consumer.of_type("reorg").len().min(1),
            consumer.of_type("finalized").len().min(1)
        ],
        [8, 1, 1]
    );
}

#[tokio::test]
async fn a_large_block_is_split_and_an_oversized_event_loses_only_its_input() {
    let mut story = streaming(0, "include: transactions, bytes: 100000").await;
    let transaction = |nonce| SimTx {
        nonce,
        input: vec![1; if nonce == 3 { 60_000 } else { 20_000 }].into(),
        ..SimTx::default()
    };
    story.node.update(|chain| chain.mine_block((0..50).map(transaction).collect()));
    story.settle().await;
    story.sink(0).misbehave(1);
    story.node.update(|chain| chain.reorg(1, 2));
    story.settle().await;

    let consumer = story.sink(0).consumer();
    let retraction =
        consumer.received.iter().position(|message| message["type"] == "reorg").unwrap();
    let events: Vec<_> = consumer.received[..retraction]
        .iter()
        .flat_map(|message| message["events"].as_array().unwrap())
        .collect();
    assert!(
        retraction >= 20
            && events.iter().map(|event| event["tx_index"].as_u64().unwrap()).eq(0..50)
    );
    assert_eq!(
        events
            .iter()
            .filter(|event| event["input"].is_null())
            .map(|event| &event["omitted"][0])
            .collect::<Vec<_>>(),
        ["input"]
    );
    assert_eq!(
        consumer.tables(),
        Tables::expected(story.node.chain().blocks()).only(&["transactions"])
    );
}

#[tokio::test]
async fn a_page_is_bounded_in_bytes_over_all_its_tables() {
    let large = "repeat('a', 100000)";
    let events = "chain_id, block_number, block_time, 0, block_hash, 0, substr(block_hash, 1, 20)";
    let inserts = [
        format!(
            "transactions (chain_id, block_number, tx_index, tx_hash, input) SELECT chain_id, block_number, 0, block_hash, {large}::bytea"
        ),
        format!("logs SELECT {events}, NULL, NULL, NULL, NULL, {large}::bytea"),
        format!("events.c_bytes SELECT {events}, {large}::bytea"),
        format!("events.c_text SELECT {events}, {large}"),
        format!("events.c_json SELECT {events}, jsonb_build_array({large})"),
    ];
    let sections =
        "contracts: { name: C, events: ['Bytes(bytes a)', 'Text(string a)', 'Json(string[] a)'] }
streams:
  - { name: a, type: sim, include: transactions }
  - { name: b, type: sim, include: logs }
  - { name: c, type: sim, include: C.Bytes }
  - { name: d, type: sim, include: C.Text }
  - { name: e, type: sim, include: C.Json }
  - { name: all, type: sim, include: [transactions, logs, C] }";
    let mut empty = chain(0);
    empty.traffic = Traffic::Empty;
    empty.mine(99);
    let mut story = Story::with(empty, "", sections).await;
    story.relays.clear();
    story.settle().await;
    story.db.execute("TRUNCATE transactions, logs").await;
    for insert in inserts {
        story.db.execute(&format!("INSERT INTO {insert} FROM blocks")).await;
    }
    story
        .db
        .execute("INSERT INTO event_tables SELECT 31337, unnest(event_tables), 99 FROM contracts")
        .await;

    let mut pages = Vec::new();
    for stream in &story.config.streams {
        let outbox = story.database.outbox(&stream.name, ChainId(31337));
        let page = outbox.read(&stream.subscriptions[0].1, 512).await.unwrap().unwrap();
        let Backlog::Blocks { blocks, next_block } = page.backlog else { panic!("no blocks") };
        assert_eq!(blocks.len() as u64, next_block);
        pages.push(next_block);
    }
    // 4 MiB is 42 such rows, and JSON counts four times.
    assert_eq!(pages, [42, 42, 42, 42, 11, 6]);
}

#[tokio::test]
async fn filters_all_hold_and_a_watchlist_is_read_as_blocks_are_sent() {
    let (token, customer) = (Traffic::token(0), Traffic::account(3));
    let streams = format!(
        "contracts: [{}]\nstreams:
          - {{ name: a, type: sim, include: token_transfers, filter: {{ token_address: {token}, min_amount: 2, to_address: {{ watchlist: c }} }} }}
          - {{ name: b, type: sim, include: Any.Transfer, filter: {{ args: {{ to: {{ watchlist: c }}, value: [0, 1000000000000000000] }} }} }}
          - {{ name: c, type: sim, include: [transactions], filter: {{ from_address: [{customer}], min_value: 1 ether }} }}",
        Kind::Any.config("")
    );
    let mut story = Story::with(chain(100), "", &streams).await;
    story.db.execute("INSERT INTO watched_addresses SELECT 'c', decode(lpad(to_hex(n), 40, '0'), 'hex') FROM generate_series(1, 100000) n").await;
    story.settle().await;
    let watched: Vec<_> = (0..20).map(|index| format!("{:#x}", Traffic::account(index))).collect();
    story.db.execute(&format!("INSERT INTO watched_addresses SELECT 'c', decode(substr(unnest(ARRAY['{}']), 3), 'hex')", watched.join("','"))).await;
    story.node.update(|chain| chain.mine(200));
    story.settle().await;

    let mut all = Tables::expected(story.node.chain().blocks());
    Kind::Any.expect(&story.node.chain(), 0..=300, &mut all);
    let number = |text: &str| text.parse::<U256>().unwrap();
    let is_late = |row: &prism_testkit::Row| number(&row["block_number"]) > U256::from(100);
    let wanted = |stream, row: &prism_testkit::Row| match stream {
        0 => {
            is_late(row)
                && row["token_address"] == format!("{token:#x}")
                && number(&row["amount"]) >= U256::from(2)
                && watched.contains(&row["to_address"])
        }
        1 => {
            is_late(row)
                && watched.contains(&row["to"])
                && ["0", "1000000000000000000"].contains(&&*row["value"])
        }
        _ => {
            row["from_address"] == format!("{customer:#x}")
                && number(&row["value"]) >= U256::from(10u64.pow(18))
        }
    };
    for (stream, table) in
        ["token_transfers", "events.any_transfer", "transactions"].into_iter().enumerate()
    {
        let expected = all.rows(table).filter(|row| wanted(stream, row)).cloned().collect();
        assert_eq!(
            story.sink(stream).consumer().tables(),
            Tables([(table.to_owned(), expected)].into()),
            "{table}"
        );
    }
}

#[tokio::test]
async fn a_callback_runs_after_the_rollback_and_holds_up_the_rest_until_it_succeeds() {
    let mut story = Story::with(
        chain(9),
        "",
        "streams: { type: sim, include: blocks, start_block: 9 }\non_reorg: { timeout_ms: 200 }",
    )
    .await;
    let (attempts, (sender, mut notices)) =
        (Arc::new(AtomicU32::new(0)), tokio::sync::mpsc::unbounded_channel());
    story.prism = story.prism.clone().on_reorg(move |notice: ReorgNotice| {
        let (attempt, sender) = (attempts.fetch_add(1, Ordering::Relaxed), sender.clone());
        async move {
            match attempt {
                0 => Err("the ledger is down".into()),
                1 => panic!("a bug"),
                2 => std::future::pending().await,
                _ => Ok(sender.send(notice)?),
            }
        }
    });
    story.restart().await;
    story.settle().await;
    let orphans = story.node.update(|chain| chain.reorg(4, 5));

    for failure in [
        "on_reorg failed: the ledger is down",
        "on_reorg panicked",
        "on_reorg took more than 200ms",
    ] {
        story.complains_of(failure).await;
        story.relays[0].step().await.unwrap();
        assert_eq!((story.tip().await, outline(&story)), ("5".into(), "9@0".into()));
        story.restart().await;
    }
    story.settle().await;
    assert_eq!(outline(&story), "9@0 reorg>5 9@1 10@1");
    let hashes: Vec<_> = orphans.iter().flat_map(|block| block.tx_hashes.clone()).collect();
    assert_eq!(notices.try_recv().unwrap().reorg.invalidated_tx_hashes, hashes);
    assert!(notices.try_recv().is_err());
}

#[tokio::test]
async fn a_finalized_stream_that_starts_at_the_head_hears_of_no_reorg_there() {
    let mut story = streaming(9, "include: blocks, delivery: finalized, start_block: latest").await;
    story.node.update(|chain| chain.reorg(3, 9));
    story.settle().await;
    assert_eq!(outline(&story), "10@1");
}
