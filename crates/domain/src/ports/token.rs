use async_trait::async_trait;

use super::StoreError;
use crate::{Address, BlockNumber, Token};

/// Keeps one network's `tokens` in step with its `token_transfers`. It holds up no new block.
#[async_trait]
pub trait TokenRegistry: Send + Sync {
    /// Notes the tokens of some blocks that have not been searched, the newest first. Returns
    /// whether there were such blocks.
    async fn discover(&self) -> Result<bool, StoreError>;

    /// Some tokens that are due to be read, each with the block of its first transfer.
    async fn unread(&self) -> Result<Vec<(Address, BlockNumber)>, StoreError>;

    /// Stores a token's answers, unless a rollback has taken all its transfers meanwhile.
    async fn record(&self, address: Address, token: &Token) -> Result<(), StoreError>;

    /// Lets the others go first, for longer each time.
    async fn postpone(&self, address: Address) -> Result<(), StoreError>;
}
