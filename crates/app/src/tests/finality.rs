//! Which blocks are called final.

use prism_domain::{RollbackCause, internal::Activity};
use prism_testkit::{Effect, Fault, SimNode, Traffic};

use super::{
    expected_events::Kind,
    story::{Story, chain},
};

const WINDOW_OF_8: &str = "reorg_handling: { window_size: 8 }";

async fn finalized_at(story: &mut Story, block: u64) {
    story
        .step_until(|story, _| {
            story.follower.position().is_some_and(|at| at.finalized == Some(block))
        })
        .await;
}

#[tokio::test]
async fn without_the_tag_a_window_of_blocks_makes_final() {
    assert_eq!(Story::caught_up(30, WINDOW_OF_8).await.finalized().await, "22");
    assert_eq!(Story::caught_up(30, "finality: 5").await.finalized().await, "25");
    assert_eq!(
        Story::caught_up(30, "finality: safe, reorg_handling: { window_size: 8 }")
            .await
            .finalized()
            .await,
        ""
    );
}

#[tokio::test]
async fn once_the_tag_was_served_its_absence_stalls_finality() {
    let mut story = Story::new(chain(30), WINDOW_OF_8).await;
    story.node.update(|chain| chain.finalized = Some(10));
    finalized_at(&mut story, 10).await;

    story.node.update(|chain| {
        chain.finalized = None;
        chain.mine(20);
    });
    story.restart().await;
    story.complains_of("finality is stalled").await;
    assert_eq!((story.tip().await, story.finalized().await), ("50".into(), "10".into()));
}

#[tokio::test]
async fn an_outage_is_not_taken_for_a_chain_without_the_tag() {
    let mut story = Story::new(chain(30), WINDOW_OF_8).await;
    story.node.inject(
        Fault::on(
            "eth_getBlockByNumber",
            Effect::error(-32603, "internal error, please contact support"),
        )
        .with_param("finalized"),
    );
    story.complains_of("finality is stalled").await;
    assert_eq!((story.tip().await, story.finalized().await), ("30".into(), String::new()));
}

#[tokio::test]
async fn a_finalized_hash_of_another_branch_finalizes_nothing() {
    let mut story = Story::new(chain(30), "").await;
    let mut other = (*story.node.chain()).clone();
    other.reorg(20, 20);
    other.finalized = Some(25);
    story.node.inject(
        Fault::on("eth_getBlockByNumber", Effect::Backend(other.into())).with_param("finalized"),
    );
    story.complains_of("at block 25 is not the stored one").await;
    assert_eq!(story.finalized().await, "");
}

#[tokio::test]
async fn a_stale_head_below_the_finalized_block_buries_nothing() {
    let mut story = Story::new(chain(30), WINDOW_OF_8).await;
    let stale = story.node.chain();
    story.node.update(|chain| {
        chain.reorg(20, 60);
        chain.finalized = Some(60);
    });
    story
        .node
        .inject(Fault::always(Effect::Backend(stale)).when(|params| params[0] != "finalized"));
    story.reach(Activity::Following).await;
    assert_eq!(story.finalized().await, "");
    story.node.heal();
    story.converge().await;
}

#[tokio::test]
async fn an_end_block_becomes_final_through_the_headers_above_it() {
    for (node_finalized, stored) in [(25, "20"), (90, "20"), (15, "15")] {
        let mut story =
            Story::new(chain(100), "end_block: 20, reorg_handling: { window_size: 8 }").await;
        story.node.update(|chain| chain.finalized = Some(node_finalized));
        story.reach(Activity::Finished).await;
        assert_eq!((story.tip().await, story.finalized().await), ("20".into(), stored.into()));
    }
}

#[tokio::test]
async fn only_a_manual_rollback_lowers_the_marker() {
    let mut story = Story::new(chain(30), "").await;
    story.node.update(|chain| chain.finalized = Some(20));
    finalized_at(&mut story, 20).await;
    story.node.update(|chain| chain.finalized = Some(12));
    story.restart().await;
    story.converge().await;
    assert_eq!(story.finalized().await, "20");

    story.store().deleter.delete_above_block(5, RollbackCause::Manual).await.unwrap();
    assert_eq!(story.finalized().await, "5");
    finalized_at(&mut story, 12).await;
}

#[tokio::test]
async fn one_null_tag_does_not_finalize_by_depth() {
    let mut story = Story::new(chain(30), WINDOW_OF_8).await;
    story.node.update(|chain| chain.finalized = Some(10));
    story.node.inject(Fault::always(Effect::Result(().into())).with_param("finalized").times(2));
    story.converge().await;
    assert_eq!(story.finalized().await, "10");
}

#[tokio::test]
async fn finality_that_outruns_the_polled_head_is_proven_by_ancestry() {
    let mut story = Story::new(chain(30), "").await;
    story.node.inject(Fault::always(Effect::Backend(story.node.chain())).with_param("latest"));
    story.node.update(|chain| {
        chain.mine(2);
        chain.finalized = Some(32);
    });
    finalized_at(&mut story, 30).await;
}

const BLOCK: &str = "eth_getBlockByNumber";
const SKIPPING: &str = "index: [], reorg_handling: { window_size: 30 }";

/// Fails unless the finalized block, if there is one, is on the node's chain and final there.
async fn assert_final_is_final(story: &Story) {
    let (chain, finalized) = (story.node.chain(), story.follower.position().unwrap().finalized);
    assert!(finalized <= chain.finalized, "{finalized:?} is final too soon");
    for block in story.store().blocks.hashes(0..=finalized.unwrap_or(0)).await.unwrap() {
        assert_eq!(block.hash, chain.block(block.number).unwrap().hash, "{block} is an orphan");
    }
}

