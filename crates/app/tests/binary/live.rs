//! Server-sent events.

use prism_testkit::{SimChain, Tables, Traffic};
use tokio::time::timeout;

use crate::{
    served::{CONTRACT, Served, TOKEN},
    support::{PATIENCE, event_source::EventSource, eventually, manual::ROOT},
};

fn url(base: &str, parameters: &str) -> String {
    format!("{base}/api/v1/test/live?access_token={TOKEN}&{parameters}")
}

/// Connects, and takes the event that gives it its first id.
async fn join(url: &str) -> EventSource {
    let mut reader = EventSource::new();
    rejoin(&mut reader, url).await;
    reader
}

/// prism may ask it to come again, on a busy machine.
async fn rejoin(reader: &mut EventSource, url: &str) {
    let known = reader.last_id.clone();
    eventually("the reader was given an id", async || {
        reader.last_id.clone_from(&known);
        assert_eq!(reader.connect(url).await, Some(200));
        reader.last_id = None;
        reader.next().await.is_some() && reader.last_id.is_some()
    })
    .await;
}

fn rows_from(chain: &SimChain, first: usize, tables: &[&str]) -> Tables {
    Tables::expected(&chain.blocks()[first..]).only(tables)
}

async fn reads_up_to(reader: &mut EventSource, expected: &Tables) {
    let difference = |reader: &EventSource| reader.consumer.tables().difference_from(expected);
    let read = async {
        while difference(reader).is_some() {
            reader.next().await.expect("the connection stays");
        }
    };
    let _ = timeout(PATIENCE, read).await;
    assert_eq!(difference(reader), None);
}

#[tokio::test]
async fn a_reader_misses_nothing_through_reorgs_while_it_is_away_and_on_another_replica() {
    let mut served = Served::start(20, "").await;
    let (tables, include) = (["blocks", "token_transfers"], "include=token_transfers,blocks");
    let mut reader = join(&url(&served.url, include)).await;
    served.node.update(|chain| chain.mine(5));
    reads_up_to(&mut reader, &rows_from(&served.node.chain(), 21, &tables)).await;

    // From A to B and back to A, and then to C, which forks below the reader's start.
    let first = served.node.update(|chain| chain.reorg(3, 4));
    served.await_head().await;
    served.node.update(|chain| {
        chain.restore(first).unwrap();
        chain.mine(2);
    });
    served.await_head().await;
    served.node.update(|chain| chain.reorg(9, 40));
    served.await_head().await;
    let replica = served.project.start("run");
    let other = url(&replica.api_url().await, include);
    served.prism.kill().await;
    rejoin(&mut reader, &other).await;
    reads_up_to(&mut reader, &rows_from(&served.node.chain(), 19, &tables)).await;
    assert_eq!(reader.consumer.of_type("reorg").len(), 3);
    served.node.update(|chain| chain.reorg(2, 3));
    reads_up_to(&mut reader, &rows_from(&served.node.chain(), 19, &tables)).await;

    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    let schema =
        compiler.compile(&format!("{ROOT}/docs/message.schema.json"), &mut schemas).unwrap();
    for message in &reader.consumer.received {
        assert!(schemas.validate(message, schema).is_ok(), "{message}");
    }
}

#[tokio::test]
async fn each_of_many_readers_gets_the_rows_of_its_addresses_and_the_api_stays_open() {
    let served = Served::start(5, CONTRACT).await;
    let [one, token] = [Traffic::account(1), Traffic::token(0)].map(|it| format!("{it:#x}"));
    let mut readers = Vec::new();
    // More than the API's other clients may be.
    for at in 0..300 {
        let address = format!("{:#x}", Traffic::account(at % 40));
        let parameters = match at % 3 {
            0 => format!("include=token_transfers&to_address={address},{one}"),
            1 => format!("include=token_transfers,Coin&to_address={address}"),
            _ => format!("include=token_transfers&to_address={address}&token_address={token}"),
        };
        readers.push((at % 3, address, join(&url(&served.url, &parameters)).await));
    }
    served.node.update(|chain| chain.mine(60));
    served.await_head().await;
    served.node.update(|chain| chain.reorg(10, 12));
    let all = rows_from(&served.node.chain(), 6, &["token_transfers"]);
    for (kind, address, reader) in &mut readers {
        let mut expected = Tables::default();
        for row in all.rows("token_transfers") {
            let is_wanted =
                row["to_address"] == *address || (*kind == 0 && row["to_address"] == one);
            if is_wanted && (*kind != 2 || row["token_address"] == token) {
                expected.insert("token_transfers", row.clone());
            }
        }
        while reader.consumer.of_type("reorg").is_empty() {
            timeout(PATIENCE, reader.next()).await.unwrap().unwrap();
        }
        reads_up_to(reader, &expected).await;
    }
}

#[tokio::test]
async fn a_wrong_request_is_refused_with_its_cause_and_a_new_token_ends_the_old_ones_readers() {
    let served = Served::start(5, CONTRACT).await;
    let mut reader = join(&url(&served.url, "include=Coin.Transfer")).await;
    let store = &reader.last_id.clone().unwrap()[..16];
    let address = Traffic::account(1);
    for (parameters, status, words) in [
        ("include=Coin.Transfr", 400, "did you mean `Coin.Transfer`"),
        ("include=logs", 400, "add it to `index`"),
        ("to_address=0x12", 400, "40 hex digits"),
        (&*format!("include=Coin&to_address={address}"), 400, "not a parameter"),
        (&*format!("to={address}&token_address={address}"), 400, "in no included table"),
        ("last_event_id=7", 400, "an earlier event"),
        ("last_event_id=0000000000000001-31337-0-3", 410, "another database"),
        (&*format!("last_event_id={store}-31337-9-3"), 410, "another database"),
        (&*format!("last_event_id={store}-1-0-3"), 410, "or network"),
    ] {
        let (got, error) = served.get(&format!("live?{parameters}")).await;
        assert!(got == status && error["error"].as_str().unwrap().contains(words), "{got} {error}");
    }
    let elsewhere = format!("{}/api/v1/test/blocks?access_token={TOKEN}", served.url);
    assert_eq!(EventSource::new().connect(&elsewhere).await, Some(401));

    served.reconfigure(TOKEN, "another").await;
    assert_eq!(timeout(PATIENCE, reader.next()).await, Ok(None));
    assert_eq!(reader.connect(&url(&served.url, "")).await, Some(401));
    assert!(!served.prism.log().contains(TOKEN));
}

#[tokio::test]
async fn readers_wait_through_trouble_and_for_blocks_to_come_and_are_given_no_error_status() {
    let served = Served::start(5, "").await;
    let url = url(&served.url, "include=blocks");
    let (mut reader, mut early) = (join(&url).await, join(&url).await);
    early.last_id = Some(format!("{}-9", early.last_id.unwrap().strip_suffix("-6").unwrap()));
    rejoin(&mut early, &url).await;
    served.db.execute("ALTER TABLE store_identity RENAME TO away").await;
    served.prism.await_log("live readers wait").await;
    let (status, text) = served.text("/api/v1/test/live").await;
    assert!(
        status == 200 && text.starts_with(": ") && text.ends_with("\nretry: 1000\n\n"),
        "{text}"
    );
    served.db.execute("ALTER TABLE away RENAME TO store_identity").await;
    served.node.update(|chain| chain.mine(6));
    reads_up_to(&mut reader, &rows_from(&served.node.chain(), 6, &["blocks"])).await;
    reads_up_to(&mut early, &rows_from(&served.node.chain(), 9, &["blocks"])).await;
}
