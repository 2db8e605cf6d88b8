//! Every shape of reorg ends with the tables equal to the chain.

use std::sync::Arc;

use prism_domain::{BlockRef, Epoch, RollbackCause, U256, internal::Activity, ports::Signal};
use prism_testkit::{Effect, Fault, SimChain, SimEvent, SimTx, Traffic};

use super::story::{Story, boot, chain, tables};

#[tokio::test]
async fn a_sibling_of_the_tip_with_no_child() {
    let mut story = Story::caught_up(10, "").await;
    story.node.update(|chain| chain.reorg(1, 1));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:9+1");
}

#[tokio::test]
async fn depth_five_is_recorded_with_all_that_it_invalidated() {
    let mut story = Story::caught_up(20, "reorg_handling: { window_size: 8 }").await;
    let orphans = story.node.update(|chain| chain.reorg(5, 7));
    story.converge().await;

    let reorg = story.store().reorgs.reorg_after(Epoch(0)).await.unwrap().unwrap();
    assert_eq!((reorg.epoch, reorg.fork_block, reorg.depth()), (Epoch(1), 15, 5));
    let blocks: Vec<_> =
        orphans.iter().map(|block| BlockRef { number: block.number, hash: block.hash }).collect();
    assert_eq!(reorg.orphaned_blocks, blocks);
    let hashes: Vec<_> = orphans.iter().flat_map(|block| block.tx_hashes.clone()).collect();
    assert_eq!(reorg.invalidated_tx_hashes, hashes);
    let window = story
        .db
        .text("SELECT min(block_number) || '-' || max(block_number) FROM latest_blocks")
        .await;
    assert_eq!(window, "15-22");
}

#[tokio::test]
async fn a_shorter_branch() {
    let mut story = Story::caught_up(12, "").await;
    story.node.update(|chain| chain.reorg(2, 1));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:10+2");
}

#[tokio::test]
async fn a_shorter_branch_whose_head_is_below_the_window() {
    let mut story = Story::caught_up(30, "finality: 99, reorg_handling: { window_size: 4 }").await;
    story.node.update(|chain| chain.reorg(20, 2));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:10+20");
}

#[tokio::test]
async fn from_a_to_b_and_back() {
    let mut story = Story::caught_up(10, "").await;
    let a = story.node.update(|chain| chain.reorg(3, 4));
    story.converge().await;
    story.node.update(|chain| chain.restore(a).unwrap());
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:7+3 parent_hash:7+4");
}

#[tokio::test]
async fn a_transaction_included_again_with_another_outcome() {
    let (from, to) = (Traffic::account(1), Traffic::account(2));
    let paid = SimEvent::Erc20 { token: Traffic::token(0), from, to, amount: U256::from(5) };
    let succeeded =
        SimTx { from, to: Some(to), value: U256::MAX, events: vec![paid], ..SimTx::default() };
    let mut story = Story::caught_up(9, "").await;
    story.node.update(|chain| chain.mine_block(vec![succeeded.clone()]));
    story.converge().await;
    let hash = story.node.chain().head().tx_hashes[0];

    story.node.update(|chain| {
        chain.fork(1);
        chain.mine_block(Vec::new());
        chain.mine_block(vec![SimTx { failed: true, events: Vec::new(), ..succeeded }]);
    });
    story.converge().await;

    let outcome = format!(
        "SELECT block_number || ' ' || success FROM transactions WHERE tx_hash = '\\x{hash:x}'"
    );
    assert_eq!(story.db.text(&outcome).await, "11 false");
    assert_eq!(
        story.store().reorgs.reorg_after(Epoch(0)).await.unwrap().unwrap().invalidated_tx_hashes,
        [hash]
    );
}

#[tokio::test]
async fn while_stopped_and_the_chain_then_finalized_past_the_fork() {
    let mut story = Story::new(chain(300), "end_block: 50").await;
    story.node.update(|chain| chain.finalized = Some(290));
    story.reach(Activity::Finished).await;
    story.config.networks[0].end_block = None;
    story.restart().await;
    story.converge().await;

    story.node.update(|chain| {
        chain.reorg(5, 605);
        chain.finalized = Some(880);
    });
    story.restart().await;
    story.converge().await;
    assert_eq!(
        (story.db.reorgs().await, story.finalized().await),
        ("startup:295+5".into(), "880".into())
    );
}

#[tokio::test]
async fn during_backfill_with_orphans_still_in_the_buffer() {
    fork_in_the_buffer(Story::new(chain(60), "").await).await;
}

