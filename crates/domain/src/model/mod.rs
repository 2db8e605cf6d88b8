//! What a chain is made of, and what prism keeps about it.

mod block;
mod ids;
mod network;
mod reorg;
mod rows;
mod segment;
mod status;

pub use alloy_primitives::{Address, B256, BlockHash, BlockNumber, Bytes, TxHash, U256};
pub use block::{Block, BlockRef, Header, Log, Transaction};
pub use ids::{ChainId, Epoch, InvalidName, Name};
pub use network::{IndexSettings, NetworkSpec, Position};
pub use reorg::{Reorg, ReorgSource, RollbackCause};
pub use rows::{BlockRows, Table, TokenStandard, TokenTransfer, TransactionSummary};
pub use segment::Segment;
pub use status::{Activity, Condition, NetworkStatus, ReorgSummary, StoredNetwork};
