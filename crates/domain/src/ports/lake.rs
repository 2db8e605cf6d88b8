use std::{ops::Range, sync::Arc};

use async_trait::async_trait;

use super::{SourceError, StoreError};
use crate::{
    BlockHash, BlockNumber, BlockRef, BlockSet, BlocksPerFile, DatedRow, ExportPlan, ExportState,
    LakeFile, LakeFolder, Name, Position, Table,
};

/// A lake could not do what was asked. No text in it holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LakeError {
    /// A later attempt may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// None will, until the operator does what the text says.
    #[error("{0}")]
    Refused(String),
}

/// An export failed at one of its ends.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each is named for its port")]
pub enum ExportError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Lake(#[from] LakeError),
}

/// What is wrong with a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Flaw {
    /// It isn't there, and neither are this many that should follow it.
    Missing(u64),
    /// It is no Parquet file, for this reason.
    Unreadable(String),
    /// It doesn't have its table's columns.
    OtherColumns,
    /// It has other rows for these blocks.
    OtherRows(Vec<BlockNumber>),
    /// This block is not the child of the one before it.
    BrokenLink(BlockNumber),
}

/// Where files are kept.
#[async_trait]
pub trait Lake: Send + Sync {
    /// Where it is, however its URL is spelled.
    fn place(&self) -> String;

    /// The blocks that have a file in `folder`. Refused if readers would find any other file there.
    async fn list(&self, folder: &LakeFolder, size: BlocksPerFile) -> Result<BlockSet, LakeError>;

    /// An empty file of `table`, which nobody sees yet.
    fn draft(&self, table: &Arc<Table>, file: LakeFile) -> Box<dyn Draft>;

    /// Removes `file`, if it is there.
    async fn remove(&self, file: &LakeFile) -> Result<(), LakeError>;

    /// Each block in a file of `blocks`, with its parent's hash. `None` if it can't be read as one.
    async fn links(&self, file: &LakeFile)
    -> Result<Option<Vec<(BlockRef, BlockHash)>>, LakeError>;
}

/// A file that is being made. The same rows give the same bytes, however they are handed over.
#[async_trait]
pub trait Draft: Send {
    /// Adds rows, which follow the others in the order of the table's key.
    async fn append(&mut self, rows: Vec<DatedRow>) -> Result<(), LakeError>;

    /// Puts it in the lake, whole and durably, in place of any other. It can be tried again.
    async fn publish(&mut self) -> Result<(), LakeError>;

    /// How the lake's file differs from it.
    async fn compare(&mut self) -> Result<Option<Flaw>, LakeError>;
}

/// One network's tables, as its exports read them.
#[async_trait]
pub trait Exports: Send + Sync {
    /// Where `export` stands.
    async fn state(&self, export: &Name) -> Result<ExportState, StoreError>;

    /// Gives `draft` the rows of `blocks`. A conflict if they may have changed since `position`.
    async fn copy(
        &self,
        table: &Arc<Table>,
        blocks: Range<BlockNumber>,
        position: &Position,
        draft: &mut dyn Draft,
    ) -> Result<(), ExportError>;

    /// Records the plan's ledger, and clears the failure. A conflict unless it is still at `turn`.
    async fn record(&self, export: &Name, turn: u64, plan: &ExportPlan) -> Result<(), StoreError>;

    /// Records why an attempt failed.
    async fn note_failure(&self, export: &Name, reason: &str) -> Result<(), StoreError>;
}