#[tokio::test]
async fn during_backfill_at_a_fork_that_has_left_the_window_and_is_not_stored_yet() {
    // A search that misses the fork needs a stored block to end at.
    let story = Story::caught_up(10, "finality: 100, reorg_handling: { window_size: 4 }").await;
    story.node.update(|chain| chain.mine(50));
    fork_in_the_buffer(story).await;
}

async fn fork_in_the_buffer(mut story: Story) {
    let stale = story.node.chain();
    story.node.update(|chain| chain.reorg(30, 30));
    let below_forty =
        |params: &serde_json::Value| params[1] == true && params[0].as_str().unwrap() < "0x28";
    story.node.inject(
        Fault::on("eth_getBlockByNumber", Effect::Backend(stale.clone())).when(below_forty),
    );
    let stale_hashes: Vec<_> = stale.blocks().iter().map(|block| block.hash.to_string()).collect();
    let stale_receipts =
        move |params: &serde_json::Value| stale_hashes.iter().any(|hash| params[0] == **hash);
    story
        .node
        .inject(Fault::on("eth_getBlockReceipts", Effect::Backend(stale)).when(stale_receipts));

    story.step_until(|story, _| story.follower.position().unwrap().epoch == Epoch(1)).await;
    assert_eq!(story.db.reorgs().await, "parent_hash:30+9");
    story.node.heal();
    story.converge().await;
}

#[tokio::test]
async fn between_two_batches_of_a_backfill() {
    let mut chain = SimChain::new(1);
    chain.traffic = Traffic::Empty;
    chain.mine(2_100);
    let mut story = Story::new(chain, "finality: 5000").await;
    let stale = Fault::always(Effect::Backend(story.node.chain()));
    story.node.update(|chain| chain.reorg(2_095, 2_100));
    // A batch is full at 2,000 blocks, and may still be on its way when the next doesn't link.
    let in_first_batch = |params: &serde_json::Value| {
        params[1] == true
            && u64::from_str_radix(&params[0].as_str().unwrap()[2..], 16).unwrap() < 2_000
    };
    story.node.inject(stale.when(in_first_batch));
    story.step_until(|story, _| story.follower.position().unwrap().epoch == Epoch(1)).await;
    story.node.heal();
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:5+1994");
}

#[tokio::test]
async fn during_recovery() {
    let mut story = Story::caught_up(20, "").await;
    story.node.update(|chain| chain.reorg(3, 4));
    story.step().await;
    assert_eq!(story.tip().await, "17");
    story.node.update(|chain| chain.reorg(7, 8));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:17+3 parent_hash:14+3");
}

#[tokio::test]
async fn deeper_than_the_window() {
    let mut chain = chain(400);
    chain.finalized = Some(20);
    let mut story = Story::new(chain, "").await;
    story.converge().await;
    story.node.update(|chain| chain.reorg(300, 301));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:100+300");
}

#[tokio::test]
async fn of_the_first_stored_block() {
    let mut story = Story::new(chain(10), "start_block: latest").await;
    story.converge().await;
    story.node.update(|chain| chain.reorg(4, 6));
    story.step().await;
    // The resolved start block outlives both the empty store and a restart.
    story.restart().await;
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:9+1");
    assert_eq!(story.db.text("SELECT min(block_number) FROM blocks").await, "10");
}

#[tokio::test]
async fn a_lagging_node_deletes_nothing() {
    let mut story = Story::caught_up(100, "").await;
    let ahead = story.node.update(|chain| chain.fork(80));
    story.steps(10).await;
    story.restart().await;
    story.steps(10).await;

    let condition = story.complains_of("its head, 20, is behind").await;
    assert_eq!((condition.block, condition.endpoint), (Some(101), Some(story.node.url())));
    story.node.update(|chain| chain.restore(ahead));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "");
}

#[tokio::test]
async fn one_stale_backend_does_not_replace_the_tip() {
    let mut story = Story::new(chain(10), "").await;
    let stale = story.node.chain();
    story.node.update(|chain| chain.reorg(1, 2));
    story.converge().await;

    story.node.inject(
        Fault::on("eth_getBlockByNumber", Effect::Backend(stale.clone()))
            .with_param("latest")
            .times(20),
    );
    story.steps(20).await;
    story.node.inject(Fault::always(Effect::Backend(stale)).times(4));
    story.steps(10).await;
    assert_eq!((story.node.faults_left(), story.db.reorgs().await), (0, String::new()));
}

