//! The stream rule, as a consumer would write it, and a destination that misbehaves.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use fastrand::Rng;
use prism_domain::{
    Message,
    ports::{Sink, SinkError},
};
use serde_json::Value;

use crate::{Row, Tables};

/// Follows the stream rule for one network.
#[derive(Debug, Clone, Default)]
pub struct Consumer {
    /// Every message that arrived, repeats included.
    pub received: Vec<Value>,
    ids: HashSet<String>,
    /// Each reorg's epoch and fork block.
    reorgs: Vec<(u64, u64)>,
    /// By key: the block's epoch and number, the table and the row.
    events: BTreeMap<String, (u64, u64, String, Row)>,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Consumer {
    /// Applies one message.
    ///
    /// # Panics
    /// If it is not a message.
    pub fn receive(&mut self, body: &str) {
        let message: Value = serde_json::from_str(body).expect("a message is JSON");
        self.received.push(message.clone());
        if !self.ids.insert(text(&message["id"])) {
            return;
        }
        let number = |field: &str| message[field].as_u64().expect("it is a number");
        let retracts =
            |(reorg_epoch, fork): (u64, u64), epoch, block| block > fork && epoch < reorg_epoch;
        if message["type"] == "reorg" {
            let reorg = (number("epoch"), number("fork_block"));
            self.reorgs.push(reorg);
            self.events.retain(|_, (epoch, block, ..)| !retracts(reorg, *epoch, *block));
        }
        for event in message["events"].as_array().into_iter().flatten() {
            let (epoch, block) = (number("epoch"), number("block_number"));
            if !self.reorgs.iter().any(|reorg| retracts(*reorg, epoch, block)) {
                let (table, row) = row(&message, event);
                self.events.insert(text(&event["key"]), (epoch, block, table, row));
            }
        }
    }

    /// What it holds, in the shape of the tables. A contract's are `events.<contract>_<event>`,
    /// in lower case.
    pub fn tables(&self) -> Tables {
        let mut tables = Tables::default();
        self.events.values().for_each(|(_, _, table, row)| tables.insert(table, row.clone()));
        tables
    }

    /// The messages of one type that arrived, in order.
    pub fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.received.iter().filter(|message| message["type"] == kind).collect()
    }
}

fn row(message: &Value, event: &Value) -> (String, Row) {
    let table = match event["contract"].as_str() {
        Some(contract) => format!("events.{contract}_{}", text(&event["event"])).to_lowercase(),
        None => format!("{}s", text(&event["kind"])),
    };
    let own = [event, &event["args"]]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, value)| (name.as_str(), value));
    let columns =
        ["block_number", "block_time"].map(|name| (name, &message[name])).into_iter().chain(own);
    let columns = columns.filter(|(name, value)| {
        !value.is_null() && !["kind", "key", "contract", "event", "args"].contains(name)
    });
    (table, columns.map(|(name, value)| (name.to_owned(), text(value))).collect())
}

/// A [`Sink`] that feeds a [`Consumer`]. Clones share it.
#[derive(Clone)]
pub struct SimSink {
    state: Arc<Mutex<State>>,
    max_message_bytes: usize,
    max_batch: usize,
}

#[derive(Default)]
struct State {
    consumer: Consumer,
    faults: Option<Rng>,
    /// Requests that timed out, and may yet arrive.
    in_flight: Vec<Message>,
}

impl SimSink {
    /// A reliable sink with these limits.
    pub fn new(max_message_bytes: usize, max_batch: usize) -> Self {
        Self { state: Arc::default(), max_message_bytes, max_batch }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on it refuses some messages, loses acknowledgements, and lets requests land late.
    pub fn misbehave(&self, seed: u64) {
        self.lock().faults = Some(Rng::with_seed(seed));
    }

    /// Makes it reliable again.
    pub fn behave(&self) {
        self.lock().faults = None;
    }

    /// The consumer, once every late request has landed.
    pub fn consumer(&self) -> Consumer {
        let State { consumer, in_flight, .. } = &mut *self.lock();
        in_flight.drain(..).for_each(|message| consumer.receive(&message.body));
        consumer.clone()
    }
}

#[async_trait]
impl Sink for SimSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        let State { consumer, faults, in_flight } = &mut *self.lock();
        assert!(messages.len() <= self.max_batch, "the batch is too long");
        for message in messages {
            assert!(message.body.len() <= self.max_message_bytes, "the message is too large");
            let roll = faults.as_mut().map(|rng| rng.u8(..16));
            match roll {
                Some(0) => return Err(SinkError::new("refused")),
                Some(1) => in_flight.push(message.clone()),
                Some(2) => {
                    in_flight.pop().into_iter().for_each(|late| consumer.receive(&late.body))
                }
                _ => {}
            }
            if roll != Some(1) {
                consumer.receive(&message.body);
            }
            if matches!(roll, Some(1 | 3)) {
                return Err(SinkError::new("timed out"));
            }
        }
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn max_batch(&self) -> usize {
        self.max_batch
    }
}
