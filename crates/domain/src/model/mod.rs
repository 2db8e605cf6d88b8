//! What a chain is made of, and what prism keeps about it.

mod accounts;
mod block;
mod ids;
mod network;
mod reorg;
mod rows;
mod segment;
mod status;
mod token;
mod transfer;

pub use accounts::{AccountActivity, account_activity};
pub use alloy_primitives::{Address, B256, BlockHash, BlockNumber, Bytes, TxHash, U256};
pub use block::{Block, BlockRef, FinalityTag, Header, Log, Transaction};
pub use ids::{ChainId, Epoch, InvalidName, Name};
pub use network::{ConfiguredStart, IndexSettings, NetworkSpec, Position};
pub use reorg::{Reorg, ReorgSource, RollbackCause};
pub use rows::BlockRows;
pub use segment::Segment;
pub use status::{Activity, Condition, NetworkStatus, ReorgSummary, StoredNetwork};
pub use token::Token;
pub use transfer::{NativeTransfer, TransferCause};
