//! What a stream sends while history is filled, and afterwards.

use prism_domain::internal::StreamRegistry;
use prism_testkit::{SimChain, Tables, Traffic};

use super::{
    expected_events::{
        Kind::{Any, Coin, Pool},
        NFT_TABLE,
    },
    story::{Story, chain},
};

fn finalized_up_to(block: u64) -> SimChain {
    let mut chain = chain(60);
    chain.finalized = Some(block);
    chain
}

fn sections(contract: String, stream: &str) -> String {
    format!("contracts: [{contract}]\nstreams: {{ type: sim, same_as: 0, {stream} }}")
}

/// The block of each message with events, from the `nth` message on.
fn blocks_sent(story: &Story, nth: usize) -> Vec<u64> {
    let received = story.sink(0).consumer().received.split_off(nth);
    let events = received.iter().filter(|message| message["type"] == "events");
    events.map(|message| message["block_number"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn new_blocks_go_out_at_once_and_then_only_the_history_that_was_added() {
    let stream = "include: Coin, notify_finalized: true";
    let mut story = Story::with(finalized_up_to(50), "", &sections(Coin.config(""), stream)).await;
    story.settle().await;
    let sent = story.sink(0).consumer().received.len();

    story.reconfigure("", &sections(Coin.widened_config(""), stream)).await;
    story.node.update(|chain| chain.mine(20));
    story.catch_up().await;
    while !story.relays[0].step().await.unwrap().unwrap().idle {}
    let live = blocks_sent(&story, sent);
    assert!(!live.is_empty() && live.iter().all(|block| *block > 60), "{live:?}");

    let sent = story.sink(0).consumer().received.len();
    story.settle().await;
    let (late, consumer) = (blocks_sent(&story, sent), story.sink(0).consumer());
    assert!(late.is_sorted() && late.last() <= Some(&60), "{late:?}");
    let mut events =
        consumer.received[sent..].iter().filter_map(|it| it["events"].as_array()).flatten();
    assert!(events.all(|it| it["contract_address"] == format!("{:#x}", Traffic::token(1))));
    assert_eq!(consumer.tables(), story.db.dump(31337, &[Coin.table()]).await);
    // A consumer that goes by the order of messages needs to hear of finality again.
    let announced = consumer.received[sent..].iter().filter(|it| it["type"] == "finalized");
    let announced = announced.map(|it| it["block_number"].as_u64().unwrap()).max();
    assert_eq!(announced, late.into_iter().rfind(|block| *block <= 50));
}

#[tokio::test]
async fn a_new_stream_waits_for_the_history_and_sends_all_in_order() {
    let mut story = Story::new(finalized_up_to(50), "").await;
    story.settle().await;
    story.reconfigure("", &sections(Any.config(""), "include: [blocks, Any]")).await;
    story.fill().await;
    assert!(story.relays[0].step().await.unwrap().unwrap().owes_history);
    story.settle().await;
    assert_eq!(blocks_sent(&story, 0), Vec::from_iter(0..=60));
}

#[tokio::test]
async fn a_stream_gets_no_history_from_before_its_own_start() {
    let stream = "start_block: 30, delivery: finalized, include: [blocks";
    let mut story =
        Story::with(finalized_up_to(50), "", &sections(String::new(), &format!("{stream}]"))).await;
    story.sink(0).take_events_as_final();
    story.settle().await;
    story.reconfigure("", &sections(Any.config(""), &format!("{stream}, Any]"))).await;
    story.settle().await;
    let mut expected = Tables::default();
    Any.expect(&story.node.chain(), 30..=50, &mut expected);
    assert_eq!(story.sink(0).consumer().tables().only(&[Any.table()]), expected);
}

#[tokio::test]
async fn a_relay_with_the_older_config_sends_the_new_event_too() {
    let mut story = Story::with(chain(30), "", &sections(Any.config(""), "include: Any")).await;
    story.settle().await;
    let newer = sections(Any.widened_config(""), "include: Any");
    reconfigure_another_instance(&mut story, "", &newer).await;
    story.node.update(|chain| chain.mine(30));
    story.settle().await;
    let stored = story.db.dump(31337, &[Any.table(), NFT_TABLE]).await;
    assert_eq!((stored.0.len(), story.sink(0).consumer().tables()), (2, stored));
}

async fn assert_consumer_has(story: &mut Story, table: &str) {
    story.settle().await;
    let (stored, sent) = (story.db.dump(31337, &[table]).await, story.sink(0).consumer().tables());
    assert!(!stored.0.is_empty());
    assert_eq!(sent.only(&[table]).difference_from(&stored), None);
}

#[tokio::test]
async fn blocks_that_a_safe_distance_holds_back_stay_owed() {
    let mut story = Story::with(chain(60), "", &sections(String::new(), "include: blocks")).await;
    story.settle().await;
    let contract = Any.config("reorg_safe_distance: 20");
    story.reconfigure("", &sections(contract, "include: [blocks, Any]")).await;
    story.settle().await;
    story.node.update(|chain| chain.mine(30));
    assert_consumer_has(&mut story, Any.table()).await;
}

#[tokio::test]
async fn a_start_that_is_lowered_before_it_was_reached_leaves_the_passed_blocks_owed() {
    let starting_at = |block: u64| {
        let contract = Any.config(&format!("start_block: {block}, reorg_safe_distance: 20"));
        sections(contract, "include: [blocks, Any]")
    };
    let mut story = Story::with(chain(60), "", &starting_at(100)).await;
    story.settle().await;
    story.reconfigure("", &starting_at(10)).await;
    story.node.update(|chain| chain.mine(30));
    assert_consumer_has(&mut story, Any.table()).await;
}

#[tokio::test]
async fn a_start_that_is_lowered_with_a_change_that_is_no_addition_leaves_them_owed_too() {
    let with = |contract| sections(contract, "include: [blocks, Coin]");
    let mut story =
        Story::with(chain(60), "", &with(Coin.widened_config("start_block: 100"))).await;
    story.settle().await;
    story.reconfigure("", &with(Coin.config("start_block: 10"))).await;
    assert_consumer_has(&mut story, Coin.table()).await;
}

#[tokio::test]
async fn the_history_that_a_stream_is_said_to_owe_begins_at_the_start_block() {
    let mut story = Story::with(chain(30), "", &sections(String::new(), "include: blocks")).await;
    story.relays[0].step().await.unwrap();
    let newer = sections(Any.config("start_block: 20"), "include: [blocks, Any]");
    reconfigure_another_instance(&mut story, "", &newer).await;
    story.settle().await;
    story.restart().await;
    story.relays[0].step().await.unwrap();
    assert_eq!(story.database.stream_statuses().await.unwrap()[0].history, 11);
}

#[tokio::test]
async fn a_contract_that_comes_back_has_its_missed_blocks_sent() {
    let with_contract = sections(Any.config("reorg_safe_distance: 9"), "include: [blocks, Any]");
    let mut story = Story::with(chain(30), "", &with_contract).await;
    story.settle().await;
    story.reconfigure("", &sections(String::new(), "include: blocks")).await;
    story.node.update(|chain| chain.mine(20));
    story.settle().await;
    story.reconfigure("", &with_contract).await;
    story.node.update(|chain| chain.mine(20));
    assert_consumer_has(&mut story, Any.table()).await;
}

#[tokio::test]
async fn and_those_that_it_had_but_the_stream_had_not_reached() {
    let stream = |include| format!("delivery: finalized, include: {include}");
    let with_contract = sections(Any.config(""), &stream("[blocks, Any]"));
    let mut story = Story::with(finalized_up_to(40), "", &with_contract).await;
    story.settle().await;
    story.reconfigure("", &sections(String::new(), &stream("blocks"))).await;
    finalize_new_blocks(&mut story, 10).await;
    story.reconfigure("", &with_contract).await;
    assert_consumer_has(&mut story, Any.table()).await;
}

#[tokio::test]
async fn and_those_of_a_branch_that_the_stream_had_not_heard_of() {
    let with_contract = sections(Any.config(""), "include: [blocks, Any]");
    let mut story = Story::with(chain(40), "", &with_contract).await;
    story.settle().await;
    story.node.update(|chain| chain.reorg(10, 10));
    story.catch_up().await;
    story.reconfigure("", &sections(String::new(), "include: blocks")).await;
    story.settle().await;
    story.reconfigure("", &with_contract).await;
    assert_consumer_has(&mut story, Any.table()).await;
}

async fn finalize_new_blocks(story: &mut Story, count: u64) {
    let head = story.node.update(|chain| {
        chain.mine(count);
        chain.finalized = Some(chain.head().number);
        chain.finalized
    });
    story.step_until(|it, _| it.follower.position().unwrap().finalized == head).await;
    story.settle().await;
}

#[tokio::test]
async fn a_contract_that_left_before_its_start_and_comes_back_corrected_is_sent_whole() {
    let with = |contract| sections(contract, "include: [blocks, Coin]");
    let mut story = Story::with(chain(30), "", &with(Coin.widened_config("start_block: 40"))).await;
    story.settle().await;
    story.reconfigure("", &sections(String::new(), "include: blocks")).await;
    story.node.update(|chain| chain.mine(40));
    story.settle().await;
    story.reconfigure("", &with(Coin.config("start_block: 40"))).await;
    assert_consumer_has(&mut story, Coin.table()).await;
}

#[tokio::test]
async fn a_reindex_leaves_an_added_address_owed() {
    let mut story = Story::with(chain(40), "", &sections(Coin.config(""), "include: Coin")).await;
    story.settle().await;
    let wider = sections(Coin.widened_config(""), "include: Coin");
    story.reconfigure("", &wider).await;
    story.reindex(&wider).await;
    assert_consumer_has(&mut story, Coin.table()).await;
}

#[tokio::test]
async fn a_reindex_leaves_a_factory_owed_whose_children_were_not_found_yet() {
    let mut story = Story::with(chain(40), "", &sections(String::new(), "include: blocks")).await;
    story.settle().await;
    let newer = sections(Pool.config(""), "include: [blocks, Pool]");
    story.reconfigure("", &newer).await;
    story.relays[0].step().await.unwrap();
    story.reindex(&newer).await;
    assert_consumer_has(&mut story, Pool.table()).await;
}

#[tokio::test]
async fn also_to_a_stream_that_began_during_the_search() {
    let mut story = Story::new(chain(40), "").await;
    story.settle().await;
    let newer = sections(Pool.config(""), "include: Pool, start_block: latest");
    story.reconfigure("", &newer).await;
    story.relays[0].step().await.unwrap();
    story.node.update(|chain| chain.mine(30));
    story.catch_up().await;
    while !story.relays[0].step().await.unwrap().unwrap().idle {}
    story.reindex(&newer).await;
    story.settle().await;
    let above_start = |tables: Tables| {
        let rows = tables.rows(Pool.table()).cloned();
        Vec::from_iter(rows.filter(|row| row["block_number"].parse::<u64>().unwrap() > 40))
    };
    let stored = above_start(story.db.dump(31337, &[Pool.table()]).await);
    assert!(!stored.is_empty());
    assert_eq!(above_start(story.sink(0).consumer().tables()), stored);
}

#[tokio::test]
async fn a_new_event_that_is_included_later_is_sent_whole() {
    let mut story = Story::with(chain(40), "", &sections(Any.config(""), "include: Any")).await;
    story.settle().await;
    story.reconfigure("", &sections(Any.widened_config(""), "include: Any.Transfer")).await;
    for depth in [0, 45] {
        story.node.update(|chain| chain.reorg(depth, depth + 40));
        story.settle().await;
    }
    story.reconfigure("", &sections(Any.widened_config(""), "include: Any")).await;
    assert_consumer_has(&mut story, NFT_TABLE).await;
}

#[tokio::test]
async fn including_an_old_contract_sends_no_part_of_its_history() {
    let mut story = Story::with(chain(40), "", &sections(Coin.config(""), "include: blocks")).await;
    story.settle().await;
    for include in ["include: blocks", "include: [blocks, Coin]"] {
        story.reconfigure("", &sections(Coin.widened_config(""), include)).await;
        story.settle().await;
    }
    assert_eq!(blocks_sent(&story, 0), Vec::from_iter(0..=40));
}

#[tokio::test]
async fn a_reindex_leaves_a_new_contract_owed_where_the_sender_does_not_know_it_yet() {
    let mut story = Story::with(chain(30), "", &sections(String::new(), "include: blocks")).await;
    story.settle().await;
    let newer = sections(Any.config(""), "include: [blocks, Any]");
    reconfigure_another_instance(&mut story, "", &newer).await;
    story.settle().await;
    story.reindex(&newer).await;
    story.settle().await;
    story.restart().await;
    assert_consumer_has(&mut story, Any.table()).await;
}

/// Applies a newer config, while the stream stays with an instance that has the older one.
async fn reconfigure_another_instance(story: &mut Story, settings: &str, sections: &str) {
    let older = story.relays.remove(0);
    story.reconfigure(settings, sections).await;
    story.relays = vec![older];
}

#[tokio::test]
async fn what_is_added_before_the_first_block_is_owed_where_the_sender_does_not_know_it_yet() {
    let older = sections(String::new(), "include: blocks");
    let mut story = Story::with(chain(30), "index: [transactions]", &older).await;
    story.relays[0].step().await.unwrap();
    let newer = sections(Any.config(""), "include: [blocks, token_transfers, Any]");
    reconfigure_another_instance(&mut story, "index: [transactions, token_transfers]", &newer)
        .await;
    story.settle().await;
    story.restart().await;
    assert_consumer_has(&mut story, Any.table()).await;
    assert_consumer_has(&mut story, "token_transfers").await;
}

#[tokio::test]
async fn a_reorg_above_the_cursor_leaves_its_branch_owed_for_a_new_factory() {
    let stream = |include| format!("delivery: finalized, include: {include}");
    let older = sections(String::new(), &stream("blocks"));
    let mut story = Story::with(finalized_up_to(0), "", &older).await;
    story.settle().await;
    let newer = sections(Pool.config(""), &stream("[blocks, Pool]"));
    reconfigure_another_instance(&mut story, "", &newer).await;
    while !story.relays[0].step().await.unwrap().unwrap().idle {}
    story.node.update(|chain| chain.reorg(60, 70));
    story.catch_up().await;
    finalize_new_blocks(&mut story, 1).await;
    story.restart().await;
    assert_consumer_has(&mut story, Pool.table()).await;
}
