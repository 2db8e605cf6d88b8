//! What `coverage` says, and what many contracts cost.

use prism_domain::{Address, RollbackCause, U256};
use prism_testkit::{SimChain, SimEvent, SimTx, Traffic};

use super::{
    contracts::{EVENTS_ONLY, LOGS, assert_events, indexing, long_chain},
    expected_events::{
        Kind::{Coin, Pool},
        TRANSFER,
    },
    story::{Story, chain},
    support::eventually,
};

async fn coverage(story: &Story) -> String {
    let spell = "name || ' ' || first_block || '-' || last_block";
    story.db.text(&format!("SELECT string_agg({spell}, ', ' ORDER BY name) FROM coverage")).await
}

#[tokio::test]
async fn coverage_says_which_blocks_each_table_and_contract_holds() {
    let settings = "start_block: 5, index: [transactions, accounts]";
    let mut story =
        indexing(chain(30), settings, Coin, "start_block: 2, reorg_safe_distance: 4").await;
    assert_eq!(coverage(&story).await, "");
    let expected = |coin: u64, tip: u64| {
        let tables =
            ["accounts", "blocks", "failed_transactions", "large_transfers", "transactions"];
        format!("Coin 2-{coin}, {}", tables.map(|name| format!("{name} 5-{tip}")).join(", "))
    };
    story.settle().await;
    assert_eq!(coverage(&story).await, expected(26, 30));
    story.store().deleter.delete_above_block(20, RollbackCause::Manual).await.unwrap();
    assert_eq!(coverage(&story).await, expected(20, 20));
}

#[tokio::test]
async fn coverage_claims_no_header_that_was_left_out() {
    let mut story = indexing(long_chain(), EVENTS_ONLY, Coin, "").await;
    story.settle().await;
    assert_eq!(coverage(&story).await, "Coin 0-500, blocks 224-500");
    story.store().deleter.delete_above_block(100, RollbackCause::Manual).await.unwrap();
    assert_eq!(coverage(&story).await, "Coin 0-100");
    story.settle().await;
    let whole = "SELECT count(*) = last_block - first_block + 1 AND last_block = 500
        FROM coverage JOIN blocks ON block_number >= first_block
        WHERE name = 'blocks' GROUP BY first_block, last_block";
    assert_eq!(story.db.text(whole).await, "true");
}

fn token(index: u64) -> Address {
    Address::from_word(U256::from(1_000 + index).into())
}

fn paid_by(token: Address) -> SimEvent {
    SimEvent::Erc20 { token, from: token, to: token, amount: U256::from(1) }
}

/// Block `n` has one transfer, of token `n % tokens`.
fn taking_turns(length: u64, tokens: u64) -> SimChain {
    let mut chain = chain(0);
    for number in 1..=length {
        let events = vec![paid_by(token(number % tokens))];
        chain.mine_block(vec![SimTx { events, ..SimTx::default() }]);
    }
    chain
}

/// Contract `n` starts at block `n`.
fn contracts(count: u64) -> String {
    let entry = |n| {
        format!("{{ name: C{n}, address: {}, start_block: {n}, events: {TRANSFER} }}", token(n))
    };
    format!("contracts: [{}]", (0..count).map(entry).collect::<Vec<_>>().join(", "))
}

#[tokio::test]
async fn contracts_that_need_the_same_blocks_share_their_requests() {
    let mut calls = Vec::new();
    for count in [1, 30] {
        let mut story = Story::with(taking_turns(300, 30), EVENTS_ONLY, &contracts(count)).await;
        story.settle().await;
        story.node.update(|chain| chain.mine_block(Vec::new()));
        story.settle().await;
        for n in 0..count {
            let blocks = "string_agg(block_number::text, ' ' ORDER BY block_number)";
            let expected = (n.max(1)..=300).filter(|it| it % 30 == n).map(|it| it.to_string());
            assert_eq!(
                story.db.text(&format!("SELECT {blocks} FROM events.c{n}_transfer")).await,
                expected.collect::<Vec<_>>().join(" ")
            );
        }
        calls.push(story.node.calls(LOGS).len());
    }
    assert!(calls[1] <= calls[0] * 2, "{calls:?}");
}

#[tokio::test]
async fn a_contract_that_cannot_be_written_holds_up_no_other_for_long() {
    let mut story = Story::with(taking_turns(60, 3), EVENTS_ONLY, &contracts(3)).await;
    story.catch_up().await;
    story.db.sabotage("INSERT", "events.c1_transfer").await;
    eventually("the others were stored", async || {
        story.work().await;
        coverage(&story).await == "C0 0-60, C2 2-60, blocks 0-60"
    })
    .await;
    let troubled = story.backfill.progress().into_iter().filter(|(_, it)| it.trouble.is_some());
    assert_eq!(Vec::from_iter(troubled.map(|(name, _)| name.to_string())), ["C1"]);
    story.db.repair().await;
    story.settle().await;
    assert_eq!(story.db.text("SELECT count(*) FROM events.c1_transfer").await, "20");
}

#[tokio::test]
async fn sharing_does_not_go_on_fetching_a_busy_contracts_other_events() {
    let mut chain = chain(0);
    for _ in 0..60 {
        let events = [vec![paid_by(token(1)); 100], vec![paid_by(token(0))]].concat();
        chain.mine_block(vec![SimTx { events, ..SimTx::default() }]);
    }
    let quiet = format!(", {{ name: Busy, address: {}, events: 'event Pause()' }}]", token(1));
    let mut story = Story::with(chain, EVENTS_ONLY, &contracts(1).replace(']', &quiet)).await;
    story.settle().await;
    assert_eq!(story.db.text("SELECT count(*) FROM events.c0_transfer").await, "60");
    let last = story.node.calls(LOGS).pop().unwrap();
    assert_eq!(last[0]["address"].as_array().unwrap().len(), 1, "{last}");
}

#[tokio::test]
async fn a_reorg_touches_no_table_without_a_row_above_its_fork() {
    let mut story = Story::with(taking_turns(20, 10), EVENTS_ONLY, &contracts(10)).await;
    story.settle().await;
    let db = story.db.clone();
    let mut obstacle = db.pool.begin().await.unwrap();
    let lock = "LOCK TABLE events.c8_transfer, events.c1_transfer";
    sqlx::raw_sql(lock).execute(&mut *obstacle).await.unwrap();
    let reorg = story.store().deleter.delete_above_block(18, RollbackCause::Manual).await.unwrap();
    assert_eq!(reorg.deleted_rows, 2);
}

#[tokio::test]
async fn a_reorg_reads_only_the_children_that_it_may_have_replaced() {
    for settings in ["", EVENTS_ONLY] {
        let mut chain = chain(0);
        let created = |n| SimEvent::Created { factory: Traffic::FACTORY, child: token(n) };
        chain.mine_block(vec![SimTx { events: (0..500).map(created).collect(), ..<_>::default() }]);
        chain.mine(20);
        let mut story = indexing(chain, settings, Pool, "").await;
        story.settle().await;
        for _ in 0..5 {
            story.node.update(|chain| chain.reorg(3, 4));
            story.settle().await;
        }
        assert_events(&mut story, Pool, 0, 0).await;
        // A backend publishes its counters when it ends.
        story.db.cut_connections().await;
        let sessions = "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'prism%'";
        story.db.await_text(&format!("SELECT count(*) FROM {sessions}"), 0).await;
        let read = "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
            FROM pg_stat_user_tables t WHERE relname = 'factory_children'";
        let read: u64 = story.db.text(read).await.parse().unwrap();
        assert!((500..1_000).contains(&read), "{read} children were read with `{settings}`");
    }
}
