//! What real protocols need of a contract, by both ways of getting logs.

use alloy_primitives::{I256, keccak256};
use prism_domain::{Address, B256, U256};
use prism_testkit::{Row, SimEvent, SimTx, Tables, Traffic};
use serde_json::json;

use super::{
    contracts::{EVENTS_ONLY, LOGS},
    expected_events::{Kind::Any, TRANSFER},
    story::{Story, chain},
};

const VAT: Address = Address::repeat_byte(0x7a);

fn word(number: i64) -> B256 {
    I256::try_from(number).unwrap().into_raw().into()
}

fn log(topics: &[B256], data: &[B256]) -> SimEvent {
    SimEvent::Other { address: VAT, topics: topics.to_vec(), data: data.concat().into() }
}

/// Checks that `select` gives `expected`, after a block for each of `events`.
async fn assert_indexed(events: &[SimEvent], contract: &str, select: &str, expected: &str) {
    for settings in ["", EVENTS_ONLY] {
        let mut chain = chain(0);
        for event in events {
            chain.mine_block(vec![SimTx { events: vec![event.clone()], ..SimTx::default() }]);
        }
        let mut story =
            Story::with(chain, settings, &format!("contracts: {{ name: C, {contract} }}")).await;
        story.settle().await;
        assert_eq!(story.db.text(select).await, expected, "{settings}");
        let (network, store) =
            (story.store().coverage.coverage().await.unwrap().network, story.store());
        let (source, on_progress) = (story.source.clone(), &mut |_, _: &_| ());
        let audit = prism_engine::Audit { network: &network, source, store: &store, on_progress };
        let findings =
            audit.run(0..=events.len() as u64, &story.config.networks[0].contracts).await;
        assert_eq!(findings.unwrap().len(), 0);
    }
}

async fn assert_transfers(story: &mut Story, edit: impl Fn(Row) -> Option<Row>) {
    story.settle().await;
    let (mut all, mut expected) = (Tables::default(), Tables::default());
    Any.expect(&story.node.chain(), 0..=u64::MAX, &mut all);
    all.rows(Any.table())
        .cloned()
        .filter_map(edit)
        .for_each(|row| expected.insert(Any.table(), row));
    assert!(!expected.0.is_empty());
    assert_eq!(story.db.dump(31337, &[Any.table()]).await.difference_from(&expected), None);
}

#[tokio::test]
async fn a_filter_keeps_matching_events_asks_by_topic_and_may_grow() {
    for settings in ["", EVENTS_ONLY] {
        let recipients =
            |count| Vec::from_iter((0..count).map(|at| format!("{:#x}", Traffic::account(at))));
        let sections = |count| {
            let filter = format!(
                "filter: {{ args: {{ to: {:?}, value: [0, 1 ether] }} }}",
                recipients(count)
            );
            format!("contracts: {}", Any.config(&filter))
        };
        let keep = |count| {
            let values = ["0", "1000000000000000000"];
            move |row: Row| {
                (recipients(count).contains(&row["to"]) && values.contains(&&*row["value"]))
                    .then_some(row)
            }
        };
        let mut story = Story::with(chain(200), settings, &sections(5)).await;
        assert_transfers(&mut story, keep(5)).await;
        story.reconfigure(settings, &sections(9)).await;
        assert_transfers(&mut story, keep(9)).await;

        let mut topics = Vec::from_iter((0..9).map(|at| Traffic::account(at).into_word()));
        topics.sort();
        let transfer = keccak256("Transfer(address,address,uint256)");
        assert_eq!(
            story.node.calls(LOGS).pop().unwrap()[0]["topics"],
            json!([[transfer], null, topics])
        );
    }
}

#[tokio::test]
async fn with_sender_adds_who_sent_the_transaction() {
    for settings in ["", "index: token_transfers", EVENTS_ONLY] {
        let mut story = Story::with(
            chain(40),
            settings,
            &format!("contracts: {}", Any.config("with_sender: true")),
        )
        .await;
        let chain = story.node.chain();
        assert_transfers(&mut story, |mut row| {
            let block = chain.block(row["block_number"].parse().unwrap()).unwrap();
            let sender = block.transactions[row["tx_index"].parse::<usize>().unwrap()].from;
            row.insert("tx_from".into(), format!("{sender:#x}"));
            Some(row)
        })
        .await;
    }
}

#[tokio::test]
async fn a_factory_may_name_its_child_in_a_struct() {
    let [loan, oracle] = [1, 2].map(Traffic::token);
    let created = keccak256("CreateMarket(bytes32,(address,address,uint256))");
    let paid = |token| SimEvent::Erc20 { token, from: VAT, to: VAT, amount: U256::ZERO };
    let events = [
        log(&[created, word(1)], &[loan.into_word(), oracle.into_word(), word(86)]),
        paid(loan),
        paid(oracle),
    ];
    let contract = format!(
        "events: [{TRANSFER}, 'struct Market {{ address loan; address payable oracle; uint256 lltv; }}'], factory: {{ address: {VAT},
         event: 'event CreateMarket(bytes32 indexed id, Market market)', parameter: market.oracle }}"
    );
    assert_indexed(
        &events,
        &contract,
        "SELECT array_agg(block_number) FROM events.c_transfer",
        "{3}",
    )
    .await;
}

#[tokio::test]
async fn an_anonymous_event_is_told_from_others_by_its_shape() {
    let (sig, named) =
        (B256::right_padding_from(&[1, 2, 3, 4]), keccak256("Named(uint256,uint256,uint256)"));
    let note = |first, topics| {
        log(&[first, word(5), word(6), word(7)][..topics], &[word(32), word(1), sig])
    };
    let events =
        [note(sig, 4), note(sig, 3), note(named, 4), log(&[named, word(1), word(2), word(3)], &[])];
    let contract = format!(
        "address: {VAT}, events: ['Named(uint indexed a, uint indexed b, uint indexed c)',
         'event LogNote(bytes4 indexed sig, bytes32 indexed arg1, bytes32 indexed arg2, bytes32 indexed arg3, bytes data) anonymous']"
    );
    let select = "SELECT concat_ws(' ', block_number, sig, get_byte(arg3, 31), data, (SELECT block_number FROM events.c_named))
                  FROM events.c_log_note";
    assert_indexed(&events, &contract, select, r"1 \x01020304 7 \x01 4").await;
}

#[tokio::test]
async fn a_decimal_is_a_number() {
    let topic = keccak256("Rate(fixed168x10,fixed168x10[2])");
    let rates = [15_000_000_000, -1, 0, 123_450_000_000_000_000];
    let events = rates.map(|it| log(&[topic, word(it)], &[word(it), word(5_000_000_000)]));
    let contract =
        format!("address: {VAT}, events: 'Rate(fixed168x10 indexed rate, fixed168x10[2] pair)'");
    let select = "SELECT string_agg(rate::text, ' ' ORDER BY block_number) || ' ' || sum(rate) || ' ' || min(pair::text COLLATE \"C\") FROM events.c_rate";
    let expected = r#"1.5 -0.0000000001 0 12345000 12345001.4999999999 ["-0.0000000001", "0.5"]"#;
    assert_indexed(&events, &contract, select, expected).await;
    let filtered = format!("{contract}, filter: {{ args: {{ rate: 1.50 }} }}");
    assert_indexed(&events, &filtered, "SELECT array_agg(block_number) FROM events.c_rate", "{1}")
        .await;
}
