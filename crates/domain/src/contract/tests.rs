use alloy_json_abi::Event;
use alloy_primitives::keccak256;
use serde_json::{Value, json};

use super::*;
use crate::{BatchPart, BlockRef, Cell, Epoch, Row, U256};

fn contract(signatures: &[&str]) -> Result<Contract, DefinitionError> {
    let choice = |text: &&str| {
        let (signature, alias) =
            text.split_once(" as ").map_or((*text, None), |(a, b)| (a, Some(b.to_owned())));
        EventChoice { event: Event::parse(signature).unwrap(), alias }
    };
    let choices = signatures.iter().map(choice).collect();
    Contract::new("MyToken".parse().unwrap(), Definition { choices, ..Definition::default() })
}

fn tables(signatures: &[&str]) -> Vec<String> {
    contract(signatures).unwrap().events.iter().map(|event| event.table.name.clone()).collect()
}

fn words(words: &[U256]) -> Vec<u8> {
    words.iter().flat_map(U256::to_be_bytes::<32>).collect()
}

fn small(numbers: &[usize]) -> Vec<u8> {
    words(&numbers.iter().map(|number| U256::from(*number)).collect::<Vec<_>>())
}

/// The rows for one log of the first of `signatures`.
fn block(signatures: &[&str], topics: &[B256], data: Vec<u8>) -> Vec<Row> {
    let topics = [&[Event::parse(signatures[0]).unwrap().selector()], topics].concat();
    let log = Log { topics, data: data.into(), ..Log::default() };
    let contract = Arc::new(contract(signatures).unwrap());
    let part = BatchPart::new(contract, Generation(1), 1..=1, <_>::default());
    let mut batch = ContractBatch::new(Epoch(0), vec![part]);
    batch.add(BlockRef { number: 1, hash: B256::ZERO }, None, &[log]);
    batch.blocks.remove(0).rows
}

fn values(block: &[Row]) -> Value {
    block[0].cells[4..].iter().map(Cell::to_json).collect()
}

#[test]
fn columns_are_snake_case_distinct_and_clear_of_the_standard_ones() {
    let event = "E(address _from, address from, uint tokenID, uint, uint blockNumber, uint ERC20Burn, uint xmin, uint amount0In, uint _)";
    let contract = contract(&[event]).unwrap();
    let columns: Vec<_> = contract.events[0].table.columns[4..].iter().map(|it| &it.name).collect();
    assert_eq!(
        columns,
        [
            "from",
            "from_1",
            "token_id",
            "arg3",
            "arg_block_number",
            "erc20_burn",
            "arg_xmin",
            "amount0_in",
            "arg8"
        ]
    );
}

#[test]
fn overloads_are_told_apart_by_a_tag_or_an_alias() {
    // Without indexed parameters, the tag is the start of the event's well-known topic.
    let overloads = ["Transfer(address a, address b, uint256 c)", "Transfer(address a)"];
    assert_eq!(tables(&overloads)[1], "my_token_transfer_ddf252ad");
    assert_eq!(
        tables(&[overloads[0], overloads[1], "Transfer(address a) as Mint"]),
        ["my_token_mint", "my_token_transfer"]
    );
    assert!(matches!(contract(&["A()", "B() as A"]), Err(DefinitionError::SameTable(_))));
}

#[test]
fn long_names_stay_distinct_within_63_bytes() {
    let [a, b] = ["a", "b"].map(|last| format!("{}{last}()", "x".repeat(69)));
    let tables = tables(&[&a, &b]);
    assert_eq!([tables[0].len(), tables[1].len()], [63, 63]);
    assert_ne!(tables[0], tables[1]);
}

#[test]
fn types_beyond_the_limits_are_refused() {
    for event in [
        "E(uint[99999999999][99999999999] a)",
        "E(uint[200000] a)",
        &format!("E(uint{} a)", "[]".repeat(17)),
        "E(uint a) anonymous",
    ] {
        assert!(contract(&[event]).is_err(), "{event}");
    }
}

#[test]
fn a_type_in_a_json_abi_counts_by_its_true_name_or_is_refused() {
    let selector = |kind: &str| {
        let field = json!({ "name": "b", "type": kind });
        let inputs = json!([field, { "name": "a", "type": "tuple[2]", "components": [field] }]);
        let abi = json!({ "type": "event", "name": "E", "anonymous": false, "inputs": inputs });
        let event = serde_json::from_str(&abi.to_string()).unwrap();
        EventDefinition::new(&"C".parse().unwrap(), &event, "E".into(), "e".into(), false)
            .ok()?
            .selector
    };
    for kind in ["uint256[]", "uint[]"] {
        assert_eq!(selector(kind), Some(keccak256("E(uint256[],(uint256[])[2])")), "{kind}");
    }
    for kind in ["address.", "Types.Order", "Order"] {
        assert_eq!(selector(kind), None, "{kind}");
    }
}

