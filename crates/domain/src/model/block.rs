use std::fmt;

use super::{Address, B256, BlockHash, BlockNumber, Bytes, NativeTransfer, TxHash, U256};

/// A block, named unambiguously: after a reorg a height alone is not enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockRef {
    /// The block's height.
    pub number: BlockNumber,
    /// The block's hash.
    pub hash: BlockHash,
}

impl fmt::Display for BlockRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:#})", self.number, self.hash)
    }
}

/// A row of `blocks`. What a chain omits is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The block's height.
    pub number: BlockNumber,
    /// The block's hash.
    pub hash: BlockHash,
    /// The hash of the block before it.
    pub parent_hash: BlockHash,
    /// Seconds since the Unix epoch.
    pub timestamp: Option<u64>,
    /// Who received the fees.
    pub miner: Option<Address>,
    /// The gas that its transactions used.
    pub gas_used: Option<u64>,
    /// The gas that they could have used.
    pub gas_limit: Option<U256>,
    /// The EIP-1559 base fee.
    pub base_fee_per_gas: Option<U256>,
    /// How many transactions it lists.
    pub transaction_count: u32,
}

impl Header {
    /// A header that has only its place in the chain. Set the other fields afterwards.
    pub fn new(number: BlockNumber, hash: BlockHash, parent_hash: BlockHash) -> Self {
        Self { number, hash, parent_hash, ..Self::default() }
    }

    /// This block's number and hash.
    pub fn id(&self) -> BlockRef {
        BlockRef { number: self.number, hash: self.hash }
    }

    /// The block that this one builds on; `None` for the genesis block.
    pub fn parent(&self) -> Option<BlockRef> {
        Some(BlockRef { number: self.number.checked_sub(1)?, hash: self.parent_hash })
    }

    /// Whether this is the child of `block`.
    pub fn extends(&self, block: BlockRef) -> bool {
        self.parent() == Some(block)
    }
}

/// A transaction joined with its receipt: a row of `transactions`. What a chain omits is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transaction {
    /// Its position in the block.
    pub index: u32,
    /// Its hash, which real chains sometimes repeat.
    pub hash: TxHash,
    /// The sender.
    pub from: Option<Address>,
    /// The recipient; `None` for a contract creation.
    pub to: Option<Address>,
    /// The native value, in wei.
    pub value: Option<U256>,
    /// The sender's nonce.
    pub nonce: Option<U256>,
    /// The EIP-2718 type, as a plain number.
    pub tx_type: Option<u32>,
    /// The call data.
    pub input: Option<Bytes>,
    /// The gas that the sender allowed.
    pub gas_limit: Option<U256>,
    /// The gas that it used.
    pub gas_used: Option<u64>,
    /// The price paid for a unit of gas.
    pub effective_gas_price: Option<U256>,
    /// The contract that it created.
    pub contract_address: Option<Address>,
    /// Its outcome; `None` when the chain doesn't say.
    pub success: Option<bool>,
}

impl Transaction {
    /// A transaction that has only its position and hash. Set the other fields afterwards.
    pub fn new(index: u32, hash: TxHash) -> Self {
        Self { index, hash, ..Self::default() }
    }
}

/// A row of `logs`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Log {
    /// The position of its transaction in the block.
    pub tx_index: u32,
    /// The hash of its transaction.
    pub tx_hash: TxHash,
    /// The node's index, which on some chains restarts in each transaction.
    pub log_index: u64,
    /// The contract that emitted it.
    pub address: Address,
    /// At most four topics.
    pub topics: Vec<B256>,
    /// The data that is not indexed.
    pub data: Bytes,
}

/// A whole block, as a chain source hands it over.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Its header.
    pub header: Header,
    /// Its transactions, in order.
    pub transactions: Vec<Transaction>,
    /// Its logs, ordered by transaction and then by index.
    pub logs: Vec<Log>,
    /// Its movements of the chain's own coin, if they were asked for.
    #[doc(hidden)]
    pub transfers: Vec<NativeTransfer>,
}

impl Block {
    /// The block with these parts.
    pub fn new(header: Header, transactions: Vec<Transaction>, logs: Vec<Log>) -> Self {
        Self { header, transactions, logs, transfers: Vec::new() }
    }
}

/// A block tag by which a node reports finality.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinalityTag {
    /// `finalized`.
    Finalized,
    /// `safe`.
    Safe,
}

impl FinalityTag {
    /// The tag as JSON-RPC spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Finalized => "finalized",
            Self::Safe => "safe",
        }
    }
}
