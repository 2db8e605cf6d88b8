//! Derived tables: a query over the stored rows, grouped by a key, and kept by increments.

mod aggregate;
mod listing;
mod sources;
mod status;

pub use aggregate::{Aggregate, Function, InvalidAggregate};
pub use listing::{InvalidSort, Sorting};
pub use sources::SourceNames;
pub use status::{DerivedState, DerivedStatus};

/// A derived table, as the config has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DerivedSpec {
    /// Its name in the schema `derived`.
    pub name: String,
    /// SQL that gives rows with `chain_id` and `block_number`.
    pub query: String,
    /// The query's columns that it is grouped by, besides `chain_id`.
    pub key: Vec<String>,
    /// Its other columns.
    pub columns: Vec<(String, Aggregate)>,
    /// The columns of each index.
    pub indexes: Vec<Vec<String>>,
    /// Whether its joins stay within one block, so that earlier ones may be pruned.
    pub same_block: bool,
}
