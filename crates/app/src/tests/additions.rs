//! A config that grows, on a store that has blocks.

use prism_domain::{RollbackCause, U256};
use prism_testkit::{Effect, Fault, SimChain, Tables, Traffic};
use serde_json::{Value, json};

use super::{
    contracts::{EVENTS_ONLY, LOGS, assert_events, indexing, long_chain},
    expected_events::{
        Kind::{self, Any, Coin, Pool},
        NFT_TABLE, TRANSFER,
    },
    story::{Story, chain, tables},
};

const BLOCK: &str = "eth_getBlockByNumber";
const RECEIPTS: &str = "eth_getBlockReceipts";

async fn covered(story: &Story, name: &str) -> String {
    story
        .db
        .text(&format!(
            "SELECT first_block || '-' || last_block FROM coverage WHERE name = '{name}'"
        ))
        .await
}

/// It changes if any of the rows is written again.
async fn versions(story: &Story, rows: &str) -> String {
    story
        .db
        .text(&format!(
            "SELECT string_agg(xmin || ctid::text, ' ' ORDER BY xmin::text, ctid) FROM {rows}"
        ))
        .await
}

async fn assert_widened(story: &Story, kind: Kind, tables: &[&str]) {
    let (chain, mut expected) = (story.node.chain(), Tables::default());
    kind.expect_if_widened(true, &chain, 0..=chain.head().number, &mut expected);
    assert_eq!(story.db.dump(31337, tables).await.difference_from(&expected), None);
}

#[tokio::test]
async fn one_more_address_asks_for_the_history_of_that_address_alone() {
    for settings in ["", EVENTS_ONLY] {
        let mut story = indexing(long_chain(), settings, Coin, "").await;
        story.settle().await;
        let old_rows =
            format!("events.coin_transfer WHERE contract_address = '\\x{:x}'", Traffic::token(0));
        let (before, asked) = (versions(&story, &old_rows).await, story.node.calls(LOGS).len());

        story.reconfigure(settings, &format!("contracts: {}", Coin.widened_config(""))).await;
        assert_eq!(covered(&story, "Coin").await, "");
        story.settle().await;
        assert_widened(&story, Coin, &[Coin.table()]).await;
        assert_eq!(
            (covered(&story, "Coin").await, versions(&story, &old_rows).await),
            ("0-500".into(), before)
        );
        let calls = story.node.calls(LOGS).split_off(asked);
        assert!(calls.iter().all(|it| it[0]["address"] == json!([Traffic::token(1)])), "{calls:?}");
        // Four ranges, and both ends of each answer that is the longest so far.
        assert!(calls.len() <= 12, "{calls:?}");
    }
}

#[tokio::test]
async fn one_more_event_takes_its_logs_out_of_the_raw_ones() {
    let mut story = indexing(chain(60), "", Any, "").await;
    story.settle().await;
    let raw = "SELECT undecoded_logs || ' ' || (SELECT count(*) FROM raw_logs) FROM contracts";
    assert_ne!(story.db.text(raw).await, "0 0");
    story.reconfigure("", &format!("contracts: {}", Any.widened_config(""))).await;
    story.settle().await;
    assert_widened(&story, Any, &[Any.table(), NFT_TABLE]).await;
    assert_eq!(story.db.text(raw).await, "0 0");
}

#[tokio::test]
async fn contracts_that_are_added_together_share_their_requests() {
    let mut story = Story::caught_up(200, "").await;
    let contract =
        |at| format!("{{ name: C{at}, address: {}, events: {TRANSFER} }}", Traffic::token(at));
    story
        .reconfigure(
            "",
            &format!("contracts: [{}]", Vec::from_iter((0..20).map(contract)).join(", ")),
        )
        .await;
    story.settle().await;
    assert_eq!(
        story
            .db
            .text("SELECT count(*) FROM coverage WHERE name LIKE 'C%' AND first_block = 0")
            .await,
        "20"
    );
    let calls = story.node.calls(LOGS);
    assert!(
        calls.len() < 20 && calls.iter().all(|it| it[0]["address"].as_array().unwrap().len() == 20)
    );
}

