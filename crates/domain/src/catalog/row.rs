//! A row of any table, and how messages and the read API spell it.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Cell, Origin, Role, Table, column::LOG_INDEX};
use crate::{BlockNumber, BlockRef, ChainId};

/// A row, without the columns that its whole block shares.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// Its table.
    pub table: Arc<Table>,
    /// A value for each of the table's columns.
    pub cells: Vec<Cell>,
}

/// A row, with its block's number and time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatedRow {
    /// 0 in a table without blocks.
    pub block_number: BlockNumber,
    /// The block's time, in seconds since 1970.
    pub timestamp: Option<u64>,
    /// Its other columns.
    pub row: Row,
}

impl DatedRow {
    /// The [weight](Cell::weight) of all its cells.
    pub fn weight(&self) -> usize {
        self.row.cells.iter().map(Cell::weight).sum()
    }
}

/// What one block holds in some tables.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableBlock {
    /// The block.
    pub id: BlockRef,
    /// Its time, in seconds since 1970.
    pub timestamp: Option<u64>,
    /// Its rows. Those of one table are in the order of its key.
    pub rows: Vec<Row>,
}

impl Row {
    /// Its value in the column with this role.
    pub fn get(&self, role: &Role) -> Option<&Cell> {
        self.cells.get(self.table.column(role)?.0)
    }

    /// Its place in its block: its transaction's index, its log's and so on, as far as it has them.
    pub fn place(&self) -> impl Iterator<Item = u64> {
        self.table.columns.iter().zip(&self.cells).filter_map(|(column, cell)| match cell {
            Cell::Integer(index) if column.is_key => Some(*index),
            _ => None,
        })
    }

    /// Its transaction's index, and its log's if it comes from one.
    pub fn moment(&self) -> (Option<u64>, Option<u64>) {
        let (mut place, columns) = (self.place(), &self.table.columns);
        (place.next(), place.next().filter(|_| columns.iter().any(|it| it.name == LOG_INDEX)))
    }

    /// Its table's kind.
    pub fn kind(&self) -> &'static str {
        self.table.kind()
    }

    /// Text that no other row on the canonical chain has.
    pub fn key(&self, chain_id: ChainId, block_number: u64) -> String {
        let place = [chain_id.0, block_number].into_iter().chain(self.place());
        let parts = place.map(|index| index.to_string());
        let parts = parts.chain(self.table.contract().map(|contract| contract.to_string()));
        parts.fold(self.kind().to_owned(), |key, part| key + ":" + &part)
    }

    /// Its columns by name. An event's parameters are in `args`.
    pub fn fields(&self) -> Map<String, Value> {
        let (mut fields, mut args) = (Map::new(), Map::new());
        for (column, cell) in self.table.columns.iter().zip(&self.cells) {
            match &column.role {
                Some(Role::Argument(name)) => args.insert(name.clone(), cell.to_json()),
                _ => fields.insert(column.name.clone(), cell.to_json()),
            };
        }
        if let Origin::Event { contract, event } = &self.table.origin {
            fields.insert("contract".into(), contract.as_str().into());
            fields.insert("event".into(), event.as_str().into());
            fields.insert("args".into(), args.into());
        }
        fields
    }
}
