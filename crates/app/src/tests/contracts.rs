//! Contract events, by both ways of getting logs.

use prism_domain::{Address, B256, RollbackCause, U256, internal::Activity};
use prism_testkit::{SimChain, SimEvent, SimTx, Tables, Traffic};
use serde_json::Value;

use super::{
    expected_events::Kind::{self, Any, Coin, Pool},
    story::{Story, chain},
};

pub(super) const LOGS: &str = "eth_getLogs";
pub(super) const EVENTS_ONLY: &str = "index: []";

pub(super) async fn indexing(
    chain: SimChain,
    settings: &str,
    kind: Kind,
    contract_settings: &str,
) -> Story {
    Story::with(chain, settings, &format!("contracts: [{}]", kind.config(contract_settings))).await
}

pub(super) async fn assert_events(story: &mut Story, kind: Kind, first: u64, distance: u64) {
    story.settle().await;
    let (chain, mut expected) = (story.node.chain(), Tables::default());
    kind.expect(&chain, first..=chain.head().number - distance, &mut expected);
    assert!(!expected.0.is_empty(), "the chain has no such event");
    assert_eq!(story.db.dump(31337, &[kind.table()]).await.difference_from(&expected), None);
}

/// Old enough that its start is neither recent nor reversible.
pub(super) fn long_chain() -> SimChain {
    let mut chain = chain(500);
    chain.finalized = Some(480);
    chain
}

#[tokio::test]
async fn with_whole_blocks_events_come_from_the_receipts_in_the_same_commit() {
    let mut story = indexing(chain(40), "", Pool, "").await;
    story.catch_up().await;
    story.node.update(|chain| chain.reorg(30, 35));
    story.catch_up().await;
    assert_eq!(story.db.text("SELECT next_block FROM contracts").await, "46");
    assert_events(&mut story, Pool, 0, 0).await;
    assert_eq!(story.node.calls(LOGS), [Value::Null; 0]);
}

#[tokio::test]
async fn with_events_only_headers_a_window_below_the_final_one_are_left_out() {
    let mut story = indexing(long_chain(), EVENTS_ONLY, Coin, "").await;
    assert_events(&mut story, Coin, 0, 0).await;
    assert_eq!(
        story.db.text("SELECT min(block_number) || '-' || count(*) FROM blocks").await,
        "224-277"
    );

    story.node.update(|chain| chain.reorg(20, 22));
    assert_events(&mut story, Coin, 0, 0).await;
    story.store().deleter.delete_above_block(100, RollbackCause::Manual).await.unwrap();
    assert_events(&mut story, Coin, 0, 0).await;
}

#[tokio::test]
async fn a_contract_added_later_is_live_before_it_has_any_history() {
    let mut story = indexing(chain(60), "", Coin, "").await;
    story.settle().await;
    story
        .reconfigure(
            "",
            &format!("contracts: [{}, {}]", Coin.config(""), Any.config("start_block: 7")),
        )
        .await;
    story.node.update(|chain| chain.mine(5));
    story.catch_up().await;
    assert_eq!(
        story
            .db
            .text("SELECT string_agg(concat_ws(' ', name, first_block, last_block), ', ' ORDER BY name) FROM coverage WHERE name IN ('Any', 'Coin')")
            .await,
        "Any 61 65, Coin 0 65"
    );
    assert_events(&mut story, Any, 7, 0).await;
}

#[tokio::test]
async fn a_safe_distance_is_kept_and_a_deeper_reorg_is_still_corrected() {
    for settings in ["", EVENTS_ONLY] {
        let mut story = indexing(chain(40), settings, Any, "reorg_safe_distance: 10").await;
        assert_events(&mut story, Any, 0, 10).await;
        story.node.update(|chain| chain.reorg(3, 3));
        story.step_until(|story, _| story.follower.position().unwrap().epoch.0 == 1).await;
        assert_eq!(story.db.text("SELECT next_block FROM contracts").await, "31");
        story.node.update(|chain| chain.reorg(25, 26));
        assert_events(&mut story, Any, 0, 10).await;
    }
}

