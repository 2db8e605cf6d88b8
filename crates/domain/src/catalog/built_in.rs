//! Which built-in tables a network fills, and their rows for a block.

use std::sync::Arc;

use super::{BUILT_IN, DatedRow, Emit, Origin, Row, Source, Table};
use crate::{Block, BlockRows, IndexSettings, U256};

/// The entry of `index` for the one table whose rows belong to no block.
pub const ACCOUNTS: &str = "accounts";
const USUAL_ENTRIES: [&str; 3] = ["transactions", "token_transfers", ACCOUNTS];

/// What contracts need of a whole block, besides what the built-in tables do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BlockNeeds {
    /// All its logs.
    pub logs: bool,
    /// Its transactions, for their senders.
    pub senders: bool,
}

impl Default for IndexSettings {
    fn default() -> Self {
        Self::new(&USUAL_ENTRIES, U256::from(10u64.pow(18)))
    }
}

impl IndexSettings {
    /// Every entry that the config's `index` may have.
    pub fn known_entries() -> Vec<&'static str> {
        let mut known = USUAL_ENTRIES.to_vec();
        for table in &*BUILT_IN {
            if let Origin::BuiltIn { entry: Some(entry), .. } = table.origin
                && !known.contains(&entry)
            {
                known.push(entry);
            }
        }
        known
    }

    /// `entries` may be in any order.
    pub fn new(entries: &[impl AsRef<str>], large_transfer_threshold: U256) -> Self {
        let mut known = Self::known_entries();
        known.retain(|known| entries.iter().any(|entry| entry.as_ref() == *known));
        Self { entries: known, large_transfer_threshold }
    }

    /// Whether `table` is a built-in one that gets rows.
    pub fn fills(&self, table: &Table) -> bool {
        matches!(table.origin, Origin::BuiltIn { entry, .. } if entry.is_none_or(|it| self.has(it)))
    }

    /// The built-in tables that get rows.
    pub fn tables(&self) -> impl Iterator<Item = &'static Arc<Table>> {
        BUILT_IN.iter().filter(|table| self.fills(table))
    }

    /// Their names, and that of `accounts` if it is kept.
    pub fn names(&self) -> Vec<&'static str> {
        self.tables()
            .map(|table| &*table.name)
            .chain(self.has(ACCOUNTS).then_some(ACCOUNTS))
            .collect()
    }

    /// Whether transactions and receipts have to be fetched, or headers are enough.
    pub fn needs_bodies(&self) -> bool {
        self.sources().any(|source| !matches!(source, Source::Header(_)))
    }

    /// Whether the movements of the chain's own coin have to be fetched.
    pub fn needs_transfers(&self) -> bool {
        self.tables().any(|table| table.needs_transfers())
    }

    /// The parts of `block` that its tables are made from, and those that contracts need.
    pub fn select(&self, block: Block, needs: BlockNeeds) -> BlockRows {
        let (mut rows, sources) = (BlockRows::new(block.header), Vec::from_iter(self.sources()));
        if needs.senders || sources.iter().any(|source| matches!(source, Source::Transaction(_))) {
            rows.transactions = block.transactions;
        }
        (rows.logs, rows.transfers) = (block.logs, block.transfers);
        rows.logs.retain(|log| {
            let mut is_used = needs.logs;
            for source in &sources {
                if let (Source::Log(make), false) = (source, is_used) {
                    make(log, &mut |_| is_used = true);
                }
            }
            is_used
        });
        rows.logs.shrink_to_fit();
        rows
    }

    /// Calls `emit` for each row that `block` has in `table`.
    pub fn rows(&self, table: &Table, block: &BlockRows, emit: Emit) {
        let Origin::BuiltIn { source, .. } = table.origin else { return };
        match source {
            Source::Header(make) => make(&block.header, emit),
            Source::Transaction(make) => {
                block.transactions.iter().for_each(|tx| make(tx, self, emit))
            }
            Source::Log(make) => block.logs.iter().for_each(|log| make(log, emit)),
            Source::Transfer(make) => block.transfers.iter().for_each(|it| make(it, emit)),
        }
    }

    /// The rows that `block` has in `table`, as the store would give them back.
    pub fn dated_rows(&self, table: &Arc<Table>, block: &BlockRows) -> Vec<DatedRow> {
        let (block_number, timestamp) = (block.header.number, block.header.timestamp);
        let mut rows = Vec::new();
        self.rows(table, block, &mut |cells| {
            let row = Row { table: table.clone(), cells: cells.to_vec() };
            rows.push(DatedRow { block_number, timestamp, row });
        });
        rows
    }

    /// How many rows `block` has in `table`.
    pub fn count(&self, table: &Table, block: &BlockRows) -> usize {
        let mut count = 0;
        self.rows(table, block, &mut |_| count += 1);
        count
    }

    fn sources(&self) -> impl Iterator<Item = Source> {
        self.tables().filter_map(|table| match table.origin {
            Origin::BuiltIn { source, .. } => Some(source),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cell, Transaction};

    #[test]
    fn sorts_transactions_by_outcome_and_value() {
        let ether = U256::from(10u64.pow(18));
        let above = ether + U256::from(1);
        let cases = [(ether, Some(true)), (above, Some(true)), (above, Some(false)), (above, None)];
        let transactions = (0..)
            .zip(cases)
            .map(|(index, (value, success))| Transaction {
                index,
                value: Some(value),
                success,
                ..Transaction::default()
            })
            .collect();
        let index = IndexSettings::default();
        let block = index.select(Block { transactions, ..Block::default() }, BlockNeeds::default());

        let positions = |table| {
            let (table, mut found) = (Table::built_in(table).unwrap(), Vec::new());
            index.rows(table, &block, &mut |cells| found.push(cells[0].clone()));
            found
        };
        assert_eq!(positions("large_transfers"), [1, 3].map(Cell::Integer));
        assert_eq!(positions("failed_transactions"), [Cell::Integer(2)]);
    }
}