#[tokio::test]
async fn a_backend_on_a_dead_branch_gets_no_orphan_called_final() {
    // The branch ends below the finalized block, or above it.
    for dead_head in [395, 405] {
        let mut dead = chain(dead_head - 10);
        let mut live = dead.clone();
        dead.mine(10);
        live.traffic = Traffic::Empty;
        live.mine(430 - dead_head);
        live.finalized = Some(400);
        let mut story = Story::new(live, SKIPPING).await;
        let stuck = Fault::on(BLOCK, Effect::Backend(dead.into()));
        story.node.inject(stuck.when(|params| params[0] != "finalized"));
        for _ in 0..6 {
            story.step().await;
            assert_final_is_final(&story).await;
        }
        story.node.heal();
        story.catch_up().await;
        assert_final_is_final(&story).await;
    }
}

#[tokio::test]
async fn a_finalized_number_above_the_head_does_not_make_the_head_final() {
    let mut chain = chain(400);
    chain.finalized = Some(380);
    let mut story = Story::new(chain, SKIPPING).await;
    let far_ahead = Effect::edit(|block| block["number"] = "0xffffff".into());
    story.node.inject(Fault::on(BLOCK, far_ahead).with_param("finalized").times(1));
    story.catch_up().await;
    assert_final_is_final(&story).await;
    story.node.update(|chain| chain.reorg(2, 3));
    story.catch_up().await;
}

#[tokio::test]
async fn nor_does_it_make_final_what_a_window_buries() {
    let mut chain = chain(30);
    chain.finalized = Some(2);
    // Far enough from the head that its blocks count as a backfill's.
    let contract = Kind::Coin.config("start_block: 0, reorg_safe_distance: 10");
    let network = "reorg_handling: { enabled: false, window_size: 8 }";
    let mut story = Story::with(chain, network, &format!("contracts: {contract}")).await;
    let far_ahead = Effect::edit(|block| block["number"] = "0xffffff".into());
    story.node.inject(Fault::on(BLOCK, far_ahead).with_param("finalized"));
    story
        .step_until(|story, _| story.follower.position().is_some_and(|at| at.next_block() == 21))
        .await;
    assert_final_is_final(&story).await;

    story.node.heal();
    story.node.update(|chain| chain.finalized = Some(25));
    finalized_at(&mut story, 12).await;
}

#[tokio::test]
async fn a_dead_branch_longer_than_the_window_is_not_skipped_to_either() {
    let mut dead = chain(340);
    let mut live = dead.clone();
    dead.mine(60);
    live.traffic = Traffic::Empty;
    live.mine(90);
    live.finalized = Some(420);
    let mut story = Story::new(live, SKIPPING).await;
    let stuck = Fault::on(BLOCK, Effect::Backend(dead.into()));
    story.node.inject(stuck.when(|params| params[0] != "finalized"));
    for _ in 0..3 {
        story.step().await;
        assert_final_is_final(&story).await;
    }
}

fn far_head() -> Fault {
    let far = Effect::edit(|block| block["number"] = 1_000_000_000.into());
    Fault::on(BLOCK, far).with_param("latest")
}

#[tokio::test]
async fn a_head_that_no_block_backs_is_not_believed() {
    let liar = SimNode::start(chain(9)).await.unwrap();
    liar.inject(far_head().times(2));
    let mut story =
        Story::new(chain(9), &format!("rpc: {}, start_block: latest", liar.url())).await;
    story.catch_up().await;
    liar.inject(far_head());
    story.complains_of("the blocks that lead to its head, 1000000000").await;
    assert_eq!(story.db.text("SELECT start_block || ' ' || head_block FROM networks").await, "9 9");
}

#[tokio::test]
async fn nor_does_a_stream_start_there() {
    let stream = "streams: { type: sim, include: blocks, start_block: latest }";
    let mut story = Story::with(chain(9), "", stream).await;
    story.catch_up().await;
    story.node.inject(far_head());
    story.complains_of("its head, 1000000000").await;
    story.relays[0].step().await.unwrap();
    assert_eq!(story.db.text("SELECT next_block FROM stream_cursors").await, "10");
}

#[tokio::test]
async fn nor_is_a_spare_endpoints() {
    let (mut chain, spare) = (chain(9), SimNode::start(chain(9)).await.unwrap());
    chain.finalized = Some(7);
    spare.inject(far_head());
    let mut story = Story::new(chain, &format!("rpc: [${{NODE}}, {}]", spare.url())).await;
    story.catch_up().await;
    assert_eq!(
        story.db.text("SELECT head_block || ' ' || finalized_block FROM networks").await,
        "9 7"
    );
    assert_eq!(story.source.health()[0].1, None);
}

#[tokio::test]
async fn events_below_a_first_block_that_is_an_orphan_are_not_made_final() {
    let mut dead = chain(20);
    dead.finalized = Some(5);
    let contract = format!("contracts: [{}]", Kind::Any.config("start_block: 0"));
    let mut story = Story::with(dead.clone(), "start_block: latest", &contract).await;
    story.settle().await;
    story.node.update(|chain| {
        chain.reorg(10, 8);
        chain.finalized = Some(15);
    });
    let stuck = Fault::on(BLOCK, Effect::Backend(dead.into()));
    story.node.inject(stuck.when(|params| params[0] != "finalized"));
    story.restart().await;
    story.steps(3).await;
    assert_eq!(story.finalized().await, "5");
}