#[tokio::test]
async fn a_fork_below_finality_halts_until_the_node_agrees_again() {
    let mut chain = chain(20);
    chain.finalized = Some(15);
    let mut story = Story::new(chain, "").await;
    story.converge().await;
    let before = story.node.chain();
    let orphans = story.node.update(|chain| chain.reorg(8, 12));

    let reason = story.reach(Activity::Halted).await.reason.unwrap();
    assert!(reason.contains("`prism rollback --network test --to 12`"), "{reason}");
    story.node.inject(Fault::always(Effect::Http(502, None, String::new())).times(1));
    assert_eq!(story.step().await.activity, Activity::Halted);
    story.restart().await;
    story.reach(Activity::Halted).await;
    story.db.assert_holds(&before, 0, &tables()).await;

    story.node.update(|chain| chain.restore(orphans));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "");
}

#[tokio::test]
async fn a_manual_rollback_resolves_a_halt() {
    let mut story = Story::caught_up(20, "reorg_handling: { max_reorg_depth: 3 }").await;
    story.node.update(|chain| chain.reorg(4, 5));
    story.complains_of("deeper than max_reorg_depth (3)").await;
    story.store().deleter.delete_above_block(16, RollbackCause::Manual).await.unwrap();
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "manual:16+4");
}

#[tokio::test]
async fn another_genesis_halts() {
    let mut story = Story::caught_up(5, "").await;
    story.node.update(|chain| {
        *chain = SimChain::new(2);
        chain.mine(9);
    });
    story.complains_of("genesis block differs").await;
    assert_eq!(story.tip().await, "5");
}

#[tokio::test]
async fn with_handling_off_it_trails_the_head_and_halts_on_a_fork() {
    let mut story = Story::new(chain(70), "reorg_handling: { enabled: false }").await;
    story.reach(Activity::Following).await;
    story.node.update(|chain| chain.reorg(60, 61));
    story.reach(Activity::Following).await;
    assert_eq!(story.tip().await, "7");

    story.node.update(|chain| chain.reorg(65, 65));
    story.complains_of("reorg handling is disabled").await;
    assert_eq!(story.tip().await, "7");
}

#[tokio::test]
async fn a_removed_log_in_a_fetch_is_never_stored_and_is_credited() {
    let mut story = Story::caught_up(10, "").await;
    let busy = story
        .node
        .chain()
        .blocks()
        .iter()
        .flat_map(|block| block.transactions.clone())
        .find(|tx| !tx.events.is_empty());
    story.node.update(|chain| chain.mine_block(vec![busy.unwrap()]));
    let withdraw = Effect::edit(|receipts| receipts[0]["logs"][0]["removed"] = true.into());
    story.node.inject(Fault::on("eth_getBlockReceipts", withdraw).times(1));
    story.complains_of("marked removed").await;
    assert_eq!(story.tip().await, "10");

    story.node.update(|chain| chain.reorg(3, 4));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "removed_log:8+2");
}

#[tokio::test]
async fn a_signal_alone_deletes_nothing() {
    let mut story = Story::caught_up(10, "").await;
    story.inbox.push(Signal::RethReorg { first_orphaned: 3 });
    story
        .inbox
        .push(Signal::RemovedLog(BlockRef { number: 10, hash: story.node.chain().head().hash }));
    story.steps(5).await;
    assert_eq!((story.tip().await, story.db.reorgs().await), ("10".into(), String::new()));
}

#[tokio::test]
async fn two_writers_do_no_harm() {
    let mut story = Story::caught_up(5, "").await;
    let mut rival = boot(&story.prism, &story.config, &story.database, &Arc::default()).await.1;
    for round in 0..12 {
        story.node.update(|chain| chain.reorg(round % 3, 3));
        for _ in 0..3 {
            tokio::join!(story.follower.step(), rival.step());
        }
    }
    story.converge().await;
    assert_eq!(story.db.text("SELECT count(*) FROM reorgs").await, "8");
}

#[tokio::test]
async fn an_orphan_that_a_cache_keeps_serving_is_rolled_back_once() {
    let mut story = Story::caught_up(9, "").await;
    story.node.update(|chain| chain.mine_block(Vec::new()));
    story.converge().await;
    let cached = Fault::always(Effect::Backend(story.node.chain()));
    story.node.inject(cached.when(|params| *params == serde_json::json!(["0xa", true])));
    story.node.update(|chain| chain.reorg(1, 2));
    story.steps(10).await;
    story.node.heal();
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "parent_hash:9+1");
}
