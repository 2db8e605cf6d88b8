//! Picking contracts' rows out of the logs of some blocks.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use alloy_primitives::map::{AddressHashMap, AddressHashSet, B256Map};

use super::{Contract, Emitters, EventDefinition, Generation, LogFilter, event::SENDER};
use crate::{
    Address, BlockNumber, BlockRef, BlockRows, Cell, Epoch, GapId, Lack, Log, Row, Table,
    TableBlock, TxHash, catalog::raw_log,
};

/// A factory's children, each with the block that created it.
pub type Children = AddressHashMap<BlockNumber>;

/// A log's block, its transaction's index and its own.
pub type LogKey = (BlockNumber, u32, u64);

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
    /// The blocks that are searched for it: from its checkpoint on, or up to what is filled of a gap.
    pub range: RangeInclusive<BlockNumber>,
    /// The gap that it fills, if it doesn't move the checkpoint.
    pub gap: Option<GapPart>,
    /// The children that are stored.
    known: Arc<Children>,
    /// The children that its blocks announce, unless they are known from as early.
    pub children: Children,
    /// How many of its logs didn't fit the ABI.
    pub undecoded_logs: u64,
}

/// What a part needs to know of the gap that it fills, and what it tells the store.
#[derive(Debug, Clone)]
pub struct GapPart {
    /// The gap.
    pub id: GapId,
    /// What it lacks.
    pub lack: Lack,
    /// The only emitters that it lacks; `None` for all.
    pub emitters: Option<Arc<AddressHashSet>>,
    /// The logs that were decoded anew. What `raw_logs` has of them is out of date.
    pub logs: Vec<LogKey>,
    /// Those logs again, by the name of each table that may have a row for them.
    pub replaced: BTreeMap<String, Vec<LogKey>>,
}

impl GapPart {
    /// One whose logs have yet to be added.
    pub fn new(id: GapId, lack: Lack, emitters: Option<Arc<AddressHashSet>>) -> Self {
        Self { id, lack, emitters, logs: Vec::new(), replaced: BTreeMap::new() }
    }
}

fn has_sender(table: &Table) -> bool {
    table.columns.get(SENDER_AT).is_some_and(|it| it.name == SENDER && it.role.is_none())
}

/// The position of `tx_from` among an event's columns.
const SENDER_AT: usize = 4;

impl TableBlock {
    /// Whether a row has a `tx_from`, which is empty until it is [set](Self::set_senders).
    pub fn needs_senders(&self) -> bool {
        self.rows.iter().any(|row| has_sender(&row.table))
    }

    /// `transactions` are the block's, each with its sender.
    pub fn set_senders(&mut self, transactions: impl Iterator<Item = (TxHash, Option<Address>)>) {
        let senders: B256Map<_> = transactions.collect();
        for row in self.rows.iter_mut().filter(|row| has_sender(&row.table)) {
            if let Cell::Hash(hash) = row.cells[1] {
                row.cells[SENDER_AT] = senders.get(&hash).copied().flatten().into();
            }
        }
    }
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

    /// Gives up the blocks below `first`, before any is added.
    pub fn start_at(&mut self, first: BlockNumber) {
        self.parts.retain_mut(|part| {
            part.range = first.max(*part.range.start())..=*part.range.end();
            !part.range.is_empty()
        });
    }

    /// The logs that announce children, if a contract has a factory.
    pub fn factory_filter(&self) -> Option<LogFilter> {
        LogFilter::merge(self.parts.iter().filter_map(BatchPart::factory_filter)).pop()
    }

    /// The logs that may be events; none if there are only factories with no children.
    pub fn filters(&self) -> Vec<LogFilter> {
        LogFilter::merge(self.parts.iter().flat_map(BatchPart::filters))
    }

