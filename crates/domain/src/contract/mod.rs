//! From an ABI to rows.

mod batch;
mod decode;
mod event;
mod filter;
mod naming;
#[cfg(test)]
mod tests;
mod value;

use std::{collections::BTreeSet, sync::Arc};

pub use batch::{BatchPart, Children, ContractBatch};
pub use event::{DefinitionError, EventChoice, EventDefinition, Parameter};
pub use filter::{LogFilter, MAX_FILTER_ADDRESSES};

use crate::{Address, B256, BlockNumber, Cell, Log, Name, Table};

/// Which addresses count as the contract.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Emitters {
    /// Every address.
    Any,
    /// These.
    Listed(BTreeSet<Address>),
    /// Those that a factory has announced.
    Children(Box<Factory>),
}

/// Contracts that announce the contracts they create.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Factory {
    addresses: BTreeSet<Address>,
    event: EventDefinition,
    /// The position of the parameter that holds the child.
    parameter: usize,
}

impl Factory {
    /// One for `contract`. `parameter` names an `address` or `address[]` of `event`.
    pub fn new(
        contract: &Name,
        addresses: BTreeSet<Address>,
        event: alloy_json_abi::Event,
        parameter: &str,
    ) -> Result<Self, DefinitionError> {
        let event = EventDefinition::new(contract, &event, event.name.clone(), String::new())?;
        let holds_addresses = |p: &Parameter| {
            p.solidity_type() == "address" || (p.solidity_type() == "address[]" && !p.indexed)
        };
        let candidates =
            || event.parameters().iter().enumerate().filter(|(_, p)| holds_addresses(p));
        match candidates().find(|(_, p)| p.name() == parameter) {
            Some((parameter, _)) => Ok(Self { addresses, event, parameter }),
            None => Err(DefinitionError::FactoryParameter(
                candidates().map(|(_, p)| p.name().to_owned()).collect(),
            )),
        }
    }

    /// The children that `log` announces, or why it doesn't fit its event.
    fn children_in(&self, log: &Log) -> Result<Vec<Address>, String> {
        if log.topics.first() != Some(&self.event.selector)
            || !self.addresses.contains(&log.address)
        {
            return Ok(Vec::new());
        }
        Ok(match &self.event.decode(log)?.values[self.parameter] {
            Cell::Address(child) => vec![*child],
            list => serde_json::from_value(list.to_json()).unwrap_or_default(),
        })
    }
}

/// A contract whose events are indexed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contract {
    /// The operator's name for it.
    pub name: Name,
    /// Which addresses it has.
    pub emitters: Emitters,
    /// Its events, each with a table.
    pub events: Vec<Arc<EventDefinition>>,
    /// The first block to index; `None` for the network's.
    pub start_block: Option<BlockNumber>,
}

impl Contract {
    /// Names the tables and columns of `events`.
    pub fn new(
        name: Name,
        emitters: Emitters,
        events: Vec<EventChoice>,
        start_block: Option<BlockNumber>,
    ) -> Result<Self, DefinitionError> {
        let events = event::define(&name, events)?;
        Ok(Self { name, emitters, events, start_block })
    }

    /// Text that differs between any two definitions that would give different rows.
    pub fn fingerprint(&self) -> String {
        let digest = |addresses: &BTreeSet<Address>| {
            alloy_primitives::keccak256(
                addresses.iter().flat_map(|a| a.into_array()).collect::<Vec<_>>(),
            )
        };
        let emitters = match &self.emitters {
            Emitters::Any => "any address".to_owned(),
            Emitters::Listed(addresses) => format!("addresses {}", digest(addresses)),
            Emitters::Children(factory) => {
                format!(
                    "parameter {} of {} at {}",
                    factory.parameter,
                    factory.event.signature(),
                    digest(&factory.addresses)
                )
            }
        };
        let events: BTreeSet<_> = self
            .events
            .iter()
            .map(|event| format!("{}: {}", event.table.name, event.signature()))
            .collect();
        [emitters].into_iter().chain(events).collect::<Vec<_>>().join("\n")
    }

    /// The logs that announce children, if it has a factory.
    pub fn factory_filter(&self) -> Option<LogFilter> {
        let Emitters::Children(factory) = &self.emitters else { return None };
        let addresses = factory.addresses.iter().copied().collect();
        Some(LogFilter::new(Some(addresses), vec![factory.event.selector]))
    }

    /// The logs that may be its events; `None` while a factory has no children.
    pub fn filter(&self, known: &Children, new: &Children) -> Option<LogFilter> {
        let emitters: Option<Vec<_>> = match &self.emitters {
            Emitters::Any => None,
            Emitters::Listed(addresses) => Some(addresses.iter().copied().collect()),
            Emitters::Children(_) => Some(known.keys().chain(new.keys()).copied().collect()),
        };
        let has_emitters = emitters.as_ref().is_none_or(|emitters| !emitters.is_empty());
        has_emitters.then(|| LogFilter::new(emitters, self.topics().collect()))
    }

    /// Its events' first topics.
    pub fn topics(&self) -> impl Iterator<Item = B256> {
        self.events.iter().map(|event| event.selector)
    }

    /// Its events' tables.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.events.iter().map(|event| event.table.clone()).collect()
    }
}

/// One filling of a contract's tables. A reindex begins another, even of the same definition, and
/// what was read from an earlier one no longer holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Generation(pub u64);

/// How far a contract's tables reach.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// The contract.
    pub contract: Name,
    /// The [fingerprint](Contract::fingerprint) that its rows were made with.
    pub fingerprint: String,
    /// Which filling of its tables this is.
    pub generation: Generation,
    /// Its first block.
    pub start_block: BlockNumber,
    /// The first block that its tables don't cover.
    pub next_block: BlockNumber,
    /// How many of its logs didn't fit the ABI.
    pub undecoded_logs: u64,
}
