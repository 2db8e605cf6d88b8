//! Chains that depart from Ethereum.

use alloy_primitives::Bloom;
use prism_domain::{Address, B256, U256, internal::Activity};
use prism_testkit::{Effect, Fault, SimEvent, SimTx, Traffic};
use serde_json::{Value, json};

use super::story::{Story, chain};

const BLOCK: &str = "eth_getBlockByNumber";
const RECEIPTS: &str = "eth_getBlockReceipts";
const TRANSFERS: &str = "SELECT string_agg(tx_index || '/' || log_index, ' ' ORDER BY tx_index, log_index) FROM token_transfers";

fn payment(nonce: u64) -> SimTx {
    let (from, to) = (Traffic::account(1), Traffic::account(2));
    let events =
        vec![SimEvent::Erc20 { token: Traffic::token(0), from, to, amount: U256::from(nonce) }];
    SimTx { from, to: Some(to), nonce, events, ..SimTx::default() }
}

/// Chain `chain_id`, whose block 1 holds three payments.
async fn three_payments(chain_id: u64, settings: &str) -> Story {
    let mut chain = chain(0);
    chain.chain_id = chain_id;
    chain.mine_block((1..=3).map(payment).collect());
    Story::new(chain, settings).await
}

fn edit_transactions(story: &Story, edit: impl Fn(&mut Value) + Send + Sync + 'static) {
    let effect = Effect::edit(move |block| edit(&mut block["transactions"]));
    story.node.inject(Fault::on(BLOCK, effect).when(|params| *params == json!(["0x1", true])));
}

fn edit_receipts(story: &Story, edit: impl Fn(&mut Vec<Value>) + Send + Sync + 'static) {
    let effect = Effect::edit(move |receipts| {
        if let Some(receipts) = receipts.as_array_mut().filter(|receipts| !receipts.is_empty()) {
            edit(receipts);
        }
    });
    story.node.inject(Fault::on(RECEIPTS, effect));
}

async fn column(story: &Story, column: &str) -> String {
    story.db.text(&format!("SELECT string_agg(coalesce({column}::text, '-'), ' ' ORDER BY tx_index) FROM transactions")).await
}

#[tokio::test]
async fn unknown_types_and_missing_fields_are_stored_as_they_come() {
    let mut story = three_payments(10, "").await;
    edit_transactions(&story, |txs| {
        txs[0] = json!({ "hash": txs[0]["hash"], "type": "0x7e", "from": txs[0]["from"], "value": "0x5", "mint": "0x1" });
        txs[1] = json!({ "hash": txs[1]["hash"], "type": "0x76", "calls": [{ "to": null }] });
        txs[2]["type"] = "0xfe01".into();
    });
    edit_receipts(&story, |receipts| {
        receipts[0]["effectiveGasPrice"] = json!(U256::from(1) << 200);
        receipts[1]["status"] = "0x0".into();
        (receipts[2]["gasUsed"], receipts[2]["effectiveGasPrice"]) = ("0x0".into(), Value::Null);
    });
    story.catch_up().await;

    assert_eq!(column(&story, "tx_type").await, "126 118 65025");
    assert_eq!(column(&story, "value").await, "5 - 0");
    let two_to_the_200 = "1606938044258990275541962092341162602522202993782792835301376";
    assert_eq!(
        column(&story, "effective_gas_price").await,
        format!("{two_to_the_200} 8000000000 -")
    );
    assert_eq!(story.db.text(TRANSFERS).await, "0/0 1/1 2/2", "a failed transaction's logs count");
}

#[tokio::test]
async fn an_unknown_status_is_no_failure() {
    let mut story = three_payments(1, "").await;
    edit_receipts(&story, |receipts| {
        receipts[0].as_object_mut().unwrap().remove("status");
        (receipts[0]["root"], receipts[1]["status"]) = (json!(B256::ZERO), Value::Null);
    });
    story.catch_up().await;
    assert_eq!(column(&story, "success").await, "- - true");
    assert_eq!(story.db.text("SELECT count(*) FROM failed_transactions").await, "0");
}

#[tokio::test]
async fn log_indexes_may_restart_or_be_huge_and_positions_may_have_gaps() {
    let mut story = three_payments(30, "").await;
    edit_receipts(&story, |receipts| {
        receipts[1]["logs"][0]["logIndex"] = "0x0".into();
        (receipts[2]["logs"][0]["logIndex"], receipts[2]["transactionIndex"]) =
            ("0xffffffff".into(), "0x9".into());
        receipts.reverse();
    });
    story.catch_up().await;
    assert_eq!(story.db.text(TRANSFERS).await, "0/0 1/0 2/4294967295");
}

