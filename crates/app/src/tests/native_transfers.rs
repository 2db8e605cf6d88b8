//! `native_transfers` from a node whose traces can't be trusted.

use prism_domain::{Address, B256, U256};
use prism_testkit::{Effect, Fault, SimChain, SimTx, Traffic};
use serde_json::{Value, json};

use super::story::{Story, chain};

const TRACE: &str = "debug_traceBlockByHash";
const INDEX: &str = "index: [native_transfers]";
const ROWS: &str = "SELECT string_agg(concat_ws(' ', tx_index, transfer_index, cause, tx_hash IS NULL, from_address IS NULL, value), ', '
                    ORDER BY tx_index, transfer_index) FROM native_transfers";

pub(super) fn traced(length: u64) -> SimChain {
    let mut chain = chain(length);
    chain.has_traces = true;
    chain
}

/// Pays 100 wei to a contract, which sends 1 on.
fn payment(nonce: u64) -> SimTx {
    let (from, to, value) = (Traffic::account(50), Some(Traffic::account(51)), U256::from(100));
    SimTx { from, to, value, nonce, input: vec![1].into(), ..SimTx::default() }
}

async fn assert_right(story: &mut Story) {
    story.settle().await;
    story.db.assert_holds(&story.node.chain(), 0, &["native_transfers"]).await;
}

#[tokio::test]
async fn a_wrong_empty_or_foreign_trace_is_never_stored() {
    let edit = |pointer: &'static str, value: Value| {
        Effect::edit(move |all| *all.pointer_mut(pointer).unwrap() = value.clone())
    };
    let (stranger, item_error) =
        (json!(Address::repeat_byte(9)), json!({ "error": "execution timeout" }));
    let faults = [
        (Effect::Result(json!([])), "the trace of block"),
        (Effect::Result(Value::Null), "the trace of block"),
        (
            Effect::edit(|all| drop(all.as_array_mut().unwrap().pop())),
            "2 transactions and 1 traces",
        ),
        (Effect::edit(|all| all.as_array_mut().unwrap().reverse()), "names another transaction"),
        (edit("/1/txHash", json!(B256::ZERO)), "names another transaction"),
        (edit("/1", item_error), "execution timeout"),
        (edit("/0/result/from", stranger.clone()), "has another sender"),
        (edit("/0/result/to", stranger), "has another recipient"),
        (edit("/0/result/value", json!("0x65")), "has another value"),
        (
            Effect::edit(|all| all[0]["result"]["error"] = json!("out of gas")),
            "has another outcome",
        ),
        (
            edit("/0/result/calls/0", json!({ "type": "SELFDESTRUCT" })),
            "without its type or its sender",
        ),
        (edit("/0/result/calls/0/type", json!("AUTHCALL")), "an unknown type"),
    ];
    let mut story = Story::new(traced(2), INDEX).await;
    for (nonce, (effect, complaint)) in (0..).step_by(2).zip(faults) {
        assert_right(&mut story).await;
        let tip = story.tip().await;
        story.node.inject(Fault::on(TRACE, effect));
        story.node.update(|chain| chain.mine_block(vec![payment(nonce), payment(nonce + 1)]));
        story.complains_of(complaint).await;
        assert_eq!(story.tip().await, tip, "{complaint}");
        story.node.heal();
        story.restart().await;
    }
    assert_right(&mut story).await;
}

#[tokio::test]
async fn it_is_added_in_place_and_rolls_back() {
    let mut story = Story::new(traced(30), "index: [transactions]").await;
    story.settle().await;
    assert_eq!(story.node.calls(TRACE).len(), 0);
    story.reconfigure("index: [transactions, native_transfers]", "").await;
    story.node.update(|chain| chain.reorg(5, 8));
    assert_right(&mut story).await;
    assert_eq!(
        story.db.text("SELECT count(*) > 5 FROM native_transfers WHERE cause = 'call'").await,
        "true"
    );
}

#[tokio::test]
async fn withdrawals_and_mints_come_from_the_block() {
    // Gnosis pays its withdrawals in a token.
    for (chain_id, withdrawal) in [(10, ", 2 0 withdrawal t t 3000000000"), (100, "")] {
        let mut chain = traced(0);
        chain.chain_id = chain_id;
        chain.mine_block(vec![payment(0), SimTx { failed: true, ..payment(1) }]);
        let mut story = Story::new(chain, INDEX).await;
        let deposits = Effect::edit(|block| {
            let transactions = block["transactions"].as_array_mut().unwrap();
            if transactions.first().is_some_and(Value::is_object) {
                transactions
                    .iter_mut()
                    .for_each(|tx| (tx["type"], tx["mint"]) = (json!("0x7e"), json!("0x3e8")));
                let paid = |amount| json!({ "address": Traffic::account(1), "amount": amount });
                block["withdrawals"] = json!([paid("0x0"), paid("0x3")]);
            }
        });
        story.node.inject(Fault::on("eth_getBlockByNumber", deposits));
        story.settle().await;
        let own = "0 0 mint f t 1000, 0 1 transaction f f 100, 0 2 call f f 1, 1 0 mint f t 1000";
        assert_eq!(story.db.text(ROWS).await, format!("{own}{withdrawal}"));
    }
}

#[tokio::test]
async fn no_transaction_has_a_trace_that_stops_the_network_for_good() {
    let mut chain = traced(0);
    chain.mine_block(vec![payment(0)]);
    let mut story = Story::new(chain, INDEX).await;
    let bloat = Effect::edit(|all| all[0]["result"]["input"] = "0".repeat(130 << 20).into());
    story.node.inject(Fault::on(TRACE, bloat).with_param(json!(story.node.chain().head().hash)));
    assert_right(&mut story).await;

    story.node.heal();
    story.node.inject(Fault::on(TRACE, Effect::error(-32008, "Response is too big")));
    story.node.update(|chain| chain.mine_block(vec![payment(1), payment(2)]));
    let SimTx { from, to, .. } = payment(0);
    let paid = json!({ "type": "CALL", "from": to, "to": Traffic::account(1), "value": "0x1" });
    let root = json!({ "type": "CALL", "from": from, "to": to, "value": "0x64", "calls": [paid] });
    story.node.inject(Fault::on("debug_traceTransaction", Effect::Result(root.clone())).times(2));
    assert_right(&mut story).await;

    story.node.update(|chain| chain.mine_block(vec![payment(3), payment(4)]));
    let first = json!(story.node.chain().head().tx_hashes[0]);
    story.node.inject(
        Fault::on("debug_traceTransaction", Effect::error(-32008, "Response is too big"))
            .with_param(first),
    );
    story.node.inject(Fault::on("debug_traceTransaction", Effect::Result(root)));
    story.complains_of("`skip_checks: [traces]` goes on without").await;
    story.reconfigure(&format!("{INDEX}, skip_checks: [traces]"), "").await;
    story.settle().await;
    let kept = story.db.text(&format!("{ROWS} WHERE block_number = 3")).await;
    assert_eq!(kept, "0 0 transaction f f 100, 1 0 transaction f f 100, 1 1 call f f 1");
}
