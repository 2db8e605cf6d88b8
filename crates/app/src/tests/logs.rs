//! `eth_getLogs` that is limited, late or wrong.

use prism_domain::internal::Activity;
use prism_testkit::{Effect, Fault, Traffic};
use serde_json::{Value, json};

use super::{
    contracts::{EVENTS_ONLY, LOGS, assert_events, indexing, long_chain},
    expected_events::Kind::{Any, Coin, Pool},
    story::chain,
};

fn bound(params: &Value, name: &str) -> u64 {
    params[0][name].as_str().map_or(0, |number| u64::from_str_radix(&number[2..], 16).unwrap())
}

#[tokio::test]
async fn ranges_adapt_to_a_limit_however_it_is_worded() {
    for refusal in [
        "this block range should work: [0x0, 0x9]",
        "this block range should work: [0x999, 0x1]",
        "nope",
    ] {
        let mut story = indexing(long_chain(), EVENTS_ONLY, Any, "").await;
        let too_wide = |params: &Value| bound(params, "toBlock") - bound(params, "fromBlock") >= 20;
        story.node.inject(Fault::on(LOGS, Effect::error(-32000, refusal)).when(too_wide));
        assert_events(&mut story, Any, 0, 0).await;
        let calls = story.node.calls(LOGS);
        assert!(
            calls.iter().filter(|params| too_wide(params)).count() * 3 < calls.len(),
            "the limit is remembered"
        );
    }
}

#[tokio::test]
async fn a_lagging_backends_short_answer_is_completed() {
    let mut lagging = chain(100);
    lagging.fork(20);
    let mut story = indexing(chain(100), EVENTS_ONLY, Coin, "").await;
    story.node.inject(Fault::on(LOGS, Effect::Backend(lagging.into())));
    assert_events(&mut story, Coin, 0, 0).await;

    let mut story = indexing(long_chain(), EVENTS_ONLY, Any, "").await;
    story.node.inject(Fault::on(LOGS, Effect::Result(json!([]))));
    assert_events(&mut story, Any, 0, 0).await;
}

#[tokio::test]
async fn a_pruned_nodes_silence_is_not_taken_for_no_logs() {
    let mut story = indexing(long_chain(), EVENTS_ONLY, Any, "").await;
    let chain = story.node.chain();
    let is_old = move |params: &Value| {
        let ids = chain.blocks()[..100].iter().flat_map(|block| {
            [json!(block.hash), json!(format!("{:#x}", block.number))]
                .into_iter()
                .chain(block.tx_hashes.iter().map(|it| json!(it)))
        });
        ids.into_iter().any(|id| id == params[0])
    };
    for method in ["eth_getBlockReceipts", "eth_getTransactionReceipt"] {
        let pruned = Effect::error(4444, "pruned history unavailable");
        story.node.inject(Fault::on(method, pruned).when(is_old.clone()));
    }
    story.node.inject(Fault::on(LOGS, Effect::Result(json!([]))));
    story.catch_up().await;
    let progress = story.backfill_step().await;
    assert!(progress.trouble.unwrap().reason.unwrap().contains("pruned history"));
    assert!(progress.covered.is_empty());
}

#[tokio::test]
async fn an_endpoint_left_behind_on_a_dead_branch_fills_no_skipped_block() {
    let mut dead = chain(0);
    dead.traffic = Traffic::Mainnet;
    dead.mine(3);
    let spare = prism_testkit::SimNode::start(dead).await.unwrap();
    let settings = format!("{EVENTS_ONLY}, rpc: [${{NODE}}, {}]", spare.url());
    let mut story = indexing(long_chain(), &settings, Any, "").await;
    story.catch_up().await;
    story.node.inject(Fault::on(LOGS, Effect::Http(429, Some(200), String::new())));
    assert!(story.backfill_step().await.covered.is_empty());
    assert_eq!(spare.calls(LOGS), [Value::Null; 0]);
}

#[tokio::test]
async fn trouble_with_logs_does_not_pause_blocks() {
    let mut story = indexing(chain(30), EVENTS_ONLY, Coin, "").await;
    story.catch_up().await;
    story.node.inject(Fault::on(LOGS, Effect::Http(429, Some(200), String::new())));
    let trouble = story.backfill_step().await.trouble.unwrap();
    assert!(trouble.reason.unwrap().contains("rate limited"));
    story.node.update(|chain| chain.mine(3));
    assert_eq!(
        (story.step().await.activity, story.tip().await),
        (Activity::Following, "33".into())
    );
    assert_eq!(story.source.health()[0].1, None);
}

#[tokio::test]
async fn logs_come_from_another_endpoint_while_blocks_come_from_the_first() {
    let spare = prism_testkit::SimNode::start(chain(30)).await.unwrap();
    let settings = format!("{EVENTS_ONLY}, rpc: [${{NODE}}, {}]", spare.url());
    let mut story = indexing(chain(30), &settings, Coin, "").await;
    story.node.inject(Fault::on(LOGS, Effect::Http(429, Some(200), String::new())));
    assert_events(&mut story, Coin, 0, 0).await;
    assert_eq!(story.source.endpoint(), format!("{} (rpc 1)", story.node.url()));
}

