//! Entries of `contracts`, and the ABIs that they name.

use prism_domain::{ChainId, internal::Emitters};
use serde_json::{Value, json};

use super::*;

/// The example of EIP-1191, for chain 30.
const ON_ROOTSTOCK: &str = "0x5aaEB6053f3e94c9b9a09f33669435E7ef1bEAeD";

fn parse(networks: &str, keys: &str, files: &[Value]) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    for (file, at) in files.iter().zip(0..) {
        std::fs::write(folder.path().join(format!("{at}.json")), format!("{file:#}")).unwrap();
    }
    let text = format!("networks: {networks}\ncontracts:\n  name: Token\n  {keys}");
    let config = Config::parse(&text, folder.path(), &Variables::new(), &SinkTypes::default());
    config.map_err(|it| format!("{}: {}", it.key, it.message))
}

/// The declarations of its events, or the mistake.
fn events(keys: &str, files: &[Value]) -> String {
    let list = |config: Config| {
        Vec::from_iter(config.networks[0].contracts[0].events.iter().map(|it| it.signature()))
            .join("; ")
    };
    parse("{ name: a }", keys, files).map_or_else(|mistake| mistake, list)
}

fn abi(event: &str) -> Value {
    json!([{ "type": "function", "name": "f" }, { "type": "event", "name": event, "inputs": [] }])
}

#[test]
fn finds_the_abi_in_what_compilers_and_explorers_write() {
    let (ping, library) = (abi("Ping"), json!({ "abi": [] }));
    let standard = json!({ "contracts": { "a.sol": { "A": { "abi": ping }, "Math": library } }, "sources": { "a.sol": { "id": 0 } } });
    for file in [
        json!({ "contracts": { "a.sol:A": { "abi": ping, "bin": "" }, "a.sol:Math": library }, "version": "0.8.30" }),
        json!({ "contracts": { "a.sol:A": { "abi": ping.to_string() } }, "version": "0.4.26" }),
        json!({ "input": { "sources": {} }, "output": standard }),
        standard,
        json!({ "src/a.vy": { "abi": ping, "source_map": { "pc_pos_map": {} } }, "version": "0.4.3" }),
        json!({ "status": "1", "result": [{ "SourceCode": "", "ABI": ping.to_string(), "ContractName": "A" }] }),
    ] {
        assert_eq!(events("abi: 0.json", std::slice::from_ref(&file)), "event Ping()", "{file}");
    }
    let unverified = json!({ "result": [{ "ABI": "Contract source code not verified" }] });
    assert!(events("abi: 0.json", &[unverified]).contains("a verified contract"));
}

#[test]
fn of_several_contracts_in_a_file_one_has_to_be_meant() {
    let file = |second: &str| {
        [
            json!({ "contracts": { "a.sol:Vault": { "abi": abi("A") }, second: { "abi": abi("B") } } }),
        ]
    };
    let unclear = events("abi: 0.json", &file("b.sol:Pool"));
    assert!(
        unclear.ends_with("is meant: Vault, Pool; name one, as in `0.json#Vault`"),
        "{unclear}"
    );
    assert!(
        events("abi: 0.json#Pol", &file("b.sol:Pool"))
            .contains("no contract `Pol`, only Vault, Pool")
    );
    assert_eq!(events("abi: 0.json#Pool", &file("b.sol:Pool")), "event B()");
    assert_eq!(events("abi: 0.json", &file("b.sol:Token")), "event B()");
    assert!(events("abi: 0.json#Vault", &file("b.sol:Vault")).contains("a.sol:Vault, b.sol:Vault"));
    assert_eq!(events("abi: 0.json#a.sol:Vault", &file("b.sol:Vault")), "event A()");
}

#[test]
fn several_files_are_merged() {
    let files = [abi("Upgraded"), abi("Ping"), abi("Ping")];
    assert_eq!(events("abi: [0.json, 1.json, 2.json]", &files), "event Ping(); event Upgraded()");
}

#[test]
fn declarations_may_be_pasted_with_their_types() {
    let pasted = "events: |
    event Filled(
        Types.Order[] orders, // all of them
        address payable indexed payableTo
    );
    enum Side { Buy, Sell }
    type Maker is address;
    struct Order {
        Maker maker;
        Side side;
    }";
    let expected =
        "event Filled(tuple(address maker, uint8 side)[] orders, address indexed payableTo)";
    assert_eq!(events(pasted, &[]), expected);
    let lines = json!([
        "function fill(Order o)",
        "event Filled(Order[] orders, address payable indexed payableTo)",
        "struct Order { address maker; uint8 side; }"
    ]);
    assert_eq!(events("abi: 0.json", &[lines]), expected);
}

