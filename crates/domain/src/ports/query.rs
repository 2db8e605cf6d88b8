use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;
use serde_json::Value;

use super::{StoreError, network::DatedRow};
use crate::{
    AccountActivity, Address, BlockHash, BlockNumber, ChainId, Epoch, Position, ReorgSummary, Row,
    Sorting, StoredNetwork, StoredToken, Table, TxHash,
};

/// A row's place: its block and, as far as it has them, its transaction, log and batch index.
pub type RowKey = [u64; 4];

/// A request for rows, newest first.
#[derive(Debug, Clone)]
pub struct RowQuery {
    /// From which table.
    pub table: Arc<Table>,
    /// From which blocks.
    pub blocks: RangeInclusive<BlockNumber>,
    /// Only final rows, or only those that aren't.
    pub finalized: Option<bool>,
    /// Indexed columns, each with the bytes that it must have.
    pub equal: Vec<(String, Vec<u8>)>,
    /// Only rows before this one.
    pub before: Option<RowKey>,
    /// At most this many.
    pub limit: u64,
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

/// A request for tokens, the last to have appeared first.
#[derive(Debug, Clone)]
pub struct TokenQuery {
    /// Only this one.
    pub address: Option<Address>,
    /// Only those that come after the one with this first block and address.
    pub before: Option<(BlockNumber, Address)>,
    /// At most this many.
    pub limit: u64,
}

/// A request for rows of a derived table. Values are text, as rows spell them.
#[derive(Debug, Clone)]
pub struct DerivedQuery {
    /// The table.
    pub table: Arc<Table>,
    /// Indexed columns, and the value that each must have.
    pub equal: Vec<(String, String)>,
    /// The order.
    pub sorting: Sorting,
    /// Only the rows after the one with these values in that order's columns.
    pub after: Option<Vec<Option<String>>>,
    /// At most this many.
    pub limit: u64,
}

/// Reads for the API. They are bounded in time, and never keep a writer waiting.
#[async_trait]
pub trait Queries: Send + Sync {
    /// The stored network with this name.
    async fn network(&self, name: &str) -> Result<Option<StoredNetwork>, StoreError>;

    /// The rows, and the network's position in the same snapshot.
    async fn rows(
        &self,
        chain_id: ChainId,
        query: &RowQuery,
    ) -> Result<(Position, Vec<DatedRow>), StoreError>;

    /// A row of `accounts`.
    async fn account(
        &self,
        chain_id: ChainId,
        address: Address,
    ) -> Result<Option<AccountActivity>, StoreError>;

    /// A derived table, as readers have it now.
    async fn derived_table(&self, name: &str) -> Result<Option<Arc<Table>>, StoreError>;

    /// Its rows, and the last block that they cover. Refused if a value doesn't fit its column.
    async fn derived_rows(
        &self,
        chain_id: ChainId,
        query: &DerivedQuery,
    ) -> Result<(Option<BlockNumber>, Vec<Row>), StoreError>;

    /// Rows of `tokens`.
    async fn tokens(
        &self,
        chain_id: ChainId,
        query: &TokenQuery,
    ) -> Result<Vec<StoredToken>, StoreError>;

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

    /// The metrics, in Prometheus's text format.
    async fn metrics(&self) -> String;
}
