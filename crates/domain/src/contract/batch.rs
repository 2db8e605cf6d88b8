//! Picking contracts' rows out of the logs of some blocks.

use std::{ops::RangeInclusive, sync::Arc};

use alloy_primitives::map::AddressHashMap;

use super::{Contract, Emitters, Generation, LogFilter};
use crate::{BlockNumber, BlockRef, Cell, Epoch, Log, Row, TableBlock, catalog::raw_log};

/// A factory's children, each with the block that created it.
pub type Children = AddressHashMap<BlockNumber>;

/// All that some blocks hold for some contracts. It is stored in one transaction.
#[derive(Debug, Clone, Default)]
pub struct ContractBatch {
    /// The network's epoch when the checkpoints were read.
    pub epoch: Epoch,
    /// One for each contract.
    pub parts: Vec<BatchPart>,
    /// The blocks that have rows, or whose hashes vouch that they have none; oldest first.
    pub blocks: Vec<TableBlock>,
}

/// One contract's part of a batch.
#[derive(Debug, Clone)]
pub struct BatchPart {
    /// The contract.
    pub contract: Arc<Contract>,
    /// That of its checkpoint.
    pub generation: Generation,
    /// The blocks that are searched for it, from its checkpoint on.
    pub range: RangeInclusive<BlockNumber>,
    /// The children that were created before them.
    known: Arc<Children>,
    /// The children that were created in them.
    pub children: Children,
    /// How many of its logs didn't fit the ABI.
    pub undecoded_logs: u64,
}

impl ContractBatch {
    /// One whose blocks have yet to be added.
    pub fn new(epoch: Epoch, parts: Vec<BatchPart>) -> Self {
        Self { epoch, parts, blocks: Vec::new() }
    }

    /// From the first block of any part to the last.
    pub fn range(&self) -> RangeInclusive<BlockNumber> {
        let first = self.parts.iter().map(|part| *part.range.start()).min();
        let last = self.parts.iter().map(|part| *part.range.end()).max();
        first.unwrap_or(1)..=last.unwrap_or(0)
    }

    /// Gives up the blocks above `last`, before any is added.
    pub fn end_at(&mut self, last: BlockNumber) {
        self.parts.retain_mut(|part| {
            part.range = *part.range.start()..=last.min(*part.range.end());
            part.children.retain(|_, created| *created <= last);
            !part.range.is_empty()
        });
    }

    /// The logs that announce children, if a contract has a factory.
    pub fn factory_filter(&self) -> Option<LogFilter> {
        LogFilter::union(self.parts.iter().filter_map(|part| part.contract.factory_filter()))
    }

    /// The logs that may be events; `None` if there are only factories with no children.
    pub fn filter(&self) -> Option<LogFilter> {
        let parts = self.parts.iter();
        LogFilter::union(parts.filter_map(|it| it.contract.filter(&it.known, &it.children)))
    }

    /// Notes the children that `logs` announce. Give it blocks oldest first.
    pub fn discover(&mut self, number: BlockNumber, logs: &[Log]) {
        for part in self.parts.iter_mut().filter(|part| part.range.contains(&number)) {
            let Emitters::Children(factory) = &part.contract.emitters else { continue };
            for child in logs.iter().flat_map(|log| factory.children_in(log).unwrap_or_default()) {
                if !part.known.contains_key(&child) {
                    part.children.entry(child).or_insert(number);
                }
            }
        }
    }

    /// Adds the rows of a block whose children are [discovered](Self::discover).
    pub fn add(&mut self, id: BlockRef, timestamp: Option<u64>, logs: &[Log]) {
        let mut rows = Vec::new();
        for part in self.parts.iter_mut().filter(|part| part.range.contains(&id.number)) {
            logs.iter().for_each(|log| part.extract(id.number, log, &mut rows));
        }
        self.blocks.push(TableBlock { id, timestamp, rows });
    }
}

impl BatchPart {
    /// `known` are the children from below `range`.
    pub fn new(
        contract: Arc<Contract>,
        generation: Generation,
        range: RangeInclusive<BlockNumber>,
        known: Arc<Children>,
    ) -> Self {
        Self { contract, generation, range, known, children: <_>::default(), undecoded_logs: 0 }
    }

    fn extract(&mut self, number: BlockNumber, log: &Log, rows: &mut Vec<Row>) {
        let (is_ours, announcement) = match &self.contract.emitters {
            Emitters::Any => (true, None),
            Emitters::Listed(addresses) => (addresses.contains(&log.address), None),
            // A child counts from the start of the block that created it, since its constructor's
            // logs come before the factory's.
            Emitters::Children(factory) => {
                let created = self.known.get(&log.address).or(self.children.get(&log.address));
                (created.is_some_and(|at| *at <= number), factory.children_in(log).err())
            }
        };
        let kept_raw = if is_ours { self.decode(log, rows) } else { None };
        if let Some((is_decoded, reason)) = kept_raw.or(announcement.map(|why| (false, why))) {
            self.undecoded_logs += u64::from(!is_decoded);
            rows.push(raw_log(&self.contract.name, log, is_decoded, reason));
        }
    }

    /// Adds the row of `log`. If it is to be kept raw, returns whether it has a row, and the reason.
    fn decode(&self, log: &Log, rows: &mut Vec<Row>) -> Option<(bool, String)> {
        let (events, mut misfit) = (self.contract.events.iter(), None);
        // Events can share a first topic and differ in what is indexed, as ERC-20's and ERC-721's do.
        for event in events.filter(|event| log.topics.first() == Some(&event.selector)) {
            match event.decode(log) {
                Err(reason) => misfit = misfit.or(Some((false, reason))),
                Ok(decoded) => {
                    let Log { tx_index, tx_hash, log_index, address, .. } = *log;
                    let place: [Cell; 4] =
                        [tx_index.into(), tx_hash.into(), log_index.into(), address.into()];
                    let cells = place.into_iter().chain(decoded.values).collect();
                    rows.push(Row { table: event.table.clone(), cells });
                    let reason = "NUL or invalid UTF-8 in its text was replaced";
                    return decoded.cleaned.then(|| (true, reason.to_owned()));
                }
            }
        }
        misfit
    }
}