#[tokio::test]
async fn a_bloom_of_earlier_blocks_hides_no_log() {
    let mut lagging = chain(60);
    lagging.fork(20);
    let mut story = indexing(chain(60), EVENTS_ONLY, Coin, "").await;
    let settles_earlier_blocks = Effect::edit(|block| {
        (block["settledHeight"], block["logsBloom"]) =
            ("0x1".into(), json!(alloy_primitives::Bloom::ZERO));
    });
    story.node.inject(Fault::on("eth_getBlockByNumber", settles_earlier_blocks));
    story.node.inject(Fault::on(LOGS, Effect::Backend(lagging.into())));
    assert_events(&mut story, Coin, 0, 0).await;
}

#[tokio::test]
async fn no_range_goes_past_the_endpoints_head_and_no_rival_log_is_stored() {
    let mut story = indexing(chain(40), EVENTS_ONLY, Any, "").await;
    story.catch_up().await;
    let ahead = story.node.update(|chain| chain.fork(10));
    story.restart().await;
    for _ in 0..6 {
        story.backfill_step().await;
    }
    assert_eq!(
        story.node.calls(LOGS).iter().map(|params| bound(params, "toBlock")).max(),
        Some(30)
    );

    let mut rival = (*story.node.chain()).clone();
    rival.mine(10);
    story.node.update(|chain| chain.restore(ahead));
    story.node.inject(Fault::on(LOGS, Effect::Backend(rival.into())).times(3));
    assert_events(&mut story, Any, 0, 0).await;
    assert_eq!(story.node.faults_left(), 0);
}

#[tokio::test]
async fn the_time_comes_from_the_header_when_logs_lack_it() {
    let mut story = indexing(long_chain(), EVENTS_ONLY, Coin, "").await;
    let undated = Effect::edit(|logs| {
        logs.as_array_mut().unwrap().iter_mut().for_each(|log| log["blockTimestamp"] = Value::Null)
    });
    story.node.inject(Fault::on(LOGS, undated));
    assert_events(&mut story, Coin, 0, 0).await;
}

#[tokio::test]
async fn an_answer_that_is_cut_off_without_an_error_leaves_no_hole() {
    for (kind, most, keeps_newest) in
        [(Any, 100, false), (Any, 50, true), (Coin, 3, false), (Pool, 10, true)]
    {
        let mut chain = long_chain();
        chain.traffic = Traffic::Mainnet;
        chain.mine(1);
        let mut story = indexing(chain, EVENTS_ONLY, kind, "").await;
        let cut_off = Effect::edit(move |logs| {
            let logs = logs.as_array_mut().unwrap();
            let excess = logs.len().saturating_sub(most);
            logs.drain(if keeps_newest { 0..excess } else { logs.len() - excess..logs.len() });
        });
        story.node.inject(Fault::on(LOGS, cut_off));
        assert_events(&mut story, kind, 0, 0).await;
    }
}

#[tokio::test]
async fn nor_does_one_that_is_cut_within_a_block_that_has_no_receipts() {
    let mut chain = chain(0);
    chain.traffic = Traffic::Mainnet;
    chain.mine(1);
    let mut story = indexing(chain, EVENTS_ONLY, Any, "").await;
    for method in ["eth_getBlockReceipts", "eth_getTransactionReceipt"] {
        story.node.inject(Fault::on(method, Effect::Result(Value::Null)));
    }
    story.node.inject(Fault::on(LOGS, Effect::edit(|it| it.as_array_mut().unwrap().truncate(100))));
    story.catch_up().await;
    let trouble = story.backfill_step().await.trouble.unwrap();
    assert!(trouble.reason.unwrap().contains("100 logs of block 1 may be cut off"));
    assert_eq!(story.db.text("SELECT count(*) FROM events.any_transfer").await, "0");
}

#[tokio::test]
async fn a_logs_position_is_that_of_its_transaction_in_the_block() {
    let mut story = indexing(long_chain(), EVENTS_ONLY, Any, "").await;
    // In every third block, the node counts two transactions that the block doesn't list.
    let miscount = Effect::edit(|logs| {
        for log in logs.as_array_mut().unwrap() {
            let number = |name: &str| u64::from_str_radix(&log[name].as_str().unwrap()[2..], 16);
            let unlisted = if number("blockNumber").unwrap() % 3 == 0 { 2 } else { 0 };
            log["transactionIndex"] = json!(number("transactionIndex").unwrap() + unlisted);
        }
    });
    story.node.inject(Fault::on(LOGS, miscount));
    assert_events(&mut story, Any, 0, 0).await;
}