#[test]
fn one_topic_goes_to_the_event_with_its_layout() {
    let both = [
        "Transfer(address indexed a, address indexed b, uint c) as Coin",
        "Transfer(address indexed a, address indexed b, uint indexed c) as Nft",
    ];
    let both = [both[0].split(" as ").next().unwrap(), both[0], both[1]];
    assert_eq!(block(&both, &[B256::ZERO; 2], small(&[5]))[0].fields()["event"], "Coin");
    assert_eq!(block(&both, &[B256::ZERO; 3], Vec::new())[0].fields()["event"], "Nft");
}

#[test]
fn extreme_integers_are_exact() {
    let data = words(&[U256::from(1) << 64, U256::MAX, U256::from(1) << 255]);
    assert_eq!(
        values(&block(&["E(uint a, uint b, int c)"], &[], data)),
        json!([
            "18446744073709551616",
            "115792089237316195423570985008687907853269984665640564039457584007913129639935",
            "-57896044618658097711785492504343953926634992332820282019728792003956564819968",
        ])
    );
}

#[test]
fn an_indexed_string_is_its_hash() {
    let block = block(&["E(string indexed name)"], &[keccak256("hello")], Vec::new());
    assert_eq!(
        values(&block),
        json!(["0x1c8aff950685c2ed4bc3174f3472287b56d9517b9c948127319a09a7a36deac8"])
    );
    let parsed =
        contract(&["E(string indexed name)"]).unwrap().events[0].parameters[0].parse("hello");
    assert_eq!(parsed.as_ref(), block[0].cells.last());
}

#[test]
fn bad_text_is_cleaned_and_its_log_kept() {
    let text = [small(&[4]), [&b"a\0b\xff"[..], &[0; 28]].concat()].concat();
    let block = block(
        &["E(string a, (string) b)"],
        &[],
        [small(&[64, 128]), text.clone(), small(&[32]), text].concat(),
    );
    assert_eq!(values(&block), json!(["a\u{fffd}b\u{fffd}", ["a\u{fffd}b\u{fffd}"]]));
    let raw = block[1].fields();
    assert!(raw["decoded"] == true && raw["data"].as_str().unwrap().contains("610062ff"));
}

#[test]
fn a_log_that_does_not_fit_is_kept_raw_with_the_reason() {
    // 200 arrays that are all the same 200 words would decode to 40,000 values.
    let overlapping =
        [small(&[32, 200]), small(&[200 * 32; 200]), small(&[200]), small(&[7; 200])].concat();
    for (event, data, reason) in [
        ("E(address indexed a)", Vec::new(), "it has 1 topics, and E has 2"),
        ("E(uint a)", vec![0; 31], "it has 31 bytes of data, and E has 32"),
        ("E(uint a)", vec![0; 64], "it has 64 bytes of data, and E has 32"),
        ("E(uint[] a)", words(&[U256::from(32), U256::from(1) << 255]), "out of bounds"),
        ("E(uint[] a)", small(&[32, usize::MAX]), "out of bounds"),
        ("E(bytes a)", small(&[32, 1 << 40]), "out of bounds"),
        ("E(uint[][] a)", overlapping, "out of bounds"),
    ] {
        let block = block(&[event], &[], data);
        assert!(
            block.len() == 1 && block[0].fields()["reason"].as_str().unwrap().contains(reason),
            "{event}: {block:?}"
        );
    }
}

#[test]
fn junk_in_padding_is_dropped_as_the_contract_would_drop_it() {
    let ones = |bytes: usize| json!(format!("0x{}", "ff".repeat(bytes)));
    for (kind, word, expected) in [
        ("uint8", U256::from(0x101), json!("1")),
        ("uint16", U256::MAX, json!("65535")),
        ("uint248", (U256::from(1) << 248) + U256::from(7), json!("7")),
        ("int8", U256::from(0x80), json!("-128")),
        ("int8", U256::from(0x17f), json!("127")),
        ("int24", U256::MAX << 24, json!("0")),
        ("int24", U256::from(0x5fffffe), json!("-2")),
        ("bool", U256::from(0x100), json!(true)),
        ("address", U256::MAX, ones(20)),
        ("bytes2", U256::MAX, ones(2)),
        ("function", U256::MAX, ones(24)),
    ] {
        let event = format!("E({kind} indexed a, {kind} b, ({kind}[1], {kind}) c, {kind}[] d)");
        let data = words(&[word, word, word, U256::from(128), U256::from(1), word]);
        assert_eq!(
            values(&block(&[&event], &[word.into()], data)),
            json!([expected, expected, [[expected], expected], [expected]]),
            "{kind}"
        );
    }
}