#[tokio::test]
async fn events_before_the_networks_start_survive_a_reorg_there() {
    let mut chain = chain(60);
    chain.finalized = Some(30);
    let mut story = indexing(chain, "start_block: latest", Any, "start_block: 5").await;
    assert_events(&mut story, Any, 5, 0).await;
    story.node.update(|chain| chain.reorg(20, 22));
    assert_events(&mut story, Any, 5, 0).await;
    assert_eq!(story.db.reorgs().await, "parent_hash:30+30");
}

#[tokio::test]
async fn a_changed_definition_is_refused_until_it_is_reindexed() {
    let mut story = indexing(chain(30), "", Any, "").await;
    story.settle().await;
    let changed = format!("contracts: {}", Any.config("start_block: 12"));
    let message = story.refusal("", &changed).await;
    assert!(message.contains("`prism reindex --contract Any`"), "{message}");

    story.reindex(&changed).await;
    story.reconfigure("", &format!("contracts: [{}]", Any.config("start_block: 12"))).await;
    assert_events(&mut story, Any, 12, 0).await;
    assert_eq!(story.db.reorgs().await, "");
}

#[tokio::test]
async fn misfits_are_kept_and_counted_and_roll_back_with_everything_else() {
    let mut story = indexing(chain(40), "", Any, "").await;
    let counts = "SELECT undecoded_logs || ' ' || (SELECT count(*) FROM raw_logs WHERE reason LIKE 'it has 4 topics%') FROM contracts";
    for _ in 0..2 {
        story.settle().await;
        let nfts = Tables::expected(story.node.chain().blocks())
            .rows("token_transfers")
            .filter(|row| row["standard"] == "erc721")
            .count();
        assert_eq!(story.db.text(counts).await, format!("{nfts} {nfts}"));
        story.node.update(|chain| chain.reorg(30, 31));
    }

    let tables = ["events.any_transfer", "raw_logs", "contracts", "blocks"];
    let before = story.db.dump(31337, &tables).await;
    for (operation, table) in [
        ("DELETE", "events.any_transfer"),
        ("DELETE", "raw_logs"),
        ("DELETE", "factory_children"),
        ("DELETE", "event_blocks"),
        ("UPDATE", "contracts"),
    ] {
        story.db.sabotage(operation, table).await;
        assert_eq!(story.step().await.activity, Activity::Waiting);
        story.db.repair().await;
        assert_eq!(story.db.dump(31337, &tables).await, before, "{table}");
    }
}

fn emitting(events: Vec<SimEvent>) -> Vec<SimTx> {
    vec![SimTx { events, ..SimTx::default() }]
}

fn paid_by(token: Address) -> SimEvent {
    SimEvent::Erc20 { token, from: token, to: token, amount: U256::from(1) }
}

#[tokio::test]
async fn a_child_counts_from_its_creation_block_and_is_forgotten_with_it() {
    for settings in ["", EVENTS_ONLY] {
        let (child, mut chain) = (Traffic::token(9), chain(0));
        chain.mine_block(emitting(vec![paid_by(child)]));
        chain.mine_block(emitting(vec![
            paid_by(child),
            SimEvent::Created { factory: Traffic::FACTORY, child },
        ]));
        chain.mine_block(emitting(vec![paid_by(child)]));
        let mut story = indexing(chain, settings, Pool, "").await;
        story.settle().await;
        let blocks = "SELECT string_agg(block_number::text, ' ' ORDER BY block_number) FROM events.pool_transfer";
        assert_eq!(story.db.text(blocks).await, "2 3");

        story.node.update(|chain| {
            chain.fork(2);
            (0..3).for_each(|_| {
                chain.mine_block(emitting(vec![
                    paid_by(child),
                    SimEvent::Created { factory: child, child },
                ]))
            });
        });
        story.settle().await;
        assert_eq!(
            (
                story.db.text(blocks).await,
                story.db.text("SELECT count(*) FROM factory_children").await
            ),
            (String::new(), "0".into())
        );
    }
}

