use std::fmt;

use super::{BlockNumber, BlockRef, ChainId, Epoch, Name, Table, U256};

/// Which tables a network fills. It is stored with the data, and can't change afterwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexSettings {
    /// `transactions`, `failed_transactions` and `large_transfers`.
    pub transactions: bool,
    /// `token_transfers`.
    pub token_transfers: bool,
    /// `accounts`, which counts over `transactions`.
    pub accounts: bool,
    /// `logs`.
    pub logs: bool,
    /// A transfer of strictly more wei than this is large.
    pub large_transfer_threshold: U256,
}

impl Default for IndexSettings {
    fn default() -> Self {
        Self {
            transactions: true,
            token_transfers: true,
            accounts: true,
            logs: false,
            large_transfer_threshold: U256::from(10u64.pow(18)),
        }
    }
}

impl IndexSettings {
    /// The names in the config's `index` list.
    pub fn tables(&self) -> Vec<&'static str> {
        [
            ("transactions", self.transactions),
            ("token_transfers", self.token_transfers),
            ("accounts", self.accounts),
            ("logs", self.logs),
        ]
        .into_iter()
        .filter_map(|(table, on)| on.then_some(table))
        .collect()
    }

    /// The inverse of [`tables`](Self::tables).
    pub fn from_tables(tables: &[impl AsRef<str>], large_transfer_threshold: U256) -> Self {
        let has = |name| tables.iter().any(|table| table.as_ref() == name);
        Self {
            transactions: has("transactions"),
            token_transfers: has("token_transfers"),
            accounts: has("accounts"),
            logs: has("logs"),
            large_transfer_threshold,
        }
    }

    /// Whether `table` gets rows.
    pub fn fills(&self, table: Table) -> bool {
        match table {
            Table::Blocks => true,
            Table::Transactions | Table::FailedTransactions | Table::LargeTransfers => {
                self.transactions
            }
            Table::TokenTransfers => self.token_transfers,
            Table::Logs => self.logs,
        }
    }

    /// Whether transactions and receipts have to be fetched, or headers are enough.
    pub fn needs_bodies(&self) -> bool {
        self.transactions || self.token_transfers || self.logs
    }
}

impl fmt::Display for IndexSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tables, threshold) = (self.tables().join(", "), self.large_transfer_threshold);
        write!(f, "`index: [{tables}]` and `large_transfer_threshold: {threshold} wei`")
    }
}

/// What a store records about a network before its first block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkSpec {
    /// The operator's name for it.
    pub name: Name,
    /// The chain behind that name.
    pub chain_id: ChainId,
    /// The first block to store.
    pub start_block: BlockNumber,
    /// The tables to fill.
    pub index: IndexSettings,
    /// How many of the newest blocks `latest_blocks` shows.
    pub window_size: u64,
}

/// How far a network's stored chain reaches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The first block that is, or will be, stored.
    pub start_block: BlockNumber,
    /// The newest stored block.
    pub tip: Option<BlockRef>,
    /// The node's newest block, when last asked.
    pub head: Option<BlockNumber>,
    /// The newest block that is final.
    pub finalized: Option<BlockNumber>,
    /// Whether a node has ever served the finality tag.
    #[doc(hidden)]
    pub tag_served: bool,
    /// How many reorgs have been recorded.
    pub epoch: Epoch,
    /// The newest reorg whose `on_reorg` callbacks have all run.
    #[doc(hidden)]
    pub settled_epoch: Epoch,
}

impl Position {
    /// The block to store next.
    pub fn next_block(&self) -> BlockNumber {
        self.tip.map_or(self.start_block, |tip| tip.number + 1)
    }
}
