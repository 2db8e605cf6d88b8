//! Asking any table for a page of its rows. Values are text, as rows spell them.

use std::sync::Arc;

use crate::{BlockNumber, Position, Table};

/// The column that each table with blocks has first in its key.
pub const BLOCK_NUMBER: &str = "block_number";
/// The other column that each has, besides its own.
pub const BLOCK_TIME: &str = "block_time";

/// How a column's value has to compare with another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Comparison {
    Above,
    AtLeast,
    Below,
    AtMost,
}

/// What a row has to satisfy. A NULL satisfies no test of a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Predicate {
    /// Each of these.
    All(Vec<Self>),
    /// At least one of these.
    Any(Vec<Self>),
    /// The column has one of these values.
    In(String, Vec<String>),
    /// The column compares so with this value.
    Compare(String, Comparison, String),
    /// The column is NULL, or is not.
    IsNull(String, bool),
}

impl Predicate {
    /// Every row passes.
    pub const ALWAYS: Self = Self::All(Vec::new());
    /// No row does.
    pub const NEVER: Self = Self::Any(Vec::new());

    /// The column has this value.
    pub fn equal(column: &str, value: impl ToString) -> Self {
        Self::In(column.to_owned(), vec![value.to_string()])
    }

    /// The row's block compares so with `block`.
    pub fn block(comparison: Comparison, block: BlockNumber) -> Self {
        Self::Compare(BLOCK_NUMBER.to_owned(), comparison, block.to_string())
    }

    /// The row's block is final at `position`, or is not.
    pub fn finalized(is_final: bool, position: &Position) -> Self {
        let comparison = if is_final { Comparison::Below } else { Comparison::AtLeast };
        Self::block(comparison, position.first_unfinal())
    }

    /// The parts that all have to hold.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::All(parts) => parts.iter().flat_map(Self::conjuncts).collect(),
            other => vec![other],
        }
    }
}

/// Which way a column is sorted. NULL is the highest value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Direction {
    Ascending,
    Descending,
}

/// Columns to sort by, the first of which counts most.
pub type Order = Vec<(String, Direction)>;

/// A row's values in the columns of an order.
pub type Place = Vec<Option<String>>;

/// A request for a page.
#[derive(Debug, Clone)]
pub struct Search {
    /// From which table.
    pub table: Arc<Table>,
    /// Which of its rows.
    pub filter: Predicate,
    /// No two of those may tie in it.
    pub order: Order,
    /// Only the rows after this place.
    pub after: Option<Place>,
    /// At most this many.
    pub limit: u64,
    /// Columns that nobody will look at. They may be left NULL, unless they are in the key.
    pub unread: Vec<String>,
    /// Whether to find the last block that a derived table covers, which takes a query.
    pub wants_last_block: bool,
}

impl Search {
    /// For the first row in the table's usual order.
    pub fn new(table: Arc<Table>, filter: Predicate) -> Self {
        let order = table.total_order(Vec::new());
        Self {
            table,
            filter,
            order,
            after: None,
            limit: 1,
            unread: Vec::new(),
            wants_last_block: true,
        }
    }
}

impl Table {
    /// `order`, and then the rest of the key in its last column's direction, as an index has it.
    /// With no `order`, the rows of the newest block come first.
    pub fn total_order(&self, mut order: Order) -> Order {
        let usual = if self.has_blocks() { Direction::Descending } else { Direction::Ascending };
        let direction = order.last().map_or(usual, |(_, direction)| *direction);
        for column in self.key() {
            if order.iter().all(|(sorted, _)| sorted != column) {
                order.push((column.to_owned(), direction));
            }
        }
        order
    }
}
