//! What every [`Sink`] has to do, as a suite to run against its real destination.

#[cfg(test)]
mod tests;

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use prism_domain::{
    B256, BlockNumber, BlockRef, BlockRows, Bytes, ChainId, Epoch, Message, Reorg, ReorgSource,
    Transaction, U256,
    internal::{Composer, IndexSettings, Row, StoredBlock, Table, TableBlock},
    ports::{Sink, SinkError},
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

/// Reached only by a sink that is failing the suite.
const PATIENCE: Duration = Duration::from_secs(90);
/// Time for whatever a sink has started to get on.
const PAUSE: Duration = Duration::from_millis(20);
/// A call is interrupted at each of its first waits, up to this one.
const LAST_WAIT: usize = 8;
/// The batch for a sink that takes any number of messages.
const LONGEST_BATCH: usize = 1_000;

/// The far end of a sink under test.
#[async_trait(?Send)]
pub trait Destination {
    /// Starts or ends an outage, during which nothing can be delivered.
    async fn set_down(&mut self, down: bool);

    /// Every message that has arrived so far, in order.
    async fn received(&mut self) -> Vec<Value>;
}

/// Checks order in full batches, splitting at the size limit, calls that are dropped, and outages
/// that begin right after an acknowledgement or end during a call. Messages are for the network
/// `test`.
///
/// # Panics
/// If the sink fails any of that.
pub async fn check_sink(sink: &dyn Sink, destination: &mut dyn Destination) {
    let (network, max_bytes) = ("test".parse().expect("it is a name"), sink.max_message_bytes());
    let composer = Composer { max_bytes, ..Composer::new(network, ChainId(1)) };
    let mut suite =
        Suite { sink, destination, composer, epoch: 0, next_block: 0, acknowledged: Vec::new() };
    suite.check_order().await;
    suite.check_splitting().await;
    // Before the outage, which shows whether a dropped call's reply is taken for a later one's.
    suite.check_dropped_calls().await;
    suite.check_outage().await;
    suite.check_outages_that_end_during_a_call().await;
}

/// Uses a sink as prism does: it sends again what failed, and never what was acknowledged.
struct Suite<'a> {
    sink: &'a dyn Sink,
    destination: &'a mut dyn Destination,
    composer: Composer,
    epoch: u64,
    next_block: BlockNumber,
    acknowledged: Vec<Essence>,
}

