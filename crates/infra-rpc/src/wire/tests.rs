use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::*;
use crate::{
    Integrity,
    integrity::{Quirks, Rules},
};

const HASH: &str = "0x1111111111111111111111111111111111111111111111111111111111111111";
const ADDRESS: &str = "0x2222222222222222222222222222222222222222";

fn decode<T: serde::de::DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    serde_json::from_str(&value.to_string())
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "(0x)?[0-9a-f]{0,70}".prop_map(Value::from),
        "0x[0-9a-f]{64}".prop_map(Value::from),
        ".{0,12}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let key = "id|result|error|code|message|data|hash|number|logs|topics|type";
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// A block and its receipts with every field that prism reads.
fn complete() -> Value {
    json!({
        "block": {
            "number": "0x1", "hash": HASH, "parentHash": HASH, "timestamp": "0x1", "miner": ADDRESS,
            "gasUsed": "0x1", "gasLimit": "0x1", "baseFeePerGas": "0x1", "receiptsRoot": HASH,
            "logsBloom": null,
            "transactions": [{
                "hash": HASH, "blockHash": HASH, "from": ADDRESS, "to": ADDRESS, "value": "0x1",
                "nonce": "0x1", "type": "0x7e", "input": "0x", "gas": "0x1",
            }],
        },
        "receipts": [{
            "transactionHash": HASH, "blockHash": HASH, "type": "0x7e", "status": "0x1", "root": null,
            "gasUsed": "0x1", "cumulativeGasUsed": "0x1", "effectiveGasPrice": "0x1",
            "contractAddress": null, "depositNonce": "0x1", "depositReceiptVersion": "0x1",
            "logs": [{
                "address": ADDRESS, "topics": [HASH], "data": "0x", "logIndex": "0x0",
                "blockHash": HASH, "transactionHash": HASH, "removed": false,
            }],
        }],
    })
}

fn pointers(value: &Value, here: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, child)| (at.to_string(), child)).collect()
        }
        _ => Vec::new(),
    };
    let below =
        children.into_iter().flat_map(|(key, child)| pointers(child, &format!("{here}/{key}")));
    below.chain([here.to_owned()]).collect()
}

proptest! {
    #![proptest_config(Config { cases: 1_500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_json_is_decoded_or_refused(value in any_json(), calls in 1..4usize) {
        let body = value.to_string();
        let blocks = decode_batch::<WireBlock<WireTransaction>>(body.as_bytes(), calls);
        let receipts = decode_batch::<Vec<WireReceipt>>(body.as_bytes(), calls);
        prop_assert!(blocks.map_or(0, |replies| replies.len()) <= calls);
        prop_assert!(receipts.map_or(0, |replies| replies.len()) <= calls);
    }

    #[test]
    fn a_block_with_any_field_replaced_is_whole_or_refused(
        pointer in prop::sample::select(pointers(&complete(), "")),
        value in any_json(),
        integrity in prop::sample::select(&[Integrity::Standard, Integrity::Proof, Integrity::Lenient][..]),
    ) {
        let mut json = complete();
        *json.pointer_mut(&pointer).unwrap() = value;
        if let (Ok(block), Ok(receipts)) = (decode(&json["block"]), decode(&json["receipts"])) {
            let rules = Rules { integrity, skipped: <_>::default(), quirks: Quirks::of(prism_domain::ChainId(1)) };
            if let Ok(block) = rules.assemble(&block, receipts, Vec::new()) {
                prop_assert_eq!(block.transactions.len() as u32, block.header.transaction_count);
            }
        }
    }
}

#[test]
fn numbers_are_read_in_every_spelling() {
    for (spelling, number) in [
        (json!("0x1f"), 31),
        (json!("0x001F"), 31),
        (json!("31"), 31),
        (json!(31), 31),
        (json!("0x"), 0),
    ] {
        assert_eq!(decode::<Quantity<u64>>(&spelling).unwrap(), Quantity(number));
    }
    for spelling in [json!("0xg"), json!(""), json!(-1), json!(1.5), json!("0x8000000000000000")] {
        assert!(decode::<Quantity<u64>>(&spelling).is_err(), "{spelling}");
    }
}

#[test]
fn a_transaction_needs_only_its_hash() {
    let tx: WireTransaction =
        decode(&json!({"hash": HASH, "to": "", "type": "odd", "calls": [{}]})).unwrap();
    assert_eq!((tx.to, tx.kind, tx.value, tx.input), (None, None, None, None));
}

#[test]
fn deep_nesting_is_refused() {
    let nest = "[".repeat(1 << 20);
    for body in [nest.clone(), format!(r#"{{"result":{nest}"#), format!(r#"{{"error":{nest}"#)] {
        assert!(decode_batch::<Vec<WireReceipt>>(body.as_bytes(), 1).is_err());
    }
}

/// A reply whose one transaction has `depth` calls below its root, each within the last.
fn nested_trace(depth: usize) -> String {
    let frame = format!(r#""type":"CALL","from":"{ADDRESS}","to":"{ADDRESS}","value":"0x1"}}"#);
    let (open, close) = (r#"{"calls":["#.repeat(depth), format!("],{frame}").repeat(depth));
    format!(r#"{{"id":1,"result":[{{"txHash":"{HASH}","result":{open}{{{frame}{close}}}]}}"#)
}

#[test]
fn a_trace_is_read_as_deep_as_the_evm_goes_on_a_small_stack() {
    let read = |depth| decode_batch::<CallTraces>(nested_trace(depth).as_bytes(), 1);
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(move || {
        let CallTraces(traces) = read(1025).unwrap().remove(0).result.unwrap().unwrap();
        assert!(traces[0].frames.iter().map(|frame| frame.depth).eq(0..=1025));
        assert!(read(100_000).err().unwrap().to_string().contains("calls nest over"));
    });
    thread.unwrap().join().unwrap();
}
