//! From an ABI to rows.

mod arguments;
mod batch;
mod change;
mod decode;
mod definition;
mod event;
mod factory;
mod filter;
mod fixed_point;
mod naming;
#[cfg(test)]
mod tests;
mod value;

use std::{ops::Deref, sync::Arc};

pub use batch::{BatchPart, Children, ContractBatch, GapPart, LogKey};
pub(crate) use change::Additions;
pub use definition::{Definition, Emitters, EventChoice, Factory, SafeDistance};
pub use event::{DefinitionError, EventDefinition, Parameter};
use factory::Announcement;
pub use filter::{LogFilter, MAX_FILTER_ADDRESSES};

use crate::{Address, B256, BlockNumber, ChainId, Log, Name, Position, Table};

/// A contract whose events are indexed, on one network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contract {
    /// The operator's name for it.
    pub name: Name,
    /// Its events, each with a table.
    pub events: Vec<Arc<EventDefinition>>,
    definition: Definition,
    announcement: Option<Announcement>,
}

impl Deref for Contract {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

impl Contract {
    /// Names the tables and columns of the definition's events.
    pub fn new(name: Name, definition: Definition) -> Result<Self, DefinitionError> {
        let announcement = match &definition.emitters {
            Emitters::Children(factory) => Some(Announcement::new(&name, factory)?),
            _ => None,
        };
        Ok(Self { events: event::define(&name, &definition)?, name, definition, announcement })
    }

    /// Its definition as JSON.
    pub fn to_json(&self) -> String {
        serde_json::json!(self.definition).to_string()
    }

    /// Text that differs between any two contracts.
    pub fn digest(&self) -> String {
        alloy_primitives::keccak256(format!("{} {}", self.name, self.to_json())).to_string()
    }

    /// The first block that it may not have yet: by its safe distance, or by its end block.
    pub fn goal(&self, chain_id: ChainId, position: &Position) -> BlockNumber {
        let safe = match self.safe_distance.on(chain_id) {
            0 => u64::MAX,
            distance => position.head.map_or(0, |head| (head + 1).saturating_sub(distance)),
        };
        self.end_block.map_or(safe, |end| safe.min(end + 1))
    }

    /// Its start block, or else that of the network's history.
    pub fn start(&self, position: &Position) -> BlockNumber {
        self.start_block.unwrap_or(position.history_from)
    }

    /// The logs that announce children, if it has a factory.
    pub fn factory_filter(&self) -> Option<LogFilter> {
        let Emitters::Children(factory) = &self.emitters else { return None };
        self.announcements_by(factory.addresses.iter().copied().collect())
    }

    fn announcements_by(&self, factories: Vec<Address>) -> Option<LogFilter> {
        Some(LogFilter::new(Some(factories), self.announcement.as_ref()?.event.wanted_topics()))
    }

    /// The children that `log` announces, or why it doesn't fit the factory's event.
    fn children_in(&self, log: &Log) -> Result<Vec<Address>, String> {
        match (&self.emitters, &self.announcement) {
            (Emitters::Children(it), Some(event)) if it.addresses.contains(&log.address) => {
                event.children_in(log)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The logs that may be its events, given its `children`.
    pub fn filters(&self, children: impl Iterator<Item = Address>) -> Vec<LogFilter> {
        LogFilter::for_events(self.addresses(children), self.events.iter())
    }

    /// `None` for any.
    fn addresses(&self, children: impl Iterator<Item = Address>) -> Option<Vec<Address>> {
        match &self.emitters {
            Emitters::Any => None,
            Emitters::Listed(addresses) => Some(addresses.iter().copied().collect()),
            Emitters::Children(_) => Some(children.collect()),
        }
    }

    /// The events that one of its logs may be. An anonymous one comes after any that it names.
    fn candidates<'a>(&'a self, log: &'a Log) -> impl Iterator<Item = &'a Arc<EventDefinition>> {
        let is_named = self.events.iter().any(|event| event.is_named_by(log))
            || log.topics.first().is_some_and(|topic| self.other_topics.contains(topic));
        // Events can share a first topic and differ in what is indexed, as ERC-20's and ERC-721's do.
        let fits = move |it: &&Arc<EventDefinition>| match is_named {
            true => it.is_named_by(log),
            false => it.selector.is_none(),
        };
        self.events.iter().filter(fits)
    }

    /// Its events' first topics.
    pub fn topics(&self) -> impl Iterator<Item = B256> {
        self.events.iter().filter_map(|event| event.selector)
    }

    /// Its events' tables.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.events.iter().map(|event| event.table.clone()).collect()
    }
}

/// One definition of a contract, in one filling of its tables. Any change begins another, and what
/// was read from an earlier one no longer holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Generation(pub u64);

/// A contract as the store has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// Its name.
    pub contract: Name,
    /// `None` if the first release stored it, and no config has defined it since.
    pub definition: Option<Arc<Contract>>,
    /// The definition's [digest](Contract::digest), or the first release's summary of it.
    pub fingerprint: String,
    /// Which definition this is, in which filling.
    pub generation: Generation,
    /// Which filling of its tables this is. Only a reindex begins another.
    pub filling: u64,
    /// Whether it has left the config.
    pub is_retired: bool,
    /// Its first block.
    pub start_block: BlockNumber,
    /// The first block that its tables don't reach. They may have gaps below it.
    pub next_block: BlockNumber,
    /// How many of its logs didn't fit the ABI.
    pub undecoded_logs: u64,
}

impl Checkpoint {
    /// The one for `contract`, among `all`, which are sorted.
    pub fn find<'a>(all: &'a [Self], contract: &Name) -> Option<&'a Self> {
        Some(&all[all.binary_search_by_key(&contract, |it| &it.contract).ok()?])
    }

    /// Those of `all` that every instance follows, whichever config they came from.
    pub fn followed(all: &[Self]) -> impl Iterator<Item = (&Arc<Contract>, &Self)> {
        all.iter().filter(|it| !it.is_retired).filter_map(|it| Some((it.definition.as_ref()?, it)))
    }

    /// Whether its tables reach its end block.
    pub fn has_ended(&self) -> bool {
        self.definition
            .as_ref()
            .and_then(|it| it.end_block)
            .is_some_and(|end| self.next_block > end)
    }
}
