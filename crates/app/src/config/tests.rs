use super::*;

fn parse(text: &str) -> Result<Config, String> {
    let variables =
        [("KEY", "s3cret: #x"), ("EMPTY", ""), ("BLANK", " \n"), ("HOST", "http://localhost:1")];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    Config::parse(text, Path::new(""), &variables, &crate::Prism::new().sink_types)
        .map_err(|mistake| ConfigError { origin: "prism.yaml".into(), mistake }.to_string())
}

#[test]
fn a_network_needs_only_its_name_and_rpc() {
    let config = parse("networks: [{name: a, rpc: 'http://localhost:1'}]").unwrap();
    let network = &config.networks[0];
    assert_eq!(
        (network.start_block, network.window_size),
        (prism_domain::internal::ConfiguredStart::Latest, 256)
    );
    assert_eq!(network.index.entries, ["transactions", "token_transfers", "accounts"]);
    assert_eq!((config.database_url, config.schema.as_str()), (None, "public"));
}

#[test]
fn a_blank_api_token_is_no_token() {
    let has_token = |token: &str| {
        let text = format!("networks: [{{name: a, rpc: '${{HOST}}'}}]\napi:\n  token: {token}");
        parse(&text).unwrap().api.token.is_some()
    };
    for blank in ["${UNSET:-}", "${BLANK}", "' '"] {
        assert!(!has_token(blank), "{blank}");
    }
    assert!(has_token("${KEY}"));
}

#[test]
fn variables_are_values_and_never_yaml() {
    let config = parse(
        "# ${UNSET} in a comment\r\n\
         networks:\r\n\
         - &first { name: a, rpc: [${HOST}, '${HOST}/2'], headers: { x: ${KEY}, y: '$${KEY}' }, end_block: ${EMPTY:-7} }\r\n\
         - { <<: *first, name: b, ws: ${UNSET:-} }\r\n",
    )
    .unwrap();
    let second = &config.networks[1];
    let headers = &second.rpc.endpoints[1].headers;
    assert_eq!([headers[0].1.expose(), headers[1].1.expose()], ["s3cret: #x", "${KEY}"]);
    assert_eq!((second.name.as_str(), second.end_block, &second.ws), ("b", Some(7), &None));
}

#[test]
fn a_mistake_is_named_by_line_and_key() {
    for (line, message) in [
        ("start_blok: 1", "networks[0].start_blok: unknown key; did you mean `start_block`?"),
        (
            "index: [transaction]",
            "networks[0].index[0]: unknown value; did you mean `transactions`?",
        ),
        (
            "index: accounts",
            "networks[0].index: `accounts` counts over `transactions`; add that too",
        ),
        (
            "end_block: 19,000",
            "networks[0].end_block: expected a whole number, such as 19000000 or 19_000_000",
        ),
        (
            "reorg_handling: {window_size: 0}",
            "networks[0].reorg_handling.window_size: expected a nonzero u32",
        ),
        ("ws: ${WS}", "WS is not set; export it, put it in .env, or write ${WS:-default}"),
        ("name: b", "`name` is already set on line 2"),
    ] {
        let text = format!("networks:\n  - name: a\n    rpc: ${{HOST}}\n    {line}\n");
        assert_eq!(parse(&text).unwrap_err(), format!("prism.yaml:4: {message}"));
    }
}

#[test]
fn a_mistake_never_repeats_a_value() {
    for line in [
        "ws: https://h/s3cret",
        "chain_id: ${KEY}",
        "integrity: s3cret",
        "headers: s3cret",
        "headers: {Authorization:s3cret}",
        "wss://h/s3cret:",
    ] {
        let message = parse(&format!("networks:\n  - name: a\n    rpc: ${{HOST}}\n    {line}\n"))
            .unwrap_err();
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn nesting_and_aliases_are_bounded() {
    assert!(
        parse(&format!("{}{}", "[".repeat(40), "]".repeat(40)))
            .unwrap_err()
            .contains("levels deep")
    );
    let level = |n: usize| format!("k{n}: &k{n} [{}]\n", vec![format!("*k{}", n - 1); 9].join(","));
    let bomb = format!("k0: &k0 x\n{}", (1..20).map(level).collect::<String>());
    assert!(parse(&bomb).unwrap_err().contains("aliases expand to more than"));
}

#[test]
fn a_flat_list_is_refused_at_its_millionth_value() {
    let error = parse(&format!("networks:\n{}", "- 1\n".repeat(2_000_000))).unwrap_err();
    assert!(error.starts_with("prism.yaml:1000001: the config has more than 1000000"), "{error}");
}

/// The number of events of a contract with these keys, beside an `abi.json`.
fn count_events(keys: &str, abi: &str) -> Result<usize, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("abi.json"), abi).unwrap();
    let text = format!("networks: {{ name: a }}\ncontracts: {{ name: C, {keys} }}");
    let config = Config::parse(&text, folder.path(), &Variables::new(), &SinkTypes::default());
    config.map(|it| it.networks[0].contracts[0].events.len()).map_err(|it| it.message)
}

