use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;
use serde_json::Value;

use super::StoreError;
use crate::{
    BlockHash, BlockNumber, ChainId, DatedRow, Epoch, Name, Place, ReorgSummary, Search,
    StoredNetwork, Table, TxHash,
};

/// A page of rows.
#[derive(Debug, Clone, Default)]
pub struct Found {
    /// Those of a table without blocks have block 0.
    pub rows: Vec<DatedRow>,
    /// That of the last row.
    pub end: Option<Place>,
    /// Whether more rows follow.
    pub has_more: bool,
    /// The last block that a derived table covers.
    pub last_block: Option<BlockNumber>,
}

/// The tables, as they were at one moment.
#[async_trait]
pub trait Snapshot: Send {
    /// The stored network with this name.
    async fn network(&mut self, name: &str) -> Result<Option<StoredNetwork>, StoreError>;

    /// Refused if a value doesn't fit its column.
    async fn search(&mut self, chain_id: ChainId, search: &Search) -> Result<Found, StoreError>;

    /// The rows of a built-in table that have these keys, in any order. `unread` is as in a search.
    async fn look_up(
        &mut self,
        chain_id: ChainId,
        table: &Arc<Table>,
        keys: &[Vec<String>],
        unread: &[String],
    ) -> Result<Vec<DatedRow>, StoreError>;

    /// From now on, reading is refused once the rows have this [weight](crate::Cell::weight) in all.
    fn limit_weight(&mut self, bytes: usize);
}

/// A reorg, with the start of its lists.
#[derive(Debug, Clone)]
pub struct FoundReorg {
    /// All but the lists.
    pub summary: ReorgSummary,
    /// The first of the deleted blocks.
    pub orphaned_block_hashes: Vec<BlockHash>,
    /// The first of the transactions that lost a row.
    pub invalidated_tx_hashes: Vec<TxHash>,
    /// How many transactions lost a row.
    pub invalidated_tx_count: u64,
}

/// A request for reorgs, newest first.
#[derive(Debug, Clone)]
pub struct ReorgQuery {
    /// With a fork block in this range.
    pub fork_blocks: RangeInclusive<BlockNumber>,
    /// Only those that removed this transaction.
    pub removed: Option<TxHash>,
    /// Only those before this one.
    pub before: Option<Epoch>,
    /// At most this many.
    pub limit: u64,
    /// At most this many hashes in each list.
    pub hashes: u32,
}

/// Reads for the API. They are bounded in time, and never keep a writer waiting.
#[async_trait]
pub trait Queries: Send + Sync {
    /// A snapshot in which the `derived` tables can be read too.
    async fn open(&self, derived: &[Arc<Table>]) -> Result<Box<dyn Snapshot>, StoreError>;

    /// The derived tables, as readers have them now.
    async fn derived_tables(&self) -> Result<Vec<Arc<Table>>, StoreError>;

    /// Rows of `reorgs`.
    async fn reorgs(
        &self,
        chain_id: ChainId,
        query: &ReorgQuery,
    ) -> Result<Vec<FoundReorg>, StoreError>;
}

/// What the running service says about itself.
#[async_trait]
pub trait Monitor: Send + Sync {
    /// For each network, its entry in `prism status --json`, with its `streams` and `endpoints`.
    async fn networks(&self) -> Result<Vec<Value>, StoreError>;

    /// Whether it is storing blocks of `network` as fast as it can.
    fn is_backfilling(&self, network: &Name) -> bool;

    /// The metrics, in Prometheus's text format.
    async fn metrics(&self) -> String;
}
