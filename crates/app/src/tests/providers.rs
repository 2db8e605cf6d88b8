//! Load balancers, limits and failover.

use std::time::Duration;

use prism_domain::internal::Activity;
use prism_testkit::{BatchRefusal, Effect, Fault, SimChain, SimNode, Traffic};
use serde_json::{Value, json};

use super::story::{Story, chain};

const BLOCK: &str = "eth_getBlockByNumber";
const RECEIPTS: &str = "eth_getBlockReceipts";
const ONE_RECEIPT: &str = "eth_getTransactionReceipt";

fn mine_busy(chain: &mut SimChain) {
    chain.traffic = Traffic::Mainnet;
    chain.mine(1);
    chain.traffic = Traffic::Varied;
}

fn with_logs(receipts: &mut Value) -> &mut Value {
    receipts
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|receipt| receipt["logs"][0]["topics"][2].is_string())
        .unwrap()
}

/// A story at block 3, whose node has a busy block 4 and answers for its receipts with `effect`,
/// and for a single receipt with null.
async fn receipts_spoiled_by(effect: Effect, settings: &str) -> Story {
    let story = Story::caught_up(3, settings).await;
    story.node.update(mine_busy);
    story.node.inject(Fault::on(RECEIPTS, effect));
    story.node.inject(Fault::on(ONE_RECEIPT, Effect::Result(Value::Null)));
    story
}

#[tokio::test]
async fn spoiled_receipts_are_never_stored_and_are_fetched_again() {
    let other_block = json!(format!("0x{}", "ab".repeat(32)));
    let other_hash = other_block.clone();
    let cases = [
        (Effect::Result(Value::Null), "does not serve the receipts of block 4"),
        (Effect::Result(json!([])), "have no receipt"),
        (Effect::edit(|receipts| drop(receipts.as_array_mut().unwrap().pop())), "1 of block 4's"),
        (Effect::edit(|receipts| receipts[1] = receipts[0].clone()), "has two receipts"),
        (
            Effect::edit(move |receipts| receipts[5]["blockHash"] = other_block.clone()),
            "names block 0xabab",
        ),
        (
            Effect::edit(move |receipts| {
                with_logs(receipts)["logs"][0]["blockHash"] = other_hash.clone()
            }),
            "names block 0xabab",
        ),
        (
            Effect::edit(|receipts| {
                receipts.as_array_mut().unwrap().iter_mut().for_each(|r| r["logs"] = json!([]))
            }),
            "bloom shows logs",
        ),
    ];
    for (effect, complaint) in cases {
        let mut story = receipts_spoiled_by(effect, "").await;
        let condition = story.complains_of(complaint).await;
        assert_eq!((condition.block, condition.endpoint), (Some(4), Some(story.node.url())));
        assert_eq!(story.tip().await, "3");
        story.node.heal();
        story.converge().await;
    }
}

#[tokio::test]
async fn a_receipt_that_is_left_out_is_fetched_alone() {
    let mut story = Story::caught_up(3, "").await;
    story.node.update(mine_busy);
    let all_but_one = Effect::edit(|receipts| drop(receipts.as_array_mut().unwrap().remove(7)));
    story.node.inject(Fault::on(RECEIPTS, all_but_one));
    story.converge().await;
    assert_eq!(story.node.calls(ONE_RECEIPT), [json!([story.node.chain().head().tx_hashes[7]])]);
}

#[tokio::test]
async fn a_method_that_hangs_is_replaced() {
    let mut story = Story::new(chain(40), "request_timeout_ms: 300").await;
    story.node.inject(Fault::on(RECEIPTS, Effect::Hang));
    story.complains_of("eth_getBlockReceipts: no answer within").await;
    story.converge().await;
}

#[tokio::test]
async fn answers_are_kept_through_a_rate_limit_that_outlasts_the_repeats() {
    let mut story = Story::caught_up(3, "").await;
    story.node.inject(Fault::on(RECEIPTS, Effect::error(-32601, "")));
    story.node.update(mine_busy);
    let hashes = story.node.chain().head().tx_hashes.clone();
    let last = Fault::on(ONE_RECEIPT, Effect::error(429, "")).with_param(json!(hashes.last()));
    story.node.inject(last.times(7));
    story.converge().await;
    let calls = story.node.calls(ONE_RECEIPT);
    assert_eq!(calls.iter().filter(|params| params[0] == json!(hashes[1])).count(), 1);
}

