//! Random ABI values go from a log, through PostgreSQL, into a message, unchanged.

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{I256, hex, keccak256};
use fastrand::Rng;
use prism_domain::{Address, B256, U256};
use prism_testkit::{SimChain, SimEvent, SimTx};
use serde_json::{Value, json};

use super::story::Story;

fn any_type(rng: &mut Rng, depth: u8) -> DynSolType {
    match rng.u8(..if depth == 0 { 8 } else { 11 }) {
        0 => DynSolType::Bool,
        1 => DynSolType::Address,
        2 => DynSolType::Uint(8 * rng.usize(1..=32)),
        3 => DynSolType::Int(8 * rng.usize(1..=32)),
        4 => DynSolType::FixedBytes(rng.usize(1..=32)),
        5 => DynSolType::Bytes,
        6 => DynSolType::String,
        7 => DynSolType::Function,
        8 => DynSolType::Array(any_type(rng, depth - 1).into()),
        9 => DynSolType::FixedArray(any_type(rng, depth - 1).into(), rng.usize(1..3)),
        _ => DynSolType::Tuple((0..rng.u8(1..4)).map(|_| any_type(rng, depth - 1)).collect()),
    }
}

/// A value, and the JSON that the manual promises for it.
fn any_value(rng: &mut Rng, kind: &DynSolType) -> (DynSolValue, Value) {
    let word = B256::from(std::array::from_fn(|_| rng.u8(..)));
    let mut several = |kinds: Vec<&DynSolType>, wrap: fn(Vec<DynSolValue>) -> DynSolValue| {
        let (values, json): (Vec<_>, Vec<_>) =
            kinds.into_iter().map(|kind| any_value(rng, kind)).unzip();
        (wrap(values), Value::from(json))
    };
    let short = &word[..word[0] as usize % 33];
    match kind {
        DynSolType::Bool => (DynSolValue::Bool(word[0] > 127), json!(word[0] > 127)),
        DynSolType::Address => {
            (Address::from_word(word).into(), json!(hex::encode_prefixed(&word[12..])))
        }
        DynSolType::Uint(bits) => {
            let number = U256::from_be_bytes(word.0) >> (256 - bits);
            (DynSolValue::Uint(number, *bits), json!(number.to_string()))
        }
        DynSolType::Int(bits) => {
            let number = I256::from_be_bytes(word.0).asr(256 - bits);
            (DynSolValue::Int(number, *bits), json!(number.to_string()))
        }
        DynSolType::FixedBytes(size) => (
            DynSolValue::FixedBytes(B256::right_padding_from(&word[..*size]), *size),
            json!(hex::encode_prefixed(&word[..*size])),
        ),
        DynSolType::Function => (
            DynSolValue::Function(alloy_primitives::Function::from_word(word)),
            json!(hex::encode_prefixed(&word[..24])),
        ),
        DynSolType::Bytes => (short.to_vec().into(), json!(hex::encode_prefixed(short))),
        DynSolType::String => {
            let text: String = short
                .iter()
                .map(|byte| {
                    ["a", "'", "\"", "\\", "\n", "é", "🦀", "\0", "=", ";"][*byte as usize % 10]
                })
                .collect();
            (text.clone().into(), json!(text.replace('\0', "\u{fffd}")))
        }
        DynSolType::Array(item) => several(vec![item; word[0] as usize % 3], DynSolValue::Array),
        DynSolType::FixedArray(item, length) => {
            several(vec![item; *length], DynSolValue::FixedArray)
        }
        DynSolType::Tuple(items) => several(items.iter().collect(), DynSolValue::Tuple),
    }
}

#[tokio::test]
async fn random_values_round_trip() {
    let (mut rng, mut chain) = (Rng::with_seed(5), SimChain::new(1));
    let (mut declarations, mut expected) = (Vec::new(), Vec::new());
    for number in 0..60 {
        let kinds: Vec<_> = (0..rng.u8(1..6)).map(|_| any_type(&mut rng, 3)).collect();
        // Solidity writes a tuple of one without alloy's trailing comma.
        let types: Vec<_> = kinds.iter().map(|kind| kind.to_string().replace(",)", ")")).collect();
        declarations.push(format!("'E{number}({})'", types.join(",")));
        for _ in 0..5 {
            let (values, json): (Vec<_>, Vec<_>) =
                kinds.iter().map(|kind| any_value(&mut rng, kind)).unzip();
            let topics = vec![keccak256(format!("E{number}({})", types.join(",")))];
            let log = SimEvent::Other {
                address: Address::ZERO,
                topics,
                data: DynSolValue::Tuple(values).abi_encode_params().into(),
            };
            chain.mine_block(vec![SimTx { events: vec![log], ..SimTx::default() }]);
            expected.push(
                json.into_iter()
                    .enumerate()
                    .map(|(at, value)| (format!("arg{at}"), value))
                    .collect::<Value>(),
            );
        }
    }
    let sections = format!(
        "contracts: {{ name: C, events: [{}] }}\nstreams: {{ type: sim, bytes: 1000000 }}",
        declarations.join(", ")
    );
    let mut story = Story::with(chain, "", &sections).await;
    story.settle().await;

    let consumer = story.sink(0).consumer();
    let received: Vec<_> = consumer
        .of_type("events")
        .iter()
        .map(|message| message["events"][0]["args"].clone())
        .collect();
    assert_eq!(received, expected);
}

#[tokio::test]
async fn awkward_names_and_extreme_values_reach_their_columns() {
    let long = "Long".repeat(17);
    let parameters = "(address indexed from, string indexed select, int256 blockNumber, (uint256 a, string b) pair)";
    let events = format!("['{long}A{parameters}', '{long}B{parameters}']");
    let pair =
        DynSolValue::Tuple(vec![U256::MAX.into(), "'); DROP TABLE blocks; --\0".to_owned().into()]);
    let data = DynSolValue::Tuple(vec![I256::MIN.into(), pair]).abi_encode_params().into();
    let topics = vec![
        keccak256(format!("{long}A(address,string,int256,(uint256,string))")),
        B256::with_last_byte(1),
        keccak256("hello"),
    ];
    let mut chain = SimChain::new(1);
    chain.mine_block(vec![SimTx {
        events: vec![SimEvent::Other { address: Address::ZERO, topics, data }],
        ..SimTx::default()
    }]);
    let mut story =
        Story::with(chain, "", &format!("contracts: {{ name: C, events: {events} }}")).await;
    story.settle().await;

    assert_eq!(
        story.db.text("SELECT count(*) FROM pg_tables WHERE schemaname = 'events'").await,
        "2"
    );
    let table = story.db.text("SELECT event_tables[1] FROM contracts").await;
    let row = format!(
        r#"SELECT concat_ws(' ', right("from"::text, 2), left("select"::text, 6), arg_block_number + 2::numeric ^ 255 = 0, pair) FROM events.{table}"#
    );
    assert_eq!(
        story.db.text(&row).await,
        format!(
            "01 \\x1c8a t {{\"a\": \"{}\", \"b\": \"'); DROP TABLE blocks; --\u{fffd}\"}}",
            U256::MAX
        )
    );
    assert_eq!(story.db.text("SELECT count(*) FROM raw_logs WHERE decoded").await, "1");
}
