use async_trait::async_trait;

use crate::{BlockNumber, BlockRef};

/// A prompt to look at the chain now.
///
/// A signal decides nothing: only differing hashes cause a rollback. So one that is lost, late,
/// repeated or wrong costs time and no more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// The chain has a new head, on any branch. It is all that a source needs to send: the others
    /// only name the `source` of the reorg that is found.
    NewHead,
    /// A log of this block was withdrawn.
    RemovedLog(BlockRef),
    /// A reth node dropped blocks.
    RethReorg {
        /// The lowest block that it dropped.
        first_orphaned: BlockNumber,
    },
}

/// Why a connection to a signal source ended. The text holds no secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct SignalError(String);

impl SignalError {
    /// `message` is what the operator reads.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// Pushes [`Signal`]s, so that prism needn't wait for its next poll.
#[async_trait]
pub trait SignalSource: Send + Sync {
    /// How logs name this source. It holds no secret.
    fn label(&self) -> String;

    /// Connects, and calls `emit` for each signal until the connection fails.
    ///
    /// prism calls this again after a pause. It drops the future, and calls again, when the
    /// source stays silent while the chain grows.
    async fn listen(&self, emit: &(dyn Fn(Signal) + Send + Sync)) -> SignalError;
}