#[tokio::test]
async fn blocks_fetched_beyond_one_that_fails_are_kept() {
    let mut story = Story::new(chain(12), "").await;
    story.node.inject(Fault::on(BLOCK, Effect::Result(Value::Null)).with_param("0x3"));
    story.complains_of("does not serve block 3 yet").await;
    story.node.heal();
    story.converge().await;
    let calls = story.node.calls(BLOCK);
    assert_eq!(calls.iter().filter(|params| **params == json!(["0x9", true])).count(), 1);
}

#[tokio::test]
async fn gas_is_cross_checked_on_ethereum() {
    let mut chain = chain(0);
    chain.chain_id = 1;
    mine_busy(&mut chain);
    let mut story = Story::new(chain, "").await;
    story.node.inject(Fault::on(
        RECEIPTS,
        Effect::edit(|receipts| receipts[0]["gasUsed"] = "0x1".into()),
    ));
    story.complains_of("block 1's receipts use").await;
}

#[tokio::test]
async fn proof_catches_an_altered_amount() {
    let forge = Effect::edit(|receipts| {
        with_logs(receipts)["logs"][0]["data"] = format!("0x{}", "77".repeat(32)).into()
    });
    let mut story = receipts_spoiled_by(forge, "integrity: proof").await;
    story.complains_of("don't hash to its receiptsRoot").await;
    assert_eq!(story.tip().await, "3");
    story.node.heal();
    story.converge().await;
}

#[tokio::test]
async fn a_rival_block_for_one_call_leaves_no_trace() {
    for (method, nth_param) in [(BLOCK, Some("0xa")), (BLOCK, Some("latest")), (RECEIPTS, None)] {
        let mut story = Story::caught_up(9, "").await;
        let mut rival = (*story.node.chain()).clone();
        rival.mine(1);
        story.node.update(mine_busy);
        let fault = Fault::on(method, Effect::Backend(rival.into())).times(1);
        story.node.inject(nth_param.map_or(fault.clone(), |param| fault.with_param(param)));
        story.step().await;
        story.node.update(|chain| chain.mine(1));
        story.converge().await;
        assert_eq!(story.node.faults_left(), 0);
    }
}

#[tokio::test]
async fn a_null_block_is_waited_for() {
    let mut story = Story::new(chain(12), "").await;
    story.node.inject(Fault::on(BLOCK, Effect::Result(Value::Null)).with_param("0xa").times(5));
    assert_eq!(story.complains_of("does not serve block 10 yet").await.block, Some(10));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "");
}

#[tokio::test]
async fn receipts_fall_back_to_number_and_then_to_each_transaction() {
    let mut story = Story::caught_up(3, "").await;
    let by_hash = |params: &Value| params[0].as_str().unwrap().len() == 66;
    story.node.inject(
        Fault::on(RECEIPTS, Effect::error(-32602, "invalid argument 0: hex number > 64 bits"))
            .when(by_hash),
    );
    story.node.update(mine_busy);
    story.converge().await;
    assert_eq!(story.node.calls(RECEIPTS).last(), Some(&json!(["0x4"])));

    let mut rival = (*story.node.chain()).clone();
    rival.mine(1);
    story.node.update(mine_busy);
    story.node.inject(Fault::on(RECEIPTS, Effect::Backend(rival.into())));
    story.complains_of("inconsistent answer").await;

    story.node.heal();
    story.node.inject(Fault::on(RECEIPTS, Effect::error(-32601, "the method does not exist")));
    story.converge().await;
    let before = story.node.calls(RECEIPTS).len();
    story.node.update(|chain| chain.mine(100));
    story.converge().await;
    let asked = story.node.calls(RECEIPTS).len() - before;
    assert!(asked <= 12, "the method that works is remembered, yet {asked} calls went to another");
}

