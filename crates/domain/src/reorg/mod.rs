//! Finding forks and recovering from them.

mod coordinator;
mod halt;
mod handler;
#[cfg(test)]
mod handler_tests;
mod rollback;
mod window;

pub use coordinator::{ReorgCoordinator, Verdict};
pub use halt::{Halt, HaltCause};
pub use handler::{Fork, ReorgHandler};
pub use rollback::{finalized_after, plan_restore, plan_rollback};
pub use window::BlockChainWindow;

use crate::ports::{SourceError, StoreError};

/// A step that needs both the chain and the store failed at one of them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    /// The chain source failed.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}
