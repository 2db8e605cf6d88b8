//! A filter's alternatives, and its conditions on kinds and networks.

use std::path::Path;

use prism_domain::U256;
use prism_testkit::{Row, Tables, Traffic};

use super::{native_transfers::traced, story::Story};
use crate::{Prism, config::Config};

#[tokio::test]
async fn an_alternative_applies_to_the_kinds_that_have_its_columns() {
    let (token, common) =
        (Traffic::token(0), "type: sim, include: [native_transfers, token_transfers]");
    let streams = format!(
        "streams:
          - {{ name: a, {common}, filter: {{ to_address: {{ watchlist: c }},
               any: [{{ kind: native_transfer }}, {{ network: test, token_address: {token}, min_amount: 2 }}] }} }}
          - {{ name: b, {common}, filter: {{ any: [{{ min_value: 1 ether }}, {{ from_address: {{ watchlist: c }} }}] }} }}
          - {{ name: c, {common}, filter: {{ kind: token_transfer, token_address: {token} }} }}"
    );
    let mut story =
        Story::with(traced(200), "index: [native_transfers, token_transfers]", &streams).await;
    let watched: Vec<_> = (0..20).map(|index| format!("{:#x}", Traffic::account(index))).collect();
    for address in &watched {
        story
            .db
            .execute(&format!("INSERT INTO watched_addresses VALUES ('c', '\\{}')", &address[1..]))
            .await;
    }
    story.settle().await;

    let at_least = |row: &Row, column: &str, least: u64| {
        row.get(column).is_some_and(|it| it.parse::<U256>().unwrap() >= U256::from(least))
    };
    let is_token = |row: &Row| row.get("token_address") == Some(&format!("{token:#x}"));
    let wanted = |stream, row: &Row| match stream {
        0 => {
            watched.contains(&row["to_address"])
                && (row.contains_key("cause") || is_token(row) && at_least(row, "amount", 2))
        }
        1 => at_least(row, "value", 10u64.pow(18)) || watched.contains(&row["from_address"]),
        _ => is_token(row),
    };
    for (stream, kinds) in [2, 2, 1].into_iter().enumerate() {
        let mut expected = Tables::traced(story.node.chain().blocks())
            .only(&["native_transfers", "token_transfers"]);
        expected.0.values_mut().for_each(|rows| rows.retain(|row| wanted(stream, row)));
        expected.0.retain(|_, rows| !rows.is_empty());
        assert_eq!(expected.0.len(), kinds);
        assert_eq!(story.sink(stream).consumer().tables().difference_from(&expected), None);
    }
}

fn parse(filter: &str) -> Result<Config, String> {
    let yaml = format!(
        "networks:
           - {{ name: one, rpc: 'http://localhost:1', index: [native_transfers, token_transfers] }}
           - {{ name: two, rpc: 'http://localhost:1', index: [token_transfers] }}
           - {{ name: three, rpc: 'http://localhost:1' }}
streams: {{ type: sim, networks: [one, two], include: [native_transfers, token_transfers], filter: {filter} }}"
    );
    let prism = Prism::new()
        .sink("sim", |_: serde::de::IgnoredAny, _| Ok(prism_testkit::SimSink::new(1, 1)));
    Config::parse(&yaml, Path::new(""), &<_>::default(), &prism.sink_types)
        .map_err(|mistake| format!("{}: {}", mistake.key, mistake.message))
}

#[test]
fn a_condition_on_the_network_holds_there_alone() {
    let table = prism_domain::internal::Table::built_in("token_transfers").unwrap().clone();
    let row = prism_domain::internal::Row { table, cells: Vec::new() };
    for (filter, expected) in [
        ("{ network: two }", [false, true]),
        ("{ network: [one, two] }", [true, true]),
        ("{ any: [{ network: one }] }", [true, false]),
        ("{ any: [{ kind: native_transfer }, { network: two }] }", [false, true]),
        ("{ any: [{ min_value: 1 }] }", [false, false]),
    ] {
        let subscriptions = parse(filter).unwrap().streams.remove(0).subscriptions;
        let passes = subscriptions.iter().map(|(_, it)| it.filter.accepts(&row, &<_>::default()));
        assert_eq!(Vec::from_iter(passes), expected, "{filter}");
    }
}

#[test]
fn a_condition_that_could_never_hold_or_never_fail_is_a_mistake() {
    for (filter, message) in [
        (
            "{ min_amount: 1 }",
            "filter.min_amount: `native_transfers` is included and has no such field",
        ),
        ("{ any: [] }", "filter.any: an empty list would match nothing"),
        ("{ any: [{}] }", "filter.any[0]: an alternative with no condition"),
        (
            "{ any: [{ min_amount: 1, min_value: 1 }] }",
            "filter.any[0]: nothing that is included has all",
        ),
        (
            "{ any: [{ network: two, min_value: 1 }] }",
            "filter.any[0]: nothing that is included has all",
        ),
        ("{ any: [{ kind: native_transfers }] }", "did you mean `native_transfer`?"),
        ("{ kind: log }", "no `log` gets this far"),
        ("{ kind: [] }", "filter.kind: an empty list"),
        ("{ any: [{ network: onee }] }", "did you mean `one`?"),
        ("{ network: three }", "the stream sends nothing of `three`"),
        ("{ any: [{ token_address: 0x12 }] }", "filter.any[0].token_address"),
    ] {
        let mistake = parse(filter).unwrap_err();
        assert!(mistake.contains(message), "{filter}: {mistake}");
    }
}

#[test]
fn a_kind_that_no_alternative_applies_to_is_warned_of() {
    let warnings = |filter| parse(filter).unwrap().streams[0].warnings().concat();
    assert!(warnings("{ any: [{ min_amount: 1 }] }").contains("sends no `native_transfer`"));
    assert_eq!(warnings("{ any: [{ min_value: 1 }, { network: two }] }"), "");
}