    /// Notes the children that `logs` announce. Give it blocks oldest first.
    pub fn discover(&mut self, number: BlockNumber, logs: &[Log]) {
        for part in self.parts.iter_mut().filter(|it| it.range.contains(&number) && it.discovers())
        {
            let announced = logs.iter().map(|log| part.contract.children_in(log));
            for child in announced.flat_map(Result::unwrap_or_default) {
                if part.known.get(&child).is_none_or(|created| *created > number) {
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

    /// Adds a whole block, with the children that it announces. Give it blocks oldest first.
    pub fn add_whole(&mut self, block: &BlockRows) {
        self.discover(block.header.number, &block.logs);
        self.add(block.header.id(), block.header.timestamp, &block.logs);
        if let Some(added) = self.blocks.last_mut().filter(|added| added.needs_senders()) {
            added.set_senders(block.transactions.iter().map(|tx| (tx.hash, tx.from)));
        }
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
        let (gap, children, undecoded_logs) = <_>::default();
        Self { contract, generation, range, gap, known, children, undecoded_logs }
    }

    fn lack(&self) -> Option<&Lack> {
        self.gap.as_ref().map(|gap| &gap.lack)
    }

    fn discovers(&self) -> bool {
        matches!(self.contract.emitters, Emitters::Children(_))
            && matches!(self.lack(), None | Some(Lack::Children { .. }))
    }

    fn factory_filter(&self) -> Option<LogFilter> {
        match self.lack() {
            Some(Lack::Children { factories: Some(some) }) => {
                self.contract.announcements_by(some.clone())
            }
            _ => self.contract.factory_filter().filter(|_| self.discovers()),
        }
    }

    fn lacks(&self, event: &EventDefinition) -> bool {
        self.lack().is_none_or(|lack| lack.has_event(&event.table.name))
    }

    fn filters(&self) -> Vec<LogFilter> {
        let addresses = match self.gap.as_ref().and_then(|gap| gap.emitters.as_ref()) {
            Some(some) => Some(some.iter().copied().collect()),
            None => self.contract.addresses(self.known.keys().chain(self.children.keys()).copied()),
        };
        LogFilter::for_events(addresses, self.contract.events.iter().filter(|it| self.lacks(it)))
    }

    fn is_emitter(&self, address: &Address, number: BlockNumber) -> bool {
        match &self.contract.emitters {
            Emitters::Any => true,
            Emitters::Listed(addresses) => addresses.contains(address),
            // A child counts from the start of the block that created it, since its constructor's
            // logs come before the factory's.
            Emitters::Children(_) => {
                let created = self.known.get(address).or(self.children.get(address));
                created.is_some_and(|at| *at <= number)
            }
        }
    }

    fn extract(&mut self, number: BlockNumber, log: &Log, rows: &mut Vec<Row>) {
        let is_ours = self.is_emitter(&log.address, number);
        let misfit = self.discovers().then(|| self.contract.children_in(log).err()).flatten();
        // A shared request also brings logs whose rows are there already.
        if let Some(gap) = &self.gap {
            let is_lacking = is_ours
                && gap.emitters.as_ref().is_none_or(|some| some.contains(&log.address))
                && self.contract.candidates(log).any(|event| self.lacks(event));
            if !is_lacking && misfit.is_none() {
                return;
            }
        }
        if let Some(gap) = &mut self.gap {
            let key = (number, log.tx_index, log.log_index);
            gap.logs.push(key);
            let events = self.contract.events.iter();
            for event in events.filter(|it| it.selector.is_none() || it.is_named_by(log)) {
                gap.replaced.entry(event.table.name.clone()).or_default().push(key);
            }
        }
        let kept_raw = if is_ours { self.decode(log, rows) } else { None };
        if let Some((is_decoded, reason)) = kept_raw.or(misfit.map(|why| (false, why))) {
            self.undecoded_logs += u64::from(!is_decoded);
            rows.push(raw_log(&self.contract.name, log, is_decoded, reason));
        }
    }

    /// Adds the row of `log`. If it is to be kept raw, returns whether it has a row, and the reason.
    fn decode(&self, log: &Log, rows: &mut Vec<Row>) -> Option<(bool, String)> {
        let mut misfit = None;
        for event in self.contract.candidates(log).filter(|event| event.allows_topics(log)) {
            match event.decode(log) {
                // Nothing says that it was meant for an anonymous event.
                Err(reason) => misfit = misfit.or(event.selector.map(|_| (false, reason))),
                Ok(decoded) if !event.allows_values(&decoded.values) => return None,
                Ok(decoded) => {
                    let Log { tx_index, tx_hash, log_index, address, .. } = *log;
                    let place: [Cell; SENDER_AT] =
                        [tx_index.into(), tx_hash.into(), log_index.into(), address.into()];
                    let sender = self.contract.with_sender.then_some(Cell::Null);
                    let cells = place.into_iter().chain(sender).chain(decoded.values).collect();
                    rows.push(Row { table: event.table.clone(), cells });
                    let reason = "NUL or invalid UTF-8 in its text was replaced";
                    return decoded.cleaned.then(|| (true, reason.to_owned()));
                }
            }
        }
        misfit
    }
}
