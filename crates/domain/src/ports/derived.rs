use async_trait::async_trait;

use super::StoreError;
use crate::DerivedStatus;

/// Names one filling of a derived table on one network, by one definition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BuildId(pub u64);

/// What came of an attempt to advance a build.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Advance {
    /// It took in these many blocks, which may be none.
    Made {
        /// How many.
        blocks: u64,
        /// The size of the query's rows in them.
        bytes: usize,
        /// What is left to do.
        then: Remaining,
    },
    /// That many blocks have too many rows for one step.
    TooMuch(u64),
    /// PostgreSQL refused. That is recorded, and fewer blocks may succeed.
    Failed {
        /// How many were tried.
        blocks: u64,
        /// Its message.
        message: String,
    },
}

/// What a build has left to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remaining {
    /// More blocks.
    Blocks,
    /// Its indexes, which are best left until a backfill has ended.
    Indexes,
    /// Its indexes, and then taking the place of what readers have.
    Takeover,
    /// Nothing, until its sources have more.
    Nothing,
}

/// How a derived table differs from its definition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Differences {
    /// How many keys have a wrong row, or none.
    pub keys: u64,
    /// Some of them, as text.
    pub examples: Vec<String>,
}

/// One network's derived tables. No query of theirs holds up a block or a rollback.
#[async_trait]
pub trait DerivedTables: Send + Sync {
    /// Starts, drops and promotes builds, as the definitions and the sources call for. Returns
    /// those that are to be advanced, each with its table's name.
    async fn builds(&self) -> Result<Vec<(BuildId, String)>, StoreError>;

    /// Takes a few steps, each of at most this many blocks. A conflict if a rollback came between.
    async fn advance(&self, build: BuildId, blocks: u64) -> Result<Advance, StoreError>;

    /// Indexes a build that has caught up, and gives it to readers if it can.
    async fn finish(&self, build: BuildId) -> Result<(), StoreError>;

    /// Each table that has a source on the network, or rows.
    async fn statuses(&self) -> Result<Vec<DerivedStatus>, StoreError>;

    /// Works a table out afresh over the blocks that it covers. `None` if it covers none.
    async fn differences(&self, table: &str) -> Result<Option<Differences>, StoreError>;
}
