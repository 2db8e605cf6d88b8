use async_trait::async_trait;

use crate::{Message, ReorgNotice};

/// A destination did not confirm a message. The text holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SinkError(String);

impl SinkError {
    /// `message` is what the operator reads.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// The message of the error at the bottom of `error`'s chain, which tends to be the useful one.
    pub fn caused_by(error: &dyn std::error::Error) -> Self {
        error.source().map_or_else(|| Self(error.to_string()), Self::caused_by)
    }
}

/// A stream's destination.
///
/// Making one does no I/O, since its destination may be down. Calls for one network never
/// overlap; calls for different networks may. A call may be dropped at any point.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Delivers `messages`, which are all of one network, in order and within a deadline.
    ///
    /// `Ok` means that the destination has them all, durably. After an error they are all sent
    /// again, so some may have arrived, but none without those before it.
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError>;

    /// The largest body that the destination takes. A larger message is sent in parts.
    fn max_message_bytes(&self) -> usize;

    /// The most messages in one call. Leave it at 1 unless a failure can't reorder a batch.
    fn max_batch(&self) -> usize {
        1
    }
}

/// Runs after a rollback has committed, and before streams hear of it or indexing resumes.
///
/// It runs at least once for each reorg. An error, a panic or a timeout is retried.
#[async_trait]
pub trait ReorgCallback: Send + Sync {
    /// Reacts to one reorg.
    async fn on_reorg(
        &self,
        notice: ReorgNotice,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

#[async_trait]
impl<Callback, Outcome> ReorgCallback for Callback
where
    Callback: Fn(ReorgNotice) -> Outcome + Send + Sync,
    Outcome: Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>> + Send,
{
    async fn on_reorg(
        &self,
        notice: ReorgNotice,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self(notice).await
    }
}
