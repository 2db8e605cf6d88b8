//! Picking one contract's rows out of the logs of some blocks.

use std::{ops::RangeInclusive, sync::Arc};

use alloy_primitives::map::AddressHashMap;

use super::{ArgValue, Contract, Emitters, EventDefinition};
use crate::{Address, BlockNumber, BlockRef, Log, Name, TxHash};

/// A factory's children, each with the block that created it.
pub type Children = AddressHashMap<BlockNumber>;

/// A row of an event's table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContractEvent {
    /// Which event it is.
    pub event: Arc<EventDefinition>,
    /// The position of its transaction in the block.
    pub tx_index: u32,
    /// The hash of its transaction.
    pub tx_hash: TxHash,
    /// The index of its log.
    pub log_index: u64,
    /// The address that emitted it.
    pub address: Address,
    /// A value for each of the event's parameters.
    pub values: Vec<ArgValue>,
}

/// A row of `raw_logs`: a log that no event's table holds faithfully.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RawLog {
    /// The log.
    pub log: Log,
    /// Why it is kept.
    pub reason: String,
    /// Whether it also has a row, with cleaned text, in its event's table.
    pub decoded: bool,
}

/// What one block holds for one contract.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContractBlock {
    /// The block.
    pub id: BlockRef,
    /// Its time, in seconds since 1970.
    pub timestamp: Option<u64>,
    /// The decoded events, in order.
    pub events: Vec<ContractEvent>,
    /// The logs that are kept raw.
    pub raw_logs: Vec<RawLog>,
}

/// All that a range of blocks holds for one contract.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContractBatch {
    /// The contract.
    pub contract: Name,
    /// Its [fingerprint](Contract::fingerprint).
    pub fingerprint: Arc<str>,
    /// The blocks that were searched. It starts at the contract's checkpoint.
    pub range: RangeInclusive<BlockNumber>,
    /// The blocks that have rows, or whose hashes vouch that they have none; oldest first.
    pub blocks: Vec<ContractBlock>,
    /// The children that were created.
    pub children: Children,
}

impl Contract {
    /// Adds the children that `logs` announce to `new`, and returns the announcements that don't
    /// fit their event. Give it blocks oldest first.
    pub fn discover(
        &self,
        number: BlockNumber,
        logs: &[Log],
        known: &Children,
        new: &mut Children,
    ) -> Vec<RawLog> {
        let Emitters::Children(factory) = &self.emitters else { return Vec::new() };
        let announces = |log: &&Log| {
            log.topics.first() == Some(&factory.event.selector)
                && factory.addresses.contains(&log.address)
        };
        let mut misfits = Vec::new();
        for log in logs.iter().filter(announces) {
            let decoded = match factory.event.decode(log) {
                Ok(decoded) => decoded,
                Err(reason) => {
                    misfits.push(RawLog { log: log.clone(), reason, decoded: false });
                    continue;
                }
            };
            let children = match &decoded.values[factory.parameter] {
                ArgValue::Address(child) => vec![*child],
                list => serde_json::from_value(list.to_json()).unwrap_or_default(),
            };
            for child in children.into_iter().filter(|child| !known.contains_key(child)) {
                new.entry(child).or_insert(number);
            }
        }
        misfits
    }

    /// The rows for one block. A child counts from the start of the block that created it, since
    /// its constructor's logs come before the factory's.
    pub fn extract(
        &self,
        id: BlockRef,
        timestamp: Option<u64>,
        logs: &[Log],
        known: &Children,
        new: &Children,
    ) -> ContractBlock {
        let mut block = ContractBlock { id, timestamp, events: Vec::new(), raw_logs: Vec::new() };
        let is_ours = |address: &Address| match &self.emitters {
            Emitters::Any => true,
            Emitters::Listed(addresses) => addresses.contains(address),
            Emitters::Children(_) => {
                known.get(address).or(new.get(address)).is_some_and(|created| *created <= id.number)
            }
        };
        for log in logs.iter().filter(|log| is_ours(&log.address)) {
            block.add(log, &self.events);
        }
        block
    }
}

impl ContractBlock {
    /// With these raw logs too.
    pub fn keeping(mut self, raw_logs: Vec<RawLog>) -> Self {
        self.raw_logs.extend(raw_logs);
        self.raw_logs.sort_by_key(|raw| (raw.log.tx_index, raw.log.log_index));
        self.raw_logs.dedup_by_key(|raw| (raw.log.tx_index, raw.log.log_index));
        self
    }

    fn add(&mut self, log: &Log, events: &[Arc<EventDefinition>]) {
        let mut misfit = None;
        // Events can share a first topic and differ in what is indexed, as ERC-20's and ERC-721's do.
        for event in events.iter().filter(|event| log.topics.first() == Some(&event.selector)) {
            match event.decode(log) {
                Err(reason) => misfit = misfit.or(Some(reason)),
                Ok(decoded) => {
                    if decoded.cleaned {
                        let reason = "NUL or invalid UTF-8 in its text was replaced".to_owned();
                        self.raw_logs.push(RawLog { log: log.clone(), reason, decoded: true });
                    }
                    let Log { tx_index, tx_hash, log_index, address, .. } = *log;
                    return self.events.push(ContractEvent {
                        event: event.clone(),
                        tx_index,
                        tx_hash,
                        log_index,
                        address,
                        values: decoded.values,
                    });
                }
            }
        }
        self.raw_logs.extend(misfit.map(|reason| RawLog {
            log: log.clone(),
            reason,
            decoded: false,
        }));
    }
}