#[test]
fn a_factorys_event_is_named_in_the_abi_or_brings_its_types() {
    let file = [json!(["event Ping()", "event Made(address child)"])];
    for (event, parameter) in
        [("Made", "child"), ("'struct M { address a; } event Made(M m)'", "m.a")]
    {
        let address = ON_ROOTSTOCK.to_lowercase();
        let factory = format!("{{ address: '{address}', event: {event}, parameter: {parameter} }}");
        assert_eq!(
            events(&format!("abi: 0.json\n  events: Ping\n  factory: {factory}"), &file),
            "event Ping()"
        );
    }
}

#[test]
fn structs_that_grow_without_bound_are_refused() {
    assert!(events("events: ['struct A { A next; }', 'E(A a)']", &[]).contains("contains itself"));
    let doubling = (0..40).map(|at| format!("'struct S{} {{ S{at} a; S{at} b; }}', ", at + 1));
    let refusal = events(&format!("events: [{} 'E(S40 s)']", String::from_iter(doubling)), &[]);
    assert!(refusal.contains("may take 256 KiB"), "{refusal}");
}

#[test]
fn an_anonymous_event_needs_naming_and_an_address() {
    let file = [json!([
        "event Note(bytes32 indexed a) anonymous",
        "event Ping()",
        "event Set(uint8 indexed a)"
    ])];
    assert_eq!(events("abi: 0.json", &file), "event Ping(); event Set(uint8 indexed a)");
    assert!(events("abi: 0.json\n  events: Note", &file).contains("only with an `address`"));
    let keys = format!("abi: 0.json\n  events: Note\n  address: '{}'", ON_ROOTSTOCK.to_lowercase());
    let config = parse("{ name: a }", &keys, &file).unwrap();
    assert_eq!(
        config.networks[0].contracts[0].other_topics,
        [alloy_primitives::keccak256("Ping()")].into()
    );
}

#[test]
fn a_chain_may_have_a_checksum_of_its_own() {
    let checked = |network: &str, address: &str| {
        let config = parse(network, &format!("events: E()\n  address: {address}"), &[]);
        config
            .map(|it| it.networks[0].checksummed_for)
            .map_err(|why| why.contains("wrong checksum"))
    };
    for network in ["{ name: a }", "{ name: a, chain_id: 30 }"] {
        assert_eq!(checked(network, ON_ROOTSTOCK), Ok(Some(ChainId(30))));
        assert_eq!(checked(network, "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"), Ok(None));
        assert_eq!(checked(network, &ON_ROOTSTOCK.replace("605", "606")), Err(true));
    }
    assert_eq!(checked("{ name: a, chain_id: 1 }", ON_ROOTSTOCK), Err(true));
}

#[test]
fn each_network_takes_the_common_keys_unless_it_has_its_own() {
    let [one, other] = [1, 2].map(prism_domain::Address::repeat_byte);
    let keys = |entry: &str| {
        format!(
            "events: E()\n  address: {one}\n  start_block: 5\n  networks: {{ a: , b: {{ {entry} }} }}"
        )
    };
    let networks = "[{ name: a }, { name: b }, { name: c }]";
    let config = parse(networks, &keys(&format!("address: {other}, end_block: 9")), &[]).unwrap();
    let contracts = config.networks.iter().flat_map(|network| &network.contracts);
    assert_eq!(
        Vec::from_iter(contracts.map(|it| (it.emitters.clone(), it.start_block, it.end_block))),
        [
            (Emitters::Listed([one].into()), Some(5), None),
            (Emitters::Listed([other].into()), Some(5), Some(9))
        ]
    );
    assert_eq!(
        parse(networks, &keys("end_block: 4"), &[]).unwrap_err(),
        "contracts[0].networks.b.end_block: the last block, 4, is below the first, 5"
    );
}

#[test]
fn a_filter_is_checked_against_the_events() {
    for (filter, mistake) in [
        ("too: 1", "filter.args.too: the event `E` has no such parameter"),
        ("n: [1, 256]", "filter.args.n: entry 2 of the list is not a `uint8`"),
        ("n: []", "filter.args.n: an empty list would match nothing"),
        (&format!("to: {}", ON_ROOTSTOCK.replace("605", "606")), "has a wrong checksum"),
    ] {
        let found = events(
            &format!("events: E(address to, uint8 n)\n  filter: {{ args: {{ {filter} }} }}"),
            &[],
        );
        assert!(found.contains(mistake), "{found}");
    }
}
