//! The stream rule, as a consumer would write it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use prism_domain::{B256, BlockNumber, BlockRef, internal::StoreName};
use serde_json::Value;

use crate::{Row, Tables};

/// Follows the stream rule for one network. What it holds depends on which messages have arrived,
/// and not on their order.
#[derive(Debug, Clone, Default)]
pub struct Consumer {
    /// Every message that arrived, repeats included.
    pub received: Vec<Value>,
    /// Whether its stream has `delivery: finalized`, so that every event is final.
    pub(crate) all_final: bool,
    ids: HashSet<String>,
    blocks: BTreeMap<(Version, BlockNumber, B256), Events>,
    retractions: BTreeSet<Retraction>,
    /// The highest block that a `finalized` has named, for each version.
    finalized: BTreeMap<Version, BlockNumber>,
}

/// Ordered by store, and then by epoch.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    store: StoreName,
    epoch: u64,
}

/// By key: the table and the row.
type Events = BTreeMap<String, (String, Row)>;

/// Takes back the blocks of lower versions, from `first_block` on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Retraction {
    version: Version,
    first_block: BlockNumber,
    even_if_final: bool,
}

/// A block that is not retracted.
struct Held<'a> {
    version: &'a Version,
    number: BlockNumber,
    hash: B256,
    events: &'a Events,
    is_final: bool,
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
        let store = message["store"].as_str().map(|it| StoreName(it.into())).unwrap_or_default();
        let version = |epoch| Version { store: store.clone(), epoch };
        if let Some(first_block) = message["store_from"].as_u64() {
            let retraction = Retraction { version: version(0), first_block, even_if_final: false };
            self.retractions.insert(retraction);
        }
        match message["type"].as_str() {
            Some("events") => {
                let events = self.block(version(number("epoch")), &message);
                for event in message["events"].as_array().into_iter().flatten() {
                    events.insert(text(&event["key"]), row(&message, event));
                }
            }
            Some("reorg") => {
                self.retractions.insert(Retraction {
                    version: version(number("epoch")),
                    first_block: number("fork_block") + 1,
                    even_if_final: message["source"] == "manual",
                });
            }
            Some("finalized") => match message["epoch"].as_u64() {
                Some(epoch) => {
                    self.block(version(epoch), &message);
                    self.finalize(version(epoch), number("block_number"));
                }
                None => self.finalize_what_is_held(message["block_number"].as_u64()),
            },
            _ => {}
        }
    }

    /// What it holds, in the shape of the tables. A contract's are `events.<contract>_<event>`,
    /// in lower case.
    pub fn tables(&self) -> Tables {
        let mut held: Vec<_> = self.held().collect();
        held.sort_by_key(|it| (it.is_final, it.version));
        let mut by_key = BTreeMap::new();
        held.iter().for_each(|it| by_key.extend(it.events));
        let mut tables = Tables::default();
        by_key.values().for_each(|(table, row)| tables.insert(table, row.clone()));
        tables
    }

    /// The blocks that it holds as final, oldest first: those with events, and those that a
    /// `finalized` has named. A height is there twice if it was given two hashes.
    #[doc(hidden)]
    pub fn final_blocks(&self) -> Vec<BlockRef> {
        let blocks = self.held().filter(|it| it.is_final).map(|it| (it.number, it.hash));
        BTreeSet::from_iter(blocks)
            .into_iter()
            .map(|(number, hash)| BlockRef { number, hash })
            .collect()
    }

    /// The messages of one type that arrived, in order.
    pub fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.received.iter().filter(|message| message["type"] == kind).collect()
    }

    fn block(&mut self, version: Version, message: &Value) -> &mut Events {
        let number = message["block_number"].as_u64().expect("it is a number");
        let hash = text(&message["block_hash"]).parse().expect("it is a hash");
        self.blocks.entry((version, number, hash)).or_default()
    }

    fn finalize(&mut self, version: Version, number: BlockNumber) {
        let highest = self.finalized.entry(version).or_default();
        *highest = number.max(*highest);
    }

    /// For a `finalized` with no epoch, which relies on the order of delivery.
    fn finalize_what_is_held(&mut self, last: Option<BlockNumber>) {
        let covered = self.held().filter(|it| Some(it.number) <= last);
        for (version, number) in Vec::from_iter(covered.map(|it| (it.version.clone(), it.number))) {
            self.finalize(version, number);
        }
    }

    fn held(&self) -> impl Iterator<Item = Held<'_>> {
        self.blocks.iter().filter_map(|((version, number, hash), events)| {
            let is_final = self.all_final || self.finalized.get(version) >= Some(number);
            let retracted = self.retractions.iter().any(|it| {
                it.version > *version
                    && it.first_block <= *number
                    && (it.even_if_final || !is_final)
            });
            (!retracted).then_some(Held { version, number: *number, hash: *hash, events, is_final })
        })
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