#[tokio::test]
async fn an_earlier_start_of_a_factory_finds_older_children_and_their_later_events() {
    for settings in ["", EVENTS_ONLY] {
        let mut story = indexing(chain(120), settings, Pool, "start_block: 110").await;
        story.settle().await;
        story.reconfigure(settings, &format!("contracts: {}", Pool.config("start_block: 3"))).await;
        assert_eq!(covered(&story, "Pool").await, "");
        story.fill().await;
        story.node.update(|chain| chain.reorg(4, 9));
        assert_events(&mut story, Pool, 3, 0).await;
        let children = "SELECT count(*) || ' ' || count(DISTINCT address) FROM factory_children";
        assert_eq!(
            (covered(&story, "Pool").await, story.db.text(children).await),
            ("3-125".into(), "4 4".into())
        );
    }
}

#[tokio::test]
async fn an_earlier_start_of_the_network_is_filled_downwards_through_reorgs_and_restarts() {
    let mut chain = SimChain::starting_at(1, 99_950);
    chain.mine(90);
    let mut story = indexing(chain, "start_block: 100_020", Coin, "").await;
    story.settle().await;
    story.reconfigure("", &format!("contracts: {}", Coin.config(""))).await;
    story.fill().await;
    assert_eq!(covered(&story, "accounts").await, "100016-100040");
    story.db.assert_holds(&story.node.chain(), 100_016, &tables()).await;

    story.restart().await;
    story.node.update(|chain| chain.reorg(30, 33));
    assert_events(&mut story, Coin, 99_950, 0).await;
    story.db.assert_holds(&story.node.chain(), 99_950, &tables()).await;
    assert_eq!(story.db.text("SELECT count(*) FROM event_blocks").await, "0");
}

#[tokio::test]
async fn history_from_another_branch_is_not_stored() {
    let mut other = chain(10);
    let mut story = Story::new(chain(30), "start_block: 20").await;
    story.settle().await;
    other.reorg(5, 25);
    story.reconfigure("", "").await;
    story.node.inject(Fault::always(Effect::Backend(other.into())));
    story.fill().await;
    let trouble = story.history_trouble().unwrap();
    assert!(trouble.contains("where the node has block 19"), "{trouble}");
    assert_eq!(covered(&story, "blocks").await, "20-30");
    story.node.heal();
    story.settle().await;
    story.db.assert_holds(&story.node.chain(), 0, &tables()).await;
}

#[tokio::test]
async fn tables_are_added_to_a_network_that_left_headers_out() {
    let mut story = indexing(long_chain(), EVENTS_ONLY, Coin, "").await;
    story.settle().await;
    story.reconfigure("", &format!("contracts: {}", Coin.config(""))).await;
    story.node.update(|chain| chain.mine(3));
    story.catch_up().await;
    assert_eq!(covered(&story, "transactions").await, "501-503");
    story.fill().await;
    story.store().deleter.delete_above_block(490, RollbackCause::Manual).await.unwrap();
    assert_events(&mut story, Coin, 0, 0).await;
    story.db.assert_holds(&story.node.chain(), 0, &tables()).await;
}

#[tokio::test]
async fn accounts_and_a_new_threshold_are_worked_out_from_the_stored_transactions() {
    let mut story = Story::new(chain(60), "index: transactions, large_transfer_threshold: 0").await;
    story.settle().await;
    let (before, receipts) =
        (versions(&story, "transactions").await, story.node.calls(RECEIPTS).len());
    story.reconfigure("index: [transactions, accounts]", "").await;
    story.settle().await;
    let filled = ["transactions", "large_transfers", "accounts"];
    story.db.assert_holds(&story.node.chain(), 0, &filled).await;
    assert_eq!(
        (versions(&story, "transactions").await, story.node.calls(RECEIPTS).len()),
        (before, receipts)
    );

    story.reconfigure("index: [transactions, accounts], large_transfer_threshold: 0", "").await;
    story.settle().await;
    let chain = story.node.chain();
    let paid = chain
        .blocks()
        .iter()
        .flat_map(|it| &it.transactions)
        .filter(|tx| !tx.failed && tx.value > U256::ZERO);
    assert_eq!(
        story.db.text("SELECT count(*) FROM large_transfers").await,
        paid.count().to_string()
    );
}