#[tokio::test]
async fn refused_batches_are_split_down_to_single_calls() {
    for (limit, refusal) in [
        (3, BatchRefusal::BareError),
        (3, BatchRefusal::OneElement),
        (3, BatchRefusal::PerItem),
        (0, BatchRefusal::BareError),
    ] {
        let mut story = Story::caught_up(40, "").await;
        story.node.inject(Fault::always(Effect::BatchLimit(limit, refusal)));
        story.node.inject(Fault::on(RECEIPTS, Effect::error(-32601, "")));
        story.node.update(|chain| chain.reorg(30, 31));
        story.converge().await;
        assert_eq!(story.db.reorgs().await, "parent_hash:10+30");
    }
}

#[tokio::test]
async fn a_shallow_fork_costs_few_headers_and_a_deep_one_few_requests() {
    for (depth, most_calls, most_requests) in [(1, 5, 2), (3, 5, 2), (150, 201, 8)] {
        let mut story = Story::caught_up(200, "finality: 1000").await;
        story.node.update(|chain| chain.reorg(depth, depth + 1));
        let (calls, requests) = (story.node.calls(BLOCK).len(), story.node.requests());
        story.step().await;
        assert_eq!(story.db.reorgs().await, format!("parent_hash:{}+{depth}", 200 - depth));
        assert!(story.node.calls(BLOCK).len() - calls <= most_calls, "{depth}");
        assert!(story.node.requests() - requests <= most_requests, "{depth}");
    }
}

#[tokio::test]
async fn retry_after_silences_the_endpoint_and_is_reported() {
    let mut story = Story::caught_up(3, "").await;
    story
        .node
        .inject(Fault::always(Effect::Http(429, Some(200), "Too Many Requests".into())).times(1));
    story.complains_of("rate limited (eth_getBlockByNumber: HTTP 429 Too Many Requests").await;
    let before = story.node.requests();
    story.steps(10).await;
    assert_eq!(story.node.requests(), before);
}

#[tokio::test]
async fn a_backfill_makes_two_calls_a_block_and_an_idle_poll_one() {
    let mut story = Story::caught_up(50, "").await;
    assert_eq!(story.node.calls(RECEIPTS).len(), 51);
    assert_eq!(story.node.calls(BLOCK).iter().filter(|params| params[1] == true).count(), 51);

    let before = story.node.requests();
    story.steps(10).await;
    // One more if the occasional question about finality fell due.
    assert!((10..=11).contains(&(story.node.requests() - before)));
}

#[tokio::test]
async fn an_unanswered_call_is_given_up_and_a_slow_endpoint_is_not() {
    let mut story = Story::new(chain(5), "request_timeout_ms: 50").await;
    story.node.inject(Fault::always(Effect::Hang).times(1));
    story.complains_of("no answer within").await;
    story.node.inject(Fault::always(Effect::Delay(Duration::from_millis(150))));
    story.converge().await;
}

#[tokio::test]
async fn an_oversized_or_deeply_nested_reply_is_refused() {
    let mut story = Story::caught_up(3, "").await;
    story.node.inject(Fault::always(Effect::Http(200, None, " ".repeat(17 << 20))));
    story.complains_of("the reply is over 16 MiB").await;
    story.node.heal();
    story.node.inject(Fault::always(Effect::Http(200, None, "[".repeat(1 << 20))));
    story.complains_of("unreadable reply").await;
    story.node.heal();
    story.converge().await;
}

#[tokio::test]
async fn a_bad_endpoint_is_left_and_later_used_again() {
    let frozen = Effect::Backend(chain(5).into());
    let lying = Fault::on(RECEIPTS, Effect::Result(json!([])));
    for fault in [
        Fault::always(Effect::Http(502, None, String::new())),
        Fault::always(Effect::Hang),
        Fault::always(frozen),
        lying,
    ] {
        let preferred = SimNode::start(chain(5)).await.unwrap();
        let mut story = Story::caught_up(
            5,
            &format!("rpc: [{}, ${{NODE}}], request_timeout_ms: 300", preferred.url()),
        )
        .await;
        preferred.inject(fault);
        for node in [&preferred, &story.node] {
            node.update(mine_busy);
        }
        story.converge().await;

        preferred.heal();
        preferred.update(|chain| chain.mine(1));
        story.step_until(|story, _| story.follower.position().unwrap().next_block() == 8).await;
    }
}

