use super::*;

fn parse(text: &str) -> Result<Config, String> {
    let variables = [("KEY", "s3cret: #x"), ("EMPTY", ""), ("HOST", "http://localhost:1")];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    Config::parse(text, Path::new(""), &variables)
        .map_err(|mistake| ConfigError { origin: "prism.yaml".into(), mistake }.to_string())
}

#[test]
fn a_network_needs_only_its_name_and_rpc() {
    let config = parse("networks: [{name: a, rpc: 'http://localhost:1'}]").unwrap();
    let network = &config.networks[0];
    assert_eq!((network.start_block, network.window_size), (StartBlock::Latest, 256));
    assert_eq!(network.index.tables(), ["transactions", "token_transfers", "accounts"]);
    assert_eq!((config.database_url, config.schema.as_str()), (None, "public"));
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
