//! What streams say when the database is restored, upgraded or replaced.

use prism_domain::internal::StreamRegistry;
use prism_testkit::Tables;
use serde_json::Value;

use super::{
    backup::Backup,
    story::{Story, chain},
};

async fn streaming(length: u64, settings: &str) -> Story {
    let streams = format!("streams: {{ type: sim, include: blocks, {settings} }}");
    let mut story = Story::with(chain(length), "finality: 3", &streams).await;
    story.settle().await;
    story
}

async fn mine(story: &mut Story, blocks: u64) {
    story.node.update(|chain| chain.mine(blocks));
    story.settle().await;
}

/// What each store but the first has sent, as `block`, `source>fork` or `final:block`.
fn outline_of_later_stores(story: &Story) -> String {
    let received = story.sink(0).consumer().received;
    let word = |message: &Value| match message["type"].as_str().unwrap() {
        "events" => message["block_number"].to_string(),
        "reorg" => format!("{}>{}", message["source"].as_str().unwrap(), message["fork_block"]),
        _ => format!("final:{}", message["block_number"]),
    };
    let stores = received.chunk_by(|a, b| a["store"] == b["store"]).skip(1);
    let stores = stores.map(|sent| sent.iter().map(word).collect::<Vec<_>>().join(" "));
    stores.collect::<Vec<_>>().join(" | ")
}

#[tokio::test]
async fn each_restore_of_one_backup_is_a_later_store_that_resends_what_was_not_final() {
    let mut story = streaming(9, "").await;
    let backup = Backup::take(&story.db).await;
    for _ in 0..2 {
        backup.restore(&story.db).await;
        story.settle().await;
        story.settle().await;
    }
    assert_eq!(outline_of_later_stores(&story), "restore>6 7 8 9 | restore>6 7 8 9");
    let consumer = story.sink(0).consumer();
    // The blocks below the fork are not sent again, so no later store may claim them.
    assert_eq!(consumer.tables(), Tables::expected(story.node.chain().blocks()).only(&["blocks"]));
    assert!(consumer.received.is_sorted_by_key(|it| (it["store"].as_str(), it["epoch"].as_u64())));
}

#[tokio::test]
async fn the_fork_is_what_was_final_in_the_backup_even_if_the_follower_runs_first() {
    let mut story = streaming(9, "").await;
    let backup = Backup::take(&story.db).await;
    mine(&mut story, 9).await;
    backup.restore(&story.db).await;
    story.catch_up().await;
    assert_eq!(story.db.reorgs().await, "restore:6+0");
}

#[tokio::test]
async fn a_finalized_stream_repeats_events_and_takes_none_back() {
    let mut story = streaming(9, "delivery: finalized").await;
    let backup = Backup::take(&story.db).await;
    mine(&mut story, 2).await;
    backup.restore(&story.db).await;
    story.restart().await;
    story.settle().await;
    assert_eq!(outline_of_later_stores(&story), "7 8");
}

#[tokio::test]
async fn an_operator_declares_a_restore_that_left_no_trace() {
    let mut story = streaming(9, "").await;
    story.db.execute("UPDATE store_identity SET id = gen_random_uuid()").await;
    story.relays[0].step().await.unwrap();
    story.settle().await;
    assert_eq!(outline_of_later_stores(&story), "restore>6 7 8 9");
}

#[tokio::test]
async fn instances_that_notice_at_once_take_one_store() {
    let story = streaming(9, "").await;
    let before = story.database.identity().await.unwrap();
    Backup::take(&story.db).await.restore(&story.db).await;
    let mut lock = story.db.pool.begin().await.unwrap();
    sqlx::query("SELECT FROM store_identity FOR UPDATE").execute(&mut *lock).await.unwrap();
    let release = async {
        story.db.await_lock_waiters(2).await;
        lock.commit().await.unwrap();
    };
    let (a, b, ()) = tokio::join!(story.database.identity(), story.database.identity(), release);
    assert_eq!(a, b);
    assert!(a.unwrap().name > before.name);
    assert_eq!(story.db.reorgs().await, "restore:6+0");
}

#[tokio::test]
async fn an_upgraded_database_is_the_earliest_store_and_keeps_its_ids() {
    let mut story = streaming(9, "notify_finalized: true").await;
    let sent = story.sink(0).consumer().received;
    story
        .db
        .execute(
            "DROP FUNCTION prism_fingerprint;
             ALTER TABLE store_identity DROP name, DROP fingerprint;
             ALTER TABLE stream_cursors DROP store_from, DROP last_gap, DROP notifies_finality;
             DROP TABLE event_tables, table_starts, definitions, gaps, gap_emitters, stream_debts, native_transfers,
                 tokens, unread_tokens, token_searches, refused_messages, dead_letters, address_replays,
                 derived_layouts, derived_tables, derived_builds, exports CASCADE;
             ALTER TABLE networks DROP history_from, DROP configured_start, DROP configs, DROP revision,
                 DROP pruned_before, DROP swept_before;
             ALTER TABLE contracts DROP generation, DROP filling, DROP wanted_by, DROP retired;
             ALTER TABLE reorgs DROP store;
             DROP INDEX reorgs_restores;
             DELETE FROM prism_migrations WHERE version = 5;
             UPDATE stream_cursors SET next_block = 9",
        )
        .await;
    story.database.migrate().await.unwrap();
    story.restart().await;
    story.settle().await;

    assert_eq!(story.db.reorgs().await, "");
    let again = story.sink(0).consumer().received.split_off(sent.len());
    let first = sent.iter().find(|it| it["block_number"] == 9).unwrap();
    assert_eq!(again.len(), 1);
    assert_eq!((&again[0]["id"], &again[0]["store"]), (&first["id"], &"0".repeat(16).into()));
}

#[tokio::test]
async fn a_new_database_replaces_pending_blocks_only_from_where_it_starts() {
    let mut story = streaming(9, "notify_finalized: true").await;
    story.node.update(|chain| chain.reorg(2, 6));
    story.db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
    story.database.migrate().await.unwrap();
    let streams = "streams: { type: sim, include: blocks, notify_finalized: true }";
    story.reconfigure("finality: 3, start_block: 8", streams).await;
    story.settle().await;

    let mut consumer = story.sink(0).consumer();
    story.sink(1).consumer().received.iter().for_each(|it| consumer.receive(&it.to_string()));
    assert_eq!(consumer.tables(), Tables::expected(story.node.chain().blocks()).only(&["blocks"]));
    let final_numbers = consumer.final_blocks().into_iter().map(|block| block.number);
    // Neither database has vouched for block 7.
    assert_eq!(Vec::from_iter(final_numbers), [0, 1, 2, 3, 4, 5, 6, 8, 9, 10]);
}

#[tokio::test]
async fn blocks_that_were_final_but_not_yet_announced_become_final_in_the_new_store() {
    let mut story = streaming(9, "notify_finalized: true").await;
    story.node.update(|chain| chain.mine(2));
    story.catch_up().await;
    Backup::take(&story.db).await.restore(&story.db).await;
    story.restart().await;
    story.settle().await;
    assert!(story.sink(0).final_blocks().iter().map(|block| block.number).eq(0..=8));
}