#[test]
fn an_abi_is_bounded_and_the_rest_of_an_artifact_is_not() {
    let list = |item: &str, count| vec![item; count].join(",");
    let events = |count| (0..count).map(|n| format!(r#""event E{n}()""#)).collect::<Vec<_>>();
    let (most, too_many) = (events(5_000).join(","), events(5_001).join(","));
    let artifact = format!(r#"{{"ast":[{}],"abi":[{most}]}}"#, list(r#"{"id":1}"#, 1_200_000));
    assert_eq!(count_events("abi: abi.json", &artifact), Ok(5_000));

    let flat = format!("[{}]", list("0", 5_000_000));
    let inputs = list(r#"{"type":"bool"}"#, 20_000);
    for (abi, message) in [
        (format!(r#"{{"result":"{flat}"}}"#), "its ABI is larger than 8 MiB"),
        (flat, "its ABI is larger than 8 MiB"),
        (format!("[{too_many}]"), "may have 5000 events"),
        (format!(r#"[{{"type":"event","name":"E","inputs":[{inputs}]}}]"#), "may take 256 KiB"),
    ] {
        let error = count_events("abi: abi.json", &abi).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    for (events, message) in [
        (too_many, "may have 5000 events"),
        (format!("'E({})'", list("bool", 60_000)), "may take 256 KiB"),
    ] {
        let error = count_events(&format!("events: [{events}]"), "").unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_deep_type_is_refused_wherever_it_stands() {
    let both_ways = |kind: &str| {
        let field = serde_json::json!({ "type": "tuple", "components": [{ "type": kind }] });
        let abi = serde_json::json!([{ "type": "event", "name": "E", "inputs": [field] }]);
        [
            count_events("abi: abi.json", &abi.to_string()),
            count_events(&format!("events: 'E(({kind}) a)'"), ""),
        ]
    };
    assert_eq!(both_ways(&format!("uint8{}", "[]".repeat(15))), [Ok(1), Ok(1)]);
    for brackets in ["[]".repeat(16), "[]".repeat(100_000), "[1]".repeat(80_000)] {
        for outcome in both_ways(&format!("uint8{brackets}")) {
            assert!(outcome.unwrap_err().contains("nests over 16 deep"));
        }
    }
    let tuples = format!("{}uint8{}", "(".repeat(100_000), ")".repeat(100_000));
    assert!(both_ways(&tuples).iter().all(Result::is_err));
}

#[cfg(all(feature = "webhook", feature = "csv"))]
#[test]
fn mistakes_in_contracts_and_streams_are_named() {
    const USDC: &str = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48";
    let ping = "contracts: { name: C, events: 'Ping(address who)' }\n";
    for (sections, message) in [
        (
            format!(
                "contracts: {{ name: C, address: {}, events: 'E()' }}",
                USDC.replace("A0", "a0")
            ),
            "has a wrong checksum",
        ),
        (
            "contracts: { name: C, address: , events: 'E()' }".into(),
            "contracts[0].address: give at least one address",
        ),
        (
            "contracts: { name: C, events: Transfer }".into(),
            "contracts[0].events[0]: with no `abi`, write the event out",
        ),
        (
            format!(
                "contracts: {{ name: C, events: 'E()', factory: {{ address: {USDC}, event: 'N(address pool)', parameter: pol }} }}"
            ),
            "address parameters: pool",
        ),
        (
            "streams: { type: webhok }".into(),
            "streams[0].type: unknown type; did you mean `webhook`?",
        ),
        (
            "streams: { type: webhook, endpoint: ${HOST}, secret: ${EMPTY} }".into(),
            "`secret` must be base64",
        ),
        ("streams: { type: webhook }".into(), "streams[0]: `endpoint` is missing"),
        (
            "streams: { type: csv, path: a, delivry: instant }".into(),
            "streams[0].delivry: unknown key; did you mean `delivery`?",
        ),
        (
            "streams: [{ type: csv, path: a }, { type: csv, path: b }]".into(),
            "streams[1]: another stream is called `csv`",
        ),
        (
            "streams: { type: csv, path: a, include: logs }".into(),
            "streams[0].include[0]: the stream's networks don't index this",
        ),
        (
            format!("streams: {{ type: csv, path: a, filter: {{ token_address: {USDC} }} }}"),
            "`large_transfers` is included and has no such field",
        ),
        (
            format!(
                "{ping}streams: {{ type: csv, path: a, include: C, filter: {{ args: {{ whom: {USDC} }} }} }}"
            ),
            "did you mean `who`?",
        ),
    ] {
        let error =
            parse(&format!("networks: {{ name: a, rpc: ${{HOST}} }}\n{sections}")).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_missing_feature_is_named() {
    let text = "networks: { name: a }\nstreams: { type: redis }";
    let mistake =
        Config::parse(text, Path::new(""), &Variables::new(), &SinkTypes::default()).unwrap_err();
    assert!(mistake.message.contains("install it with `--features redis`"), "{mistake}");
}

#[test]
fn an_abi_is_read_however_it_was_saved() {
    let abi = r#"[{"type":"function","odd":1},{"type":"event","name":"Swap","inputs":[{"name":"to","type":"address","indexed":true},
        {"name":"legs","type":"tuple[]","components":[{"name":"size","type":"int24"}]}]}]"#;
    let utf16 = [0xfeff].into_iter().chain(abi.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    for bytes in [
        abi.into(),
        format!("\u{feff}{}\r\n", abi.replace('\n', "\r\n")).into_bytes(),
        format!(r#"{{"abi":{abi},"bytecode":{{"object":"0x__$lib$__"}}}}"#).into_bytes(),
        format!(r#"{{"output":{{"abi":{abi}}}}}"#).into_bytes(),
        serde_json::json!({ "status": "1", "result": abi }).to_string().into_bytes(),
        utf16,
    ] {
        std::fs::write(folder.path().join("abi.json"), bytes).unwrap();
        let text = "networks: { name: a }\ncontracts: { name: Pool, abi: abi.json, events: Swap }";
        let config =
            Config::parse(text, folder.path(), &Variables::new(), &SinkTypes::default()).unwrap();
        let event = &config.networks[0].contracts[0].events[0];
        assert_eq!(
            (&*event.table.name, event.signature()),
            ("pool_swap", "event Swap(address indexed to, tuple(int24 size)[] legs)")
        );
    }
}

#[test]
fn a_type_that_only_solidity_source_knows_is_refused() {
    for (kind, message) in
        [("Types.Order", "needs its `struct` or `enum` line"), ("Order", "is not an ABI type")]
    {
        let contract = format!("{{ name: Shop, events: 'event Placed({kind} order)' }}");
        let error = parse(&format!("networks: {{ name: a }}\ncontracts: {contract}")).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_config_is_read_however_it_was_saved_or_typed() {
    const USDC: &str = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48";
    let clean = format!(
        "networks:\n  - name: a\n    rpc: [http://localhost:1]\n    start_block: 19000000\n    \
         large_transfer_threshold: 1000000000000\ncontracts:\n  - name: C\n    address: ['{USDC}']\n    events: ['E()']\n"
    );
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: &[u8]| {
        std::fs::write(folder.path().join("prism.yaml"), bytes).unwrap();
        let config = Config::load(&folder.path().join("prism.yaml"), None, &SinkTypes::default());
        config
            .map(|it| format!("{:?}", (&it.networks[0].settings, &it.networks[0].rpc)))
            .map_err(|error| error.to_string())
    };
    let expected = load(clean.as_bytes()).unwrap();
    assert!(expected.contains("At(19000000)"), "{expected}");

    let utf16: Vec<_> =
        [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(&utf16).as_ref(), Ok(&expected));
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("---\n{}\n\n...\n", clean.replace('\n', "  \n")),
        clean.trim_end().to_owned(),
        format!("# 1\u{a0}000 gwei\n{clean}"),
        clean.replace(['[', ']', '\''], ""),
        clean.replace(USDC, &USDC.to_lowercase()),
        clean.replace("19000000", "19_000_000").replace("1000000000000", "\"1000 gwei\""),
        clean.replace("19000000", "'19000000'").replace("1000000000000", "0.000001 ether"),
    ] {
        assert_eq!(load(variant.as_bytes()).as_ref(), Ok(&expected), "{variant}");
    }
    let tabbed = load(clean.replace("    ", "\t").as_bytes()).unwrap_err();
    assert!(tabbed.contains("prism.yaml:") && tabbed.contains("found a tab"), "{tabbed}");
    for (typed, pasted) in [("rpc: ", "rpc:\u{a0}"), ("    rpc", "\u{a0} \u{a0} rpc")] {
        let error = load(clean.replace(typed, pasted).as_bytes()).unwrap_err();
        assert!(error.contains("prism.yaml:3: this line has a no-break space"), "{error}");
    }
}