#[tokio::test]
async fn history_that_the_node_lacks_is_reported_and_holds_up_no_new_block() {
    let mut story = Story::new(chain(30), "start_block: 20").await;
    story.settle().await;
    story.reconfigure("", "").await;
    story.node.inject(Fault::on(BLOCK, Effect::Result(Value::Null)).with_param("0x11"));
    while story.history_trouble().is_none() {
        assert!(story.fill().await);
    }
    assert!(story.history_trouble().unwrap().contains("does not serve block 17"));
    story.node.update(|chain| chain.mine(2));
    story.catch_up().await;
    assert_eq!(covered(&story, "blocks").await, "18-32");
}

#[tokio::test]
async fn a_contract_stops_at_its_end_block_and_goes_on_when_that_rises() {
    let mut story = indexing(chain(60), "", Coin, "end_block: 30").await;
    assert_events(&mut story, Coin, 0, 30).await;
    story.reconfigure("", &format!("contracts: {}", Coin.config(""))).await;
    assert_events(&mut story, Coin, 0, 0).await;
}

#[tokio::test]
async fn what_is_no_addition_is_named_with_its_command_and_changes_nothing() {
    let widened = format!("contracts: {}", Coin.widened_config(""));
    let mut story = Story::with(chain(20), "", &widened).await;
    story.settle().await;
    let all = [&tables()[..], &["contracts", "gaps", "networks", Coin.table()]].concat();
    let before = story.db.dump(31337, &all).await;
    let with = |settings| format!("contracts: {}", Coin.widened_config(settings));
    for (sections, difference) in [
        (
            format!("contracts: {}", Coin.config("")),
            &*format!("the address {:#x} is gone", Traffic::token(1)),
        ),
        (widened.replace("value", "amount"), "`Transfer` was `event Transfer("),
        (widened.replace("event Transfer", "event Paid"), "in `coin_transfer`, is gone"),
        (with("start_block: 5"), "has risen from 0 to 5"),
        (with("end_block: 19"), "blocks above its `end_block`"),
        (with("with_sender: true"), "`with_sender` has changed"),
        (with("filter: { args: { value: 1 } }"), "its `filter` leaves out events"),
    ] {
        let refusal = story.refusal("large_transfer_threshold: 7", &sections).await;
        assert!(
            refusal.contains(difference) && refusal.contains("`prism reindex --contract Coin`"),
            "{refusal}"
        );
    }
    let refusal = story.refusal("index: [transactions, token_transfers]", &widened).await;
    assert!(refusal.contains("`prism drop --network test --index logs,accounts`"), "{refusal}");
    assert_eq!(story.db.dump(31337, &all).await, before);
}

#[tokio::test]
async fn an_event_that_would_take_the_logs_of_another_is_no_addition() {
    let contract = |events: &[&str]| {
        format!("contracts: {{ name: C, address: {}, events: {events:?} }}", Traffic::token(0))
    };
    let (paid, sig) = ("Paid(address indexed a, address b)", "Sig(bytes4 indexed a) anonymous");
    let note = "Note(bytes32 indexed a, bytes32 indexed b, bytes32 indexed c) anonymous";
    let mut story = Story::with(chain(5), "", &contract(&[paid, sig, note])).await;
    story.settle().await;
    for (event, loser) in [
        ("Paid(address a, address indexed b) as Other", "`Paid`"),
        ("Moved(address indexed a, address indexed b)", "`Note`"),
    ] {
        let refusal = story.refusal("", &contract(&[paid, sig, note, event])).await;
        assert!(refusal.contains(&format!("were taken for {loser}")), "{refusal}");
    }
    // No hash of a signature passes for a `bytes4`.
    story.reconfigure("", &contract(&[paid, sig, note, "Ping()"])).await;
    assert_eq!(story.db.text("SELECT count(*) FROM events.c_ping").await, "0");
}