#[tokio::test]
async fn a_factory_may_have_a_hundred_thousand_children() {
    let child = |index: u64| Address::from_word(U256::from(index).into());
    let mut chain = chain(0);
    for block in 0..20 {
        let words = [32, 5_000]
            .into_iter()
            .chain(block * 5_000..(block + 1) * 5_000)
            .flat_map(|word| B256::from(U256::from(word)).0);
        let topics = vec![alloy_primitives::keccak256("Many(address[])")];
        let announcement =
            SimEvent::Other { address: Traffic::FACTORY, topics, data: words.collect() };
        chain.mine_block(emitting(vec![
            announcement,
            paid_by(child(block)),
            paid_by(child(99_999)),
            paid_by(child(100_000)),
        ]));
    }
    let factory = format!(
        "factory: {{ address: {}, event: 'Many(address[] all)', parameter: all }}",
        Traffic::FACTORY
    );
    let contracts = format!(
        "contracts: [{{ name: Pool, {factory}, events: {} }}]",
        super::expected_events::TRANSFER
    );
    for settings in ["", EVENTS_ONLY] {
        let mut story = Story::with(chain.clone(), settings, &contracts).await;
        story.settle().await;
        assert_eq!(story.db.text("SELECT count(*) FROM factory_children").await, "100000");
        assert_eq!(story.db.text("SELECT count(*) FROM events.pool_transfer").await, "21");
        assert!(
            story
                .node
                .calls(LOGS)
                .iter()
                .all(|params| params[0]["address"].as_array().map_or(0, Vec::len) <= 1_000)
        );
    }
}

#[tokio::test]
async fn an_announcement_that_does_not_fit_is_kept_raw() {
    for settings in ["", EVENTS_ONLY] {
        let mut chain = chain(0);
        chain.mine_block(emitting(vec![SimEvent::Created {
            factory: Traffic::FACTORY,
            child: Traffic::token(1),
        }]));
        let mut story = Story::with(
            chain,
            settings,
            &format!("contracts: {}", Pool.config("").replace("indexed child", "child")),
        )
        .await;
        story.settle().await;
        assert_eq!(
            story.db.text("SELECT undecoded_logs || ': ' || reason FROM contracts, raw_logs").await,
            "1: it has 2 topics, and Created has 1"
        );
    }
}

#[tokio::test]
async fn a_wrong_hash_of_a_final_block_is_reported_and_goes_with_a_reindex() {
    let mut story = indexing(long_chain(), EVENTS_ONLY, Any, "").await;
    story.settle().await;
    story.db.execute("UPDATE event_blocks SET block_hash = sha256(block_hash); UPDATE contracts SET next_block = 0; TRUNCATE events.any_transfer, raw_logs").await;
    assert!(
        story
            .backfill_step()
            .await
            .trouble
            .unwrap()
            .reason
            .unwrap()
            .contains("where the node's logs have block")
    );
    story.reindex(&format!("contracts: {}", Any.config(""))).await;
    assert_events(&mut story, Any, 0, 0).await;
}

#[tokio::test]
async fn an_interrupted_index_build_is_redone() {
    let mut story = indexing(chain(20), "", Coin, "").await;
    story.settle().await;
    let lookups = "indrelid = 'events.coin_transfer'::regclass AND NOT indisprimary";
    story.db.execute(&format!("UPDATE pg_index SET indisvalid = false WHERE {lookups}")).await;
    story.restart().await;
    story.settle().await;
    assert_eq!(
        story
            .db
            .text(&format!("SELECT count(*) FROM pg_index WHERE indisvalid AND {lookups}"))
            .await,
        "2"
    );
}
