//! Buffering between the follower and the store.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use async_trait::async_trait;

use crate::{
    BlockRows, Segment,
    ports::{BlockWriter, EvmTransactionBatchService, StoreError},
};

/// A buffer is due when it reaches any of these.
#[derive(Debug, Clone, Copy)]
pub struct BatchLimits {
    /// The blocks in it.
    pub blocks: usize,
    /// Their [weight](BlockRows::weight).
    pub bytes: usize,
    /// The time since its first block came.
    pub age: Duration,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self { blocks: 2_000, bytes: 16 << 20, age: Duration::from_secs(1) }
    }
}

/// Gathers blocks into [`Segment`]s for a [`BlockWriter`].
pub struct BatchService {
    writer: Arc<dyn BlockWriter>,
    limits: BatchLimits,
    buffer: Mutex<Buffer>,
}

#[derive(Default)]
struct Buffer {
    blocks: Vec<BlockRows>,
    bytes: usize,
    since: Option<Instant>,
}

impl BatchService {
    /// An empty buffer in front of `writer`.
    pub fn new(writer: Arc<dyn BlockWriter>, limits: BatchLimits) -> Self {
        Self { writer, limits, buffer: Mutex::default() }
    }

    fn buffer(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl EvmTransactionBatchService for BatchService {
    fn push(&self, block: BlockRows) {
        let mut buffer = self.buffer();
        buffer.since.get_or_insert_with(Instant::now);
        buffer.bytes += block.weight();
        buffer.blocks.push(block);
    }

    fn due_in(&self) -> Option<Duration> {
        let buffer = self.buffer();
        let waited = buffer.since?.elapsed();
        let full = buffer.blocks.len() >= self.limits.blocks || buffer.bytes >= self.limits.bytes;
        Some(if full { Duration::ZERO } else { self.limits.age.saturating_sub(waited) })
    }

    async fn flush(&self) -> Result<(), StoreError> {
        let blocks = std::mem::take(&mut *self.buffer()).blocks;
        if blocks.is_empty() {
            return Ok(());
        }
        self.writer.append(&Segment::link(blocks).ok_or(StoreError::Conflict)?).await
    }

    fn discard(&self) {
        *self.buffer() = Buffer::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Header, ports::MockBlockWriter};

    const HOUR: Duration = Duration::from_secs(3600);

    fn block(number: u64) -> BlockRows {
        BlockRows::new(Header { number, ..Header::default() })
    }

    #[test]
    fn is_due_at_any_limit() {
        let roomy = BatchLimits { blocks: 9, bytes: 1 << 20, age: HOUR };
        for (limits, due) in [
            (roomy, false),
            (BatchLimits { blocks: 1, ..roomy }, true),
            (BatchLimits { bytes: 1, ..roomy }, true),
            (BatchLimits { age: Duration::ZERO, ..roomy }, true),
        ] {
            let batch = BatchService::new(Arc::new(MockBlockWriter::new()), limits);
            assert_eq!(batch.due_in(), None);
            batch.push(block(1));
            assert_eq!(batch.due_in() == Some(Duration::ZERO), due, "{limits:?}");
        }
    }

    #[tokio::test]
    async fn a_failed_flush_drops_the_buffer() {
        let mut writer = MockBlockWriter::new();
        let both = |segment: &Segment| segment.blocks().len() == 2;
        writer.expect_append().withf(both).once().returning(|_| Err(StoreError::Conflict));
        let batch = BatchService::new(Arc::new(writer), BatchLimits::default());
        batch.push(block(1));
        batch.push(block(2));

        assert_eq!(batch.flush().await, Err(StoreError::Conflict));
        assert_eq!(batch.flush().await, Ok(()));
    }
}
