//! Rows that an addition calls for, in blocks that are already behind.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Address, BlockNumber, Cell, Name, Role, Row, StoredNetwork, Table, U256};

/// Later gaps have higher ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GapId(pub u64);

/// Which rows a gap lacks. It is stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Lack {
    /// All of a built-in table's, or the counts of `accounts`.
    Table,
    /// Those of `large_transfers` by a new threshold.
    Threshold {
        /// The one that its rows were made with.
        was: U256,
    },
    /// A contract's.
    Events {
        /// Only in these tables; `None` for all.
        tables: Option<Vec<String>>,
        /// Only of the emitters that the store lists for the gap.
        has_emitters: bool,
    },
    /// A factory's announcements. Once all are found, the new children's events are a gap.
    Children {
        /// Only those by these factories; `None` for all.
        factories: Option<Vec<Address>>,
    },
}

impl Lack {
    /// All of a contract's rows.
    pub const ALL_EVENTS: Self = Self::Events { tables: None, has_emitters: false };

    /// Whether it is a contract's, and not a built-in table's.
    pub fn is_of_contract(&self) -> bool {
        matches!(self, Self::Events { .. } | Self::Children { .. })
    }

    /// Whether it lacks rows of its contract's `table`.
    pub fn has_event(&self, table: &String) -> bool {
        matches!(self, Self::Events { tables, .. } if tables.as_ref().is_none_or(|it| it.contains(table)))
    }

    /// Whether `row`, of a table that it concerns, may be one that it lacked. Emitters aside.
    pub fn may_have(&self, row: &Row) -> bool {
        match (self, row.get(&Role::NativeValue)) {
            (Self::Threshold { was }, Some(Cell::Numeric { magnitude, .. })) => magnitude <= was,
            _ => true,
        }
    }
}

/// A gap that has yet to be recorded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewGap {
    /// The table's or the contract's.
    pub name: String,
    /// What it lacks.
    pub lack: Lack,
    /// The only emitters that it lacks, if it names any.
    pub emitters: Vec<Address>,
    /// Where it lacks that.
    pub blocks: Range<BlockNumber>,
    /// Whether its tables are new, or are taken up again.
    pub is_first: bool,
}

impl NewGap {
    pub(crate) fn new(name: &str, lack: Lack, blocks: Range<BlockNumber>) -> Self {
        Self { name: name.to_owned(), lack, emitters: Vec::new(), blocks, is_first: false }
    }

    /// For tables that are new. Until `network` has had a block, they lack none, and their start may
    /// still be lowered.
    pub(crate) fn first(
        name: &str,
        lack: Lack,
        blocks: Range<BlockNumber>,
        network: &StoredNetwork,
    ) -> Self {
        let blocks = if network.is_unused() { 0..0 } else { blocks };
        Self { is_first: true, ..Self::new(name, lack, blocks) }
    }

    /// For a contract that is no longer followed. It lacks nothing, but streams that are below
    /// `checkpoint` go on without its rows.
    pub fn of_retirement(contract: &Name, checkpoint: BlockNumber) -> Self {
        Self::new(contract.as_str(), Lack::ALL_EVENTS, checkpoint..checkpoint)
    }
}

/// A recorded gap. It is filled downwards, and kept afterwards for the streams.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    /// Its id.
    pub id: GapId,
    /// The table's or the contract's.
    pub name: String,
    /// What it lacks.
    pub lack: Lack,
    /// Where it lacked that at first.
    pub blocks: Range<BlockNumber>,
    /// The lowest block that is filled.
    pub unfilled_end: BlockNumber,
    /// Whether its tables were new, or were taken up again.
    pub is_first: bool,
    /// How long the rest takes at the recent rate, once there is one.
    pub time_left: Option<Duration>,
}

impl Gap {
    /// The name of its contract, unless it is a built-in table's.
    pub fn contract(&self) -> Option<&str> {
        self.lack.is_of_contract().then_some(&self.name)
    }

    /// What tells its table or contract from any other.
    pub fn subject(&self) -> (&str, bool) {
        (&self.name, self.lack.is_of_contract())
    }

    /// The blocks that it still lacks.
    pub fn unfilled(&self) -> Range<BlockNumber> {
        self.blocks.start..self.unfilled_end
    }

    /// Whether `table` may get rows from it, or from the gap that follows from it.
    pub fn concerns(&self, table: &Table) -> bool {
        match table.contract() {
            None => !self.lack.is_of_contract() && table.name == self.name,
            Some(contract) if contract.as_str() == self.name => {
                matches!(self.lack, Lack::Children { .. }) || self.lack.has_event(&table.name)
            }
            Some(_) => false,
        }
    }
}
