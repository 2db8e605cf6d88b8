use super::{Address, TxHash, U256};

/// Why the chain's own coin moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransferCause {
    /// A bridge's deposit created it.
    Mint,
    /// It is a transaction's own value.
    Transaction,
    /// A contract paid it.
    Call,
    /// A contract gave it to one that it created.
    Create,
    /// A contract left it to its heir.
    Selfdestruct,
    /// The consensus layer paid it out.
    Withdrawal,
}

impl TransferCause {
    /// Its word in the column `cause`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mint => "mint",
            Self::Transaction => "transaction",
            Self::Call => "call",
            Self::Create => "create",
            Self::Selfdestruct => "selfdestruct",
            Self::Withdrawal => "withdrawal",
        }
    }
}

/// A movement of the chain's own coin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NativeTransfer {
    /// Its transaction's position in the block; for a withdrawal, the one after the last.
    pub tx_index: u32,
    /// `None` for a withdrawal.
    pub tx_hash: Option<TxHash>,
    /// Its position among those of its transaction, in the order of execution.
    pub transfer_index: u32,
    /// Why it moved.
    pub cause: TransferCause,
    /// `None` for a mint or a withdrawal.
    pub from: Option<Address>,
    /// Who got it.
    pub to: Address,
    /// In wei.
    pub value: U256,
}