impl Suite<'_> {
    async fn check_order(&mut self) {
        let messages = self.blocks(self.sink.max_batch().min(LONGEST_BATCH) + 19);
        self.deliver(messages).await.expect("a healthy destination takes messages");
        self.assert_arrived("at a healthy destination").await;
    }

    async fn check_splitting(&mut self) {
        let (limit, number) = (self.composer.max_bytes, self.next_block);
        let (transactions, hashes) = (250, limit as u64 / 60);
        let mut reorg = Reorg::new(Epoch(1), number - 1, ReorgSource::ParentHash);
        reorg.orphaned_blocks = vec![BlockRef { number, hash: hash(number) }];
        reorg.invalidated_tx_hashes = (0..hashes).map(hash).collect();
        let (block_parts, reorg_parts) = (
            block(&self.composer, 0, number, transactions, limit / 200),
            self.composer.reorg(&reorg),
        );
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
            self.deliver(parts)
                .await
                .expect("the destination takes messages up to the sink's limit");
        }
        self.assert_arrived("when split").await;
        self.epoch = 1;
    }

    async fn check_dropped_calls(&mut self) {
        for waits in 1..=LAST_WAIT {
            let batch = self.batch(3);
            let outcome = poll_times(&mut self.sink.publish(&batch), waits).await;
            self.conclude(batch, outcome, "after a dropped call").await;
        }
        self.assert_arrived("after a dropped call").await;
    }

    async fn check_outage(&mut self) {
        let (before, during) = (self.batch(1), self.batch(10));
        self.conclude(before, None, "before an outage").await;
        self.destination.set_down(true).await;
        let outcome = within_patience(self.sink.publish(&during)).await;
        assert!(outcome.is_err(), "an outage is an error, but the sink acknowledged during one");
        // Long enough for a write that was left to the background to fail.
        sleep(10 * PAUSE).await;
        self.destination.set_down(false).await;
        self.conclude(during, Some(outcome), "after an outage").await;
        self.assert_arrived("around an outage").await;
    }

    /// A sink must not go on with a batch after one of its messages has failed.
    async fn check_outages_that_end_during_a_call(&mut self) {
        if self.sink.max_batch() == 1 {
            return;
        }
        for waits in [2, LAST_WAIT / 2, LAST_WAIT] {
            let batch = self.batch(2 * LAST_WAIT);
            self.destination.set_down(true).await;
            let mut call = self.sink.publish(&batch);
            let early = poll_times(&mut call, waits).await;
            self.destination.set_down(false).await;
            let outcome = match early {
                Some(outcome) => {
                    drop(call);
                    outcome
                }
                None => within_patience(call).await,
            };
            self.conclude(batch, Some(outcome), "after an outage").await;
        }
        self.assert_arrived("when an outage ended during a call").await;
    }

    /// A small message for each of the next blocks.
    fn blocks(&mut self, count: usize) -> Vec<Message> {
        let numbers = self.next_block..self.next_block + count as u64;
        self.next_block = numbers.end;
        numbers.flat_map(|number| block(&self.composer, self.epoch, number, 2, 4)).collect()
    }

    /// Up to `most` messages, for one call.
    fn batch(&mut self, most: usize) -> Vec<Message> {
        let length = most.min(self.sink.max_batch());
        let mut messages = self.blocks(length);
        messages.truncate(length);
        messages
    }

    async fn deliver(&mut self, messages: Vec<Message>) -> Outcome {
        for batch in messages.chunks(self.sink.max_batch()) {
            within_patience(self.sink.publish(batch)).await?;
        }
        self.acknowledged.extend(messages.iter().map(|message| Essence::of(&parse(message))));
        Ok(())
    }

    /// Sends `batch` until it is acknowledged, unless the `outcome` of its first call says it was.
    async fn conclude(&mut self, batch: Vec<Message>, outcome: Option<Outcome>, when: &str) {
        let started = Instant::now();
        if !matches!(outcome, Some(Ok(()))) {
            while let Err(error) = within_patience(self.sink.publish(&batch)).await {
                assert!(started.elapsed() < PATIENCE, "it did not recover {when}: {error}");
                pause(started).await;
            }
        }
        self.acknowledged.extend(batch.iter().map(|message| Essence::of(&parse(message))));
    }

    /// Waits until the destination has what was acknowledged, in order, repeats aside.
    async fn assert_arrived(&mut self, when: &str) {
        let (expected, started) = (&self.acknowledged, Instant::now());
        loop {
            let (received, mut seen) = (self.destination.received().await, HashSet::new());
            let firsts = received.iter().filter(|message| seen.insert(&message["id"]));
            let arrived: Vec<_> = firsts.map(Essence::of).collect();
            assert!(
                expected.starts_with(&arrived),
                "messages did not arrive whole and in order {when}"
            );
            if arrived.len() == expected.len() {
                return;
            }
            assert!(
                started.elapsed() < PATIENCE,
                "only {} of {} acknowledged messages arrived {when}",
                arrived.len(),
                expected.len()
            );
            pause(started).await;
        }
    }
}

type Outcome = Result<(), SinkError>;

/// What is compared of a message, since a destination may keep fields in a shape of its own.
#[derive(PartialEq)]
struct Essence {
    id: Value,
    /// Each event's key and input, or each invalidated hash.
    items: Vec<(Value, Value)>,
}

impl Essence {
    fn of(message: &Value) -> Self {
        let list = |name: &str| message[name].as_array().into_iter().flatten();
        let events = list("events").map(|event| (&event["key"], &event["input"]));
        let hashes = list("invalidated_tx_hashes").map(|hash| (hash, &Value::Null));
        // A destination that keeps rows can't tell a repeated message from a longer one.
        let mut seen = HashSet::new();
        let items = events.chain(hashes).filter(|item| seen.insert(*item));
        let items = items.map(|(key, input)| (key.clone(), input.clone())).collect();
        Self { id: message["id"].clone(), items }
    }
}

/// Lets `call` pass this many of its waits at most. Returns its outcome if it got to the end.
async fn poll_times(call: &mut BoxFuture<'_, Outcome>, waits: usize) -> Option<Outcome> {
    for _ in 0..waits {
        if let Some(outcome) = call.now_or_never() {
            return Some(outcome);
        }
        sleep(PAUSE).await;
    }
    None
}

async fn within_patience(call: BoxFuture<'_, Outcome>) -> Outcome {
    timeout(PATIENCE, call).await.expect("a call has a deadline")
}

/// Waits before another try, for longer the more time has gone by.
async fn pause(started: Instant) {
    sleep(PAUSE.max(started.elapsed() / 10)).await;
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
    let table = Table::built_in("transactions").expect("it is in the catalog");
    let (mut block, mut rows) = (BlockRows::default(), Vec::new());
    for index in 0..transactions {
        let mut transaction = Transaction::new(index as u32, hash(index));
        transaction.input = Some(Bytes::from(vec![7; input_bytes]));
        block.transactions.push(transaction);
    }
    let mut add = |cells: &[_]| rows.push(Row { table: table.clone(), cells: cells.to_vec() });
    IndexSettings::default().rows(table, &block, &mut add);
    let block = TableBlock { id: BlockRef { number, hash: hash(number) }, timestamp: None, rows };
    composer.events(&StoredBlock::new(Epoch(epoch), block), |_| true)
}
