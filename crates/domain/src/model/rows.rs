use std::fmt;

use super::{Address, BlockNumber, Header, Log, Transaction, TxHash, U256};

/// A table with rows that belong to blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    /// `blocks`.
    Blocks,
    /// `transactions`.
    Transactions,
    /// `failed_transactions`.
    FailedTransactions,
    /// `large_transfers`.
    LargeTransfers,
    /// `token_transfers`.
    TokenTransfers,
    /// `logs`.
    Logs,
}

impl Table {
    /// Every table.
    pub const ALL: [Self; 6] = [
        Self::Blocks,
        Self::Transactions,
        Self::FailedTransactions,
        Self::LargeTransfers,
        Self::TokenTransfers,
        Self::Logs,
    ];

    /// Its name in SQL and in the config.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Blocks => "blocks",
            Self::Transactions => "transactions",
            Self::FailedTransactions => "failed_transactions",
            Self::LargeTransfers => "large_transfers",
            Self::TokenTransfers => "token_transfers",
            Self::Logs => "logs",
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Everything that the tables hold for one block.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockRows {
    /// The row of `blocks`.
    pub header: Header,
    /// The rows of `transactions`.
    pub transactions: Vec<Transaction>,
    /// The rows of `failed_transactions`.
    #[doc(hidden)]
    pub failed_transactions: Vec<TransactionSummary>,
    /// The rows of `large_transfers`.
    #[doc(hidden)]
    pub large_transfers: Vec<TransactionSummary>,
    /// The rows of `token_transfers`.
    #[doc(hidden)]
    pub token_transfers: Vec<TokenTransfer>,
    /// The rows of `logs`.
    pub logs: Vec<Log>,
}

impl BlockRows {
    /// A block of which only the height is known so far.
    #[doc(hidden)]
    pub fn at(number: BlockNumber) -> Self {
        Self::new(Header { number, ..Header::default() })
    }

    /// A block with no rows but its header.
    pub fn new(header: Header) -> Self {
        Self { header, ..Self::default() }
    }

    /// About how many bytes of memory the rows take, for queues that are bounded in bytes.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        let inputs = self.transactions.iter().filter_map(|tx| tx.input.as_ref());
        size_of::<Self>()
            + size_of_val(self.transactions.as_slice())
            + inputs.map(|input| input.len()).sum::<usize>()
            + size_of_val(self.failed_transactions.as_slice())
            + size_of_val(self.large_transfers.as_slice())
            + size_of_val(self.token_transfers.as_slice())
            + size_of_val(self.logs.as_slice())
            + self.logs.iter().map(|log| log.topics.len() * 32 + log.data.len()).sum::<usize>()
    }

    /// How many rows it has in `table`.
    #[doc(hidden)]
    pub fn count(&self, table: Table) -> usize {
        match table {
            Table::Blocks => 1,
            Table::Transactions => self.transactions.len(),
            Table::FailedTransactions => self.failed_transactions.len(),
            Table::LargeTransfers => self.large_transfers.len(),
            Table::TokenTransfers => self.token_transfers.len(),
            Table::Logs => self.logs.len(),
        }
    }

    /// The tables in which `other` holds different rows for this block.
    #[doc(hidden)]
    pub fn differing_tables(&self, other: &Self) -> Vec<Table> {
        let differs = |table: &Table| match table {
            Table::Blocks => self.header != other.header,
            Table::Transactions => self.transactions != other.transactions,
            Table::FailedTransactions => self.failed_transactions != other.failed_transactions,
            Table::LargeTransfers => self.large_transfers != other.large_transfers,
            Table::TokenTransfers => self.token_transfers != other.token_transfers,
            Table::Logs => self.logs != other.logs,
        };
        Table::ALL.into_iter().filter(differs).collect()
    }
}

/// A row of `failed_transactions` or `large_transfers`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TransactionSummary {
    /// The transaction's position in the block.
    pub tx_index: u32,
    /// The transaction's hash.
    pub tx_hash: TxHash,
    /// The sender.
    pub from: Option<Address>,
    /// The recipient.
    pub to: Option<Address>,
    /// The native value, in wei.
    pub value: Option<U256>,
    /// The gas used; kept for failed transactions only.
    pub gas_used: Option<u64>,
}

/// The kind of token that moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TokenStandard {
    /// A fungible token.
    Erc20,
    /// A non-fungible token.
    Erc721,
    /// A multi-token.
    Erc1155,
}

impl TokenStandard {
    /// Every standard.
    pub const ALL: &[Self] = &[Self::Erc20, Self::Erc721, Self::Erc1155];

    /// The value of the `standard` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Erc20 => "erc20",
            Self::Erc721 => "erc721",
            Self::Erc1155 => "erc1155",
        }
    }
}

/// A row of `token_transfers`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenTransfer {
    /// The position of its transaction in the block.
    pub tx_index: u32,
    /// The hash of its transaction.
    pub tx_hash: TxHash,
    /// The index of its log.
    pub log_index: u64,
    /// Its position in an ERC-1155 batch; otherwise 0.
    pub batch_index: u32,
    /// The kind of token.
    pub standard: TokenStandard,
    /// The token's contract.
    pub token: Address,
    /// The previous holder.
    pub from: Address,
    /// The new holder.
    pub to: Address,
    /// Which token moved; `None` for ERC-20.
    pub token_id: Option<U256>,
    /// How many units moved; 1 for ERC-721.
    pub amount: U256,
}
