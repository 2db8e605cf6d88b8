//! From an ABI to rows.

mod decode;
mod event;
mod extract;
mod naming;
#[cfg(test)]
mod tests;
mod value;

use std::{collections::BTreeSet, sync::Arc};

pub use event::{ColumnType, DefinitionError, EventChoice, EventDefinition, Parameter};
pub use extract::{Children, ContractBatch, ContractBlock, ContractEvent, RawLog};
pub use value::ArgValue;

use crate::{Address, B256, BlockNumber, Name};

/// The most addresses that providers accept in one filter.
const MAX_FILTER_ADDRESSES: usize = 1_000;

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
    /// `parameter` names an `address` or `address[]` of `event`.
    pub fn new(
        addresses: BTreeSet<Address>,
        event: alloy_json_abi::Event,
        parameter: &str,
    ) -> Result<Self, DefinitionError> {
        let event = EventDefinition::new(&event, event.name.clone(), String::new())?;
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
}

/// The logs to ask a node for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogFilter {
    /// Any of these emitters; `None` for all.
    pub addresses: Option<Vec<Address>>,
    /// Any of these first topics.
    pub topics: Vec<B256>,
    /// The emitters, where they are too many for `addresses`.
    unnamed: Option<Vec<Address>>,
}

impl LogFilter {
    /// The logs with one of these first topics.
    pub fn any_emitter(topics: Vec<B256>) -> Self {
        Self { addresses: None, topics, unnamed: None }
    }

    /// Too many addresses are left for the caller to sift.
    fn new(addresses: Vec<Address>, events: &[impl AsRef<EventDefinition>]) -> Self {
        let topics: BTreeSet<_> = events.iter().map(|event| event.as_ref().selector).collect();
        let filter = Self::any_emitter(topics.into_iter().collect());
        match addresses.len() <= MAX_FILTER_ADDRESSES {
            true => Self { addresses: Some(addresses), ..filter },
            false => Self { unnamed: Some(addresses), ..filter },
        }
    }

    /// The emitters whose logs are wanted, also where they are too many for `addresses`; `None`
    /// for all. A source may leave out the logs of others.
    pub fn emitters(&self) -> Option<&[Address]> {
        self.addresses.as_deref().or(self.unnamed.as_deref())
    }

    /// Whether a node would return `log`.
    pub fn matches(&self, log: &crate::Log) -> bool {
        log.topics.first().is_some_and(|topic| self.topics.contains(topic))
            && self.addresses.as_ref().is_none_or(|addresses| addresses.contains(&log.address))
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
            .map(|event| format!("{}: {}", event.table(), event.signature()))
            .collect();
        [emitters].into_iter().chain(events).collect::<Vec<_>>().join("\n")
    }

    /// The logs that announce children, if it has a factory.
    pub fn factory_filter(&self) -> Option<LogFilter> {
        let Emitters::Children(factory) = &self.emitters else { return None };
        Some(LogFilter::new(factory.addresses.iter().copied().collect(), &[&factory.event]))
    }

    /// The logs that may be its events; `None` while a factory has no children.
    pub fn filter(&self, known: &Children, new: &Children) -> Option<LogFilter> {
        let addresses: Vec<_> = match &self.emitters {
            Emitters::Any => {
                return Some(LogFilter {
                    addresses: None,
                    ..LogFilter::new(Vec::new(), &self.events)
                });
            }
            Emitters::Listed(addresses) => addresses.iter().copied().collect(),
            Emitters::Children(_) => known.keys().chain(new.keys()).copied().collect(),
        };
        (!addresses.is_empty()).then(|| LogFilter::new(addresses, &self.events))
    }
}

/// How far a contract's tables reach.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// The contract.
    pub contract: Name,
    /// The [fingerprint](Contract::fingerprint) that its rows were made with.
    pub fingerprint: String,
    /// Its first block.
    pub start_block: BlockNumber,
    /// The first block that its tables don't cover.
    pub next_block: BlockNumber,
    /// How many of its logs didn't fit the ABI.
    pub undecoded_logs: u64,
}
