//! What each table is: its columns, key, indexes and filter roles, and where its rows come from.
//!
//! Writing, reading, rolling back, verifying, messages and the API all follow from that.

mod blocks;
mod built_in;
mod cell;
mod column;
mod failed_transactions;
mod large_transfers;
mod logs;
mod native_transfers;
mod raw_logs;
mod row;
mod summaries;
mod token_transfers;
mod transactions;

use std::sync::{Arc, LazyLock};

pub use built_in::{ACCOUNTS, BlockNeeds};
pub use cell::Cell;
pub(crate) use column::log_place;
pub use column::{Column, ColumnType, Role};
pub use raw_logs::RAW_LOGS;
pub(crate) use raw_logs::raw_log;
pub use row::{DatedRow, Row, TableBlock};
pub use summaries::{ACCOUNTS_TABLE, TOKENS};
pub use token_transfers::{SYSTEM_ADDRESS, TRANSFER_TOPIC};

use crate::{Header, IndexSettings, Log, Name, NativeTransfer, Transaction};

const CONTRACT_EVENT: &str = "contract_event";

/// The tables that are filled from whole blocks. Rows of one transaction or log are sent in this
/// order, and a rollback empties the tables in the reverse one.
pub static BUILT_IN: LazyLock<Vec<Arc<Table>>> = LazyLock::new(|| {
    let tables = [
        blocks::table(),
        transactions::table(),
        failed_transactions::table(),
        large_transfers::table(),
        native_transfers::table(),
        logs::table(),
        token_transfers::table(),
    ];
    tables.map(Arc::new).into()
});

/// A table that prism fills.
#[derive(Debug)]
pub struct Table {
    /// Its name in SQL, without the schema.
    pub name: String,
    /// Its columns, besides `chain_id`, `block_number` and `block_time`, which every table has.
    pub columns: Vec<Column>,
    /// Where its rows come from.
    pub origin: Origin,
}

/// Where a table's rows come from.
#[derive(Debug)]
pub enum Origin {
    /// From whole blocks.
    BuiltIn {
        /// The `kind` of its rows in messages.
        kind: &'static str,
        /// The entry of the config's `index` that turns it on; `None` if it is always filled.
        entry: Option<&'static str>,
        /// How its rows are made.
        source: Source,
    },
    /// From one event of a contract.
    Event {
        /// The contract.
        contract: Name,
        /// The event's name in messages and routes: the ABI's, or its alias.
        event: String,
    },
    /// From the logs of any contract that no event's table holds faithfully.
    RawLogs,
    /// From all the rows of built-in tables that have one address. A row belongs to no one block.
    Summary {
        /// The entry of the config's `index` that turns it on.
        entry: &'static str,
    },
    /// From a query over other tables. A row belongs to no one block.
    Derived {
        /// The columns of each index.
        indexes: Vec<Vec<String>>,
    },
}

/// Takes a row's cells, in the order of its table's columns.
pub type Emit<'a> = &'a mut dyn FnMut(&[Cell]);

/// The part of a block that a built-in table's rows are made from, and how.
#[derive(Debug, Clone, Copy)]
pub enum Source {
    /// Its header.
    Header(fn(&Header, Emit)),
    /// Each of its transactions.
    Transaction(fn(&Transaction, &IndexSettings, Emit)),
    /// Each of its logs.
    Log(fn(&Log, Emit)),
    /// Each movement of the chain's own coin.
    Transfer(fn(&NativeTransfer, Emit)),
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.contract(), &self.columns)
            == (&other.name, other.contract(), &other.columns)
    }
}

impl Eq for Table {}

impl Table {
    /// The built-in table with this name.
    pub fn built_in(name: &str) -> Option<&'static Arc<Self>> {
        BUILT_IN.iter().find(|table| table.name == name)
    }

    /// Its name in the singular, or `contract_event`.
    pub fn kind(&self) -> &'static str {
        match self.origin {
            Origin::BuiltIn { kind, .. } => kind,
            Origin::Event { .. } => CONTRACT_EVENT,
            Origin::RawLogs => "raw_log",
            Origin::Summary { .. } => "summary",
            Origin::Derived { .. } => "derived_row",
        }
    }

    /// Every kind that a stream's events can have.
    pub fn kinds() -> Vec<&'static str> {
        BUILT_IN.iter().map(|table| table.kind()).chain([CONTRACT_EVENT]).collect()
    }

    /// Whether its rows take a block's trace.
    pub fn needs_transfers(&self) -> bool {
        matches!(self.origin, Origin::BuiltIn { source: Source::Transfer(_), .. })
    }

    /// The contract whose event it holds.
    pub fn contract(&self) -> Option<&Name> {
        if let Origin::Event { contract, .. } = &self.origin { Some(contract) } else { None }
    }

    /// The schema that users know it by, unless it is in prism's own.
    pub fn schema(&self) -> Option<&'static str> {
        match self.origin {
            Origin::Event { .. } => Some("events"),
            Origin::Derived { .. } => Some("derived"),
            Origin::BuiltIn { .. } | Origin::RawLogs | Origin::Summary { .. } => None,
        }
    }

    /// Its name, after its [schema](Self::schema) if it has one.
    pub fn qualified_name(&self) -> String {
        self.schema().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name))
    }

    /// Its column with this role, and that column's position.
    pub fn column(&self, role: &Role) -> Option<(usize, &Column)> {
        self.columns.iter().enumerate().find(|(_, column)| column.role.as_ref() == Some(role))
    }

    /// The names of the columns that tell one chain's rows apart, and order them.
    pub fn key(&self) -> Vec<&str> {
        let own = self.columns.iter().filter(|column| column.is_key).map(|column| &*column.name);
        self.has_blocks().then_some("block_number").into_iter().chain(own).collect()
    }

    /// Whether each row belongs to a block, and has its number and time.
    pub fn has_blocks(&self) -> bool {
        !matches!(self.origin, Origin::Derived { .. } | Origin::Summary { .. })
    }

    /// Whether a user's query defines it.
    pub fn is_derived(&self) -> bool {
        matches!(self.origin, Origin::Derived { .. })
    }
}