#[tokio::test]
async fn a_hash_may_repeat_in_another_block() {
    let mut story = three_payments(31337, "").await;
    story.node.update(|chain| chain.mine_block(vec![payment(1)]));
    story.converge().await;
    assert_eq!(
        story.db.text("SELECT count(*) || ' ' || count(DISTINCT tx_hash) FROM transactions").await,
        "4 3"
    );
}

/// A copy of `log` that the chain itself emitted, under `tx_hash`.
fn system_log(log: &Value, tx_hash: Value) -> Value {
    let mut log = log.clone();
    (log["transactionHash"], log["logIndex"]) = (tx_hash, "0x3".into());
    log
}

fn add_state_sync_receipt(receipts: &mut Vec<Value>) {
    let hash = json!(B256::repeat_byte(0x55));
    let logs = [system_log(&receipts[0]["logs"][0], hash.clone())];
    receipts.push(json!({ "transactionHash": hash, "blockHash": receipts[0]["blockHash"], "gasUsed": "0x0", "logs": logs }));
}

#[tokio::test]
async fn a_gasless_system_receipt_is_admitted_on_any_chain_that_may_have_one() {
    for chain_id in [137, 42220, 999, 777] {
        let mut story = three_payments(chain_id, "integrity: proof").await;
        edit_receipts(&story, add_state_sync_receipt);
        story.catch_up().await;
        assert_eq!(
            (story.db.text(TRANSFERS).await, column(&story, "nonce").await),
            ("0/0 1/1 2/2 3/3".into(), "1 2 3".into())
        );
    }
}

#[tokio::test]
async fn a_block_without_transactions_may_have_several_system_receipts() {
    let mut story = three_payments(777, "").await;
    let empty = Effect::edit(|block| {
        (block["transactions"], block["logsBloom"]) = (json!([]), json!(Bloom::ZERO));
    });
    story.node.inject(Fault::on(BLOCK, empty));
    edit_receipts(&story, |receipts| {
        receipts.iter_mut().for_each(|it| it["gasUsed"] = "0x0".into())
    });
    story.catch_up().await;
    assert_eq!(story.db.text(TRANSFERS).await, "0/0 1/1 2/2");
}

fn edit_header(story: &Story, fields: Value) {
    let effect = Effect::edit(move |block| {
        block.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    });
    story.node.inject(Fault::on(BLOCK, effect));
}

/// A bloom with one bit, which none of the three payments sets.
fn foreign_bloom() -> Bloom {
    Bloom::with_last_byte(1)
}

#[tokio::test]
async fn a_header_says_which_checks_hold_whatever_the_chain_id() {
    let glamsterdam =
        json!({ "gasUsed": "0x7", "slotNumber": "0x1", "blockAccessListHash": B256::ZERO });
    let avalanche = json!({
        "settledHeight": "0x0", "gasUsed": "0x7", "logsBloom": foreign_bloom(), "receiptsRoot": B256::ZERO,
    });
    for fields in [glamsterdam, avalanche, json!({ "logsBloom": "0x" })] {
        for chain_id in [1, 43114, 777] {
            let mut story = three_payments(chain_id, "integrity: proof").await;
            edit_header(&story, fields.clone());
            story.catch_up().await;
            assert_eq!(story.db.text(TRANSFERS).await, "0/0 1/1 2/2", "{fields} on {chain_id}");
        }
    }
}

#[tokio::test]
async fn a_zero_topic_may_be_spelled_short() {
    let mut chain = chain(0);
    let (token, from, to) = (Traffic::token(0), Address::ZERO, Traffic::account(2));
    let events = vec![SimEvent::Erc20 { token, from, to, amount: U256::from(1) }];
    chain.mine_block(vec![SimTx { events, ..payment(1) }]);
    let mut story = Story::new(chain, "integrity: proof").await;
    edit_receipts(&story, |receipts| receipts[0]["logs"][0]["topics"][1] = "0x".into());
    story.converge().await;
}

