//! What every [`Sink`] has to do, as a suite to run against its real destination.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use prism_domain::{
    B256, BlockRef, BlockRows, Bytes, ChainId, Composer, Epoch, Event, Header, Message, Reorg,
    ReorgSource, StoredBlock, Transaction, U256,
    ports::{Sink, SinkError},
};
use serde_json::Value;

/// Reached only by a sink that is failing the suite.
const PATIENCE: Duration = Duration::from_secs(90);

/// The far end of a sink under test.
#[async_trait(?Send)]
pub trait Destination {
    /// Starts or ends an outage, during which nothing can be delivered.
    async fn set_down(&mut self, down: bool);

    /// Every message that has arrived so far, in order.
    async fn received(&mut self) -> Vec<Value>;
}

/// Checks order, splitting at the size limit, and an outage with recovery. Messages are for the
/// network `test`.
///
/// # Panics
/// If the sink fails any of that.
pub async fn check_sink(sink: &dyn Sink, destination: &mut dyn Destination) {
    let (network, limit) = ("test".parse().expect("it is a name"), sink.max_message_bytes());
    let composer =
        Composer { scope: "suite".into(), network, chain_id: ChainId(1), max_bytes: limit };
    let small = |epoch, numbers: std::ops::Range<u64>| {
        numbers.flat_map(|number| block(&composer, epoch, number, 2, 4)).collect::<Vec<_>>()
    };
    let mut sent = small(0, 0..20);
    publish(sink, &sent).await.expect("a healthy destination takes messages");
    assert_arrived(destination, &sent, "in order").await;

    let (transactions, hashes) = (250, limit as u64 / 60);
    let mut reorg = Reorg::new(Epoch(1), 19, ReorgSource::ParentHash);
    reorg.orphaned_blocks = vec![BlockRef { number: 20, hash: hash(20) }];
    reorg.invalidated_tx_hashes = (0..hashes).map(hash).collect();
    let (block_parts, reorg_parts) =
        (block(&composer, 0, 20, transactions, limit / 200), composer.reorg(&reorg));
    for (parts, list, total) in
        [(block_parts, "events", transactions), (reorg_parts, "invalidated_tx_hashes", hashes)]
    {
        let largest = parts.iter().map(|part| part.body.len()).max().unwrap_or_default();
        assert!(
            parts.len() > 1 && (limit * 9 / 10..=limit).contains(&largest),
            "the parts come up to the limit"
        );
        let items =
            parts.iter().map(|part| parse(part)[list].as_array().map_or(0, Vec::len) as u64);
        assert_eq!(items.sum::<u64>(), total, "the parts hold all {list}");
        publish(sink, &parts).await.expect("the destination takes messages up to the sink's limit");
        sent.extend(parts);
    }
    assert_arrived(destination, &sent, "when split").await;

    let later = small(1, 20..30);
    destination.set_down(true).await;
    assert!(publish(sink, &later).await.is_err(), "an outage is an error");
    destination.set_down(false).await;
    let started = Instant::now();
    while let Err(error) = publish(sink, &later).await {
        assert!(started.elapsed() < PATIENCE, "it did not recover: {error}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    sent.extend(later);
    assert_arrived(destination, &sent, "after an outage").await;
}

fn hash(number: u64) -> B256 {
    U256::from(number).into()
}

fn parse(message: &Message) -> Value {
    serde_json::from_str(&message.body).expect("a message is JSON")
}

fn block(
    composer: &Composer,
    epoch: u64,
    number: u64,
    transactions: u64,
    input_bytes: usize,
) -> Vec<Message> {
    let mut rows = BlockRows::new(Header::new(number, hash(number), B256::ZERO));
    let input = Some(Bytes::from(vec![7; input_bytes]));
    let transaction = |index| {
        let mut transaction = Transaction::new(index as u32, hash(index));
        transaction.input = input.clone();
        transaction
    };
    rows.transactions = (0..transactions).map(transaction).collect();
    let block = StoredBlock { epoch: Epoch(epoch), has_header: false, rows, events: Vec::new() };
    composer.events(&block, &Event::all_of(&block), |_| true)
}

async fn publish(sink: &dyn Sink, messages: &[Message]) -> Result<(), SinkError> {
    for batch in messages.chunks(sink.max_batch()) {
        sink.publish(batch).await?;
    }
    Ok(())
}

/// Compares ids and contents, less repeats. A destination may keep fields in a shape of its own.
async fn assert_arrived(destination: &mut dyn Destination, sent: &[Message], when: &str) {
    let essence = |message: &Value| {
        let events = message["events"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|event| [&event["key"], &event["input"]]);
        let hashes = message["invalidated_tx_hashes"].as_array().into_iter().flatten();
        (message["id"].clone(), events.chain(hashes).cloned().collect::<Vec<_>>())
    };
    let (expected, started): (Vec<_>, _) =
        (sent.iter().map(|message| essence(&parse(message))).collect(), Instant::now());
    loop {
        let mut seen = std::collections::HashSet::new();
        let arrived: Vec<_> = destination
            .received()
            .await
            .iter()
            .map(essence)
            .filter(|(id, _)| seen.insert(id.clone()))
            .collect();
        assert!(expected.starts_with(&arrived), "messages did not arrive whole and {when}");
        if arrived.len() == expected.len() {
            return;
        }
        assert!(
            started.elapsed() < PATIENCE,
            "only {} of {} messages arrived {when}",
            arrived.len(),
            expected.len()
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