#[tokio::test]
async fn endpoints_that_are_down_or_on_another_chain_are_passed_over() {
    let (down, mut other) = (SimNode::start(chain(9)).await.unwrap(), SimChain::new(9));
    down.inject(Fault::always(Effect::Hang));
    (other.chain_id, _) = (5, other.mine(50));
    let other = SimNode::start(other).await.unwrap();
    let settings = format!(
        "chain_id: 31337, request_timeout_ms: 300, rpc: [{}, {}, ${{NODE}}]",
        down.url(),
        other.url()
    );
    Story::caught_up(9, &settings).await;
    assert_eq!(other.calls(BLOCK), [Value::Null; 0]);
}

#[tokio::test]
async fn a_backup_on_a_side_branch_finalizes_none_of_it() {
    let mut main = chain(89);
    let mut side = main.clone();
    (main.finalized, side.finalized) = (Some(100), Some(80));
    main.mine(31);
    side.reorg(1, 22);
    let backup = SimNode::start(side).await.unwrap();
    let mut story = Story::new(
        main,
        &format!("rpc: [${{NODE}}, {}], reorg_handling: {{ window_size: 4 }}", backup.url()),
    )
    .await;
    let beyond_95 =
        |params: &Value| params[0].as_str().is_some_and(|id| id.len() == 4 && id > "0x5f");
    story.node.inject(Fault::on(BLOCK, Effect::Http(502, None, String::new())).when(beyond_95));
    let side_head = backup.chain().head().hash;
    story
        .step_until(|story, _| {
            story.follower.position().unwrap().tip.is_some_and(|tip| tip.hash == side_head)
        })
        .await;
    assert!(story.follower.position().unwrap().finalized <= Some(88));

    story.node.heal();
    story.converge().await;
}

#[tokio::test]
async fn a_tip_that_any_endpoint_serves_is_kept() {
    let faithful = SimNode::start(chain(10)).await.unwrap();
    let mut story = Story::caught_up(10, &format!("rpc: [${{NODE}}, {}]", faithful.url())).await;
    story.node.update(|chain| chain.reorg(1, 1));
    story.steps(10).await;
    assert_eq!(
        (story.step().await.activity, story.db.reorgs().await),
        (Activity::Waiting, String::new())
    );

    faithful.update(|chain| chain.reorg(1, 1));
    story.converge().await;
}

#[tokio::test]
async fn headers_are_sent_to_their_own_endpoint() {
    let story = Story::caught_up(
        1,
        "headers: { x-all: a }, rpc: { url: ${NODE}, headers: { authorization: Bearer b } }",
    )
    .await;
    assert_eq!(
        story.node.last_header("x-all").zip(story.node.last_header("authorization")),
        Some(("a".into(), "Bearer b".into()))
    );
}

#[tokio::test]
async fn a_preferred_endpoint_that_is_syncing_or_forks_below_finality_is_left() {
    let preferred = SimNode::start(chain(5)).await.unwrap();
    let mut story =
        Story::new(chain(40), &format!("finality: 3, rpc: [{}, ${{NODE}}]", preferred.url())).await;
    story.reach(Activity::Following).await;
    assert_eq!(story.tip().await, "40");

    preferred.update(|chain| chain.reorg(2, 45));
    story.restart().await;
    story.node.update(|chain| chain.mine(1));
    story.converge().await;
    assert_eq!(story.db.reorgs().await, "");
}

#[tokio::test]
async fn a_resting_archive_is_asked_for_what_a_pruned_endpoint_lacks() {
    let archive = SimNode::start(chain(28)).await.unwrap();
    archive.inject(Fault::on(BLOCK, Effect::Http(502, None, String::new())).times(2));
    let mut story = Story::new(chain(30), &format!("rpc: [${{NODE}}, {}]", archive.url())).await;
    story.node.inject(Fault::on(BLOCK, Effect::Result(Value::Null)).with_param("0x5"));
    story.converge().await;
}

#[tokio::test]
async fn a_start_above_the_head_is_explained() {
    Story::new(chain(3), "start_block: 9")
        .await
        .complains_of("has not come far enough for the start block")
        .await;
}