#[tokio::test]
async fn a_failed_check_gives_the_line_that_turns_it_off() {
    type Spoil = fn(&Story);
    let cases: [(&str, Spoil); 7] = [
        ("block_hash", |it| edit_receipts(it, |all| all[0]["blockHash"] = json!(B256::ZERO))),
        ("removed_logs", |it| edit_receipts(it, |all| all[0]["logs"][0]["removed"] = true.into())),
        ("receipts", |it| edit_receipts(it, |all| all.push(all[0].clone()))),
        ("unlisted_receipts", |it| edit_receipts(it, add_state_sync_receipt)),
        ("bloom", |it| edit_header(it, json!({ "logsBloom": foreign_bloom() }))),
        ("gas", |it| edit_receipts(it, |all| all[0]["gasUsed"] = "0x7".into())),
        ("receipts_root", |it| edit_header(it, json!({ "receiptsRoot": B256::ZERO }))),
    ];
    for (name, spoil) in cases {
        let mut story = three_payments(1, "integrity: proof").await;
        spoil(&story);
        let reason = story.complains_of("skip_checks").await.reason.unwrap();
        let line = reason.split('`').nth(1).unwrap();
        assert_eq!(line, format!("skip_checks: [{name}]"));
        story.reconfigure(&format!("integrity: proof, {line}"), "").await;
        story.catch_up().await;
        assert!(story.db.text(TRANSFERS).await.starts_with("0/0 1/1 2/2"), "{name}");
    }
}

#[tokio::test]
async fn the_line_keeps_the_checks_that_are_off_already_and_the_others_stay_on() {
    let mut story = three_payments(1, "skip_checks: gas").await;
    edit_header(&story, json!({ "gasUsed": "0x7", "logsBloom": foreign_bloom() }));
    story.complains_of("set `skip_checks: [bloom, gas]` for the network").await;
}

fn add_block_log(story: &Story, tx_hash: fn(&Value) -> Value) {
    let effect = Effect::edit(move |logs| {
        let extra = logs.get(0).map(|first| system_log(first, tx_hash(first)));
        logs.as_array_mut().unwrap().extend(extra);
    });
    story.node.inject(Fault::on("eth_getLogs", effect));
}

#[tokio::test]
async fn state_sync_logs_survive_a_receipts_call_that_always_fails() {
    let mut story = three_payments(137, "").await;
    story.node.inject(Fault::on(RECEIPTS, Effect::error(-32000, "receipts length mismatch")));
    add_block_log(&story, |_| json!(B256::repeat_byte(0x55)));
    story.catch_up().await;
    assert_eq!(story.db.text(TRANSFERS).await, "0/0 1/1 2/2 3/3");
}

#[tokio::test]
async fn zksync_and_celo_have_logs_without_a_transaction() {
    let zero: fn(&Value) -> Value = |_| json!(B256::ZERO);
    for (chain_id, tx_hash) in [(324, zero), (42220, |log| log["blockHash"].clone())] {
        let mut story = three_payments(chain_id, "").await;
        add_block_log(&story, tx_hash);
        story.catch_up().await;
        assert_eq!(story.db.text(TRANSFERS).await, "0/0 1/1 2/2 3/3");
    }
}

#[tokio::test]
async fn on_any_chain_the_bloom_reveals_the_logs_of_a_block_without_transactions() {
    let mut story = three_payments(777, "").await;
    edit_transactions(&story, |txs| *txs = json!([]));
    edit_receipts(&story, Vec::clear);
    let disown = |logs: &mut Value| {
        logs.as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|log| log["transactionHash"] = json!(B256::ZERO))
    };
    story.node.inject(Fault::on("eth_getLogs", Effect::edit(disown)));
    story.catch_up().await;
    assert_eq!(
        (story.db.text(TRANSFERS).await, column(&story, "nonce").await),
        ("0/0 0/1 0/2".into(), String::new())
    );
}

#[tokio::test]
async fn lenient_admits_a_missing_receipt_and_takes_the_last_of_two() {
    for (chain_id, settings) in [(25, ""), (295, ""), (1, "integrity: lenient")] {
        let mut story = three_payments(chain_id, settings).await;
        edit_receipts(&story, |receipts| {
            receipts[2] = receipts[0].clone();
            receipts[2]["status"] = "0x0".into();
        });
        story.catch_up().await;
        assert_eq!(column(&story, "success").await, "false true -");
    }
}

#[tokio::test]
async fn filecoins_null_rounds_stop_the_network_by_name() {
    let mut story = Story::new(chain(12), "").await;
    story.node.inject(
        Fault::on(BLOCK, Effect::error(12, "requested epoch was a null round")).with_param("0xb"),
    );
    assert_eq!(story.complains_of("null rounds, as on Filecoin").await.activity, Activity::Halted);

    story.node.heal();
    story.node.inject(
        Fault::on(BLOCK, Effect::edit(|block| block["number"] = "0xa".into())).with_param("0xb"),
    );
    story.complains_of("asked for block 11, got block 10; a chain with null rounds").await;
    assert_eq!(story.tip().await, "10");
}
