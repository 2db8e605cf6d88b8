//! Buffering between the follower and the store.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::FutureExt;
use prism_domain::{
    BlockRows,
    internal::{BlockWriter, Segment},
    ports::{EvmTransactionBatchService, StoreError},
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// A buffer is due when it reaches any of these.
#[derive(Debug, Clone, Copy)]
pub struct BatchLimits {
    /// The blocks in it.
    pub blocks: usize,
    /// Their [weight](BlockRows::weight).
    pub bytes: usize,
    /// The time since its first block came.
    pub age: Duration,
    /// How many writes may be under way at once.
    pub writes: usize,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self { blocks: 2_000, bytes: 14 << 20, age: Duration::from_secs(1), writes: 2 }
    }
}

/// The first write may have to set the store up, which nothing can overlap. So it is due when the
/// buffer has this fraction of its bytes.
const FIRST_WRITE_DIVISOR: usize = 8;

/// A write on its way to the store.
type Write = Pin<Box<dyn Future<Output = Result<(), StoreError>> + Send>>;

/// Gathers blocks into [`Segment`]s for a [`BlockWriter`].
pub struct BatchService {
    writer: Arc<dyn BlockWriter>,
    limits: BatchLimits,
    buffer: Mutex<Buffer>,
    writes: Mutex<VecDeque<Write>>,
    has_written: AtomicBool,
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
        Self {
            writer,
            limits,
            buffer: Mutex::default(),
            writes: Mutex::default(),
            has_written: AtomicBool::new(false),
        }
    }

    fn writes(&self) -> MutexGuard<'_, VecDeque<Write>> {
        self.writes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until at most `left` writes are under way. A failure voids all that follows it.
    async fn drain_to(&self, left: usize) -> Result<(), StoreError> {
        loop {
            let oldest = {
                let mut writes = self.writes();
                if writes.len() > left { writes.pop_front() } else { None }
            };
            let Some(oldest) = oldest else { return Ok(()) };
            oldest.await.inspect_err(|_| self.discard())?;
        }
    }

    /// The write of what is buffered, once there is room for it.
    async fn next_write(&self) -> Result<Option<Write>, StoreError> {
        self.drain_to(self.limits.writes.saturating_sub(1)).await?;
        let (blocks, writer) = (std::mem::take(&mut *self.buffer()).blocks, self.writer.clone());
        Ok((!blocks.is_empty()).then(|| {
            self.has_written.store(true, Ordering::Relaxed);
            Box::pin(async move {
                writer.append(&Segment::link(blocks).ok_or(StoreError::Conflict)?).await
            }) as Write
        }))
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
        let divisor =
            if self.has_written.load(Ordering::Relaxed) { 1 } else { FIRST_WRITE_DIVISOR };
        let full = buffer.blocks.len() >= self.limits.blocks
            || buffer.bytes >= self.limits.bytes / divisor;
        Some(if full { Duration::ZERO } else { self.limits.age.saturating_sub(waited) })
    }

    async fn send_ahead(&self) -> Result<(), StoreError> {
        let write = self.next_write().await?;
        self.writes().extend(write.map(spawn));
        Ok(())
    }

    async fn flush(&self) -> Result<(), StoreError> {
        let write = self.next_write().await?;
        // With nothing to overlap, a write runs here, and stops exactly when its caller does.
        let overlaps = !self.writes().is_empty();
        self.writes().extend(if overlaps { write.map(spawn) } else { write });
        self.drain_to(0).await
    }

    fn discard(&self) {
        *self.buffer() = Buffer::default();
        self.writes().clear();
    }
}

/// Sets a write going. It is cancelled when the outcome is dropped.
fn spawn(mut write: Write) -> Write {
    // Tasks start in any order, so the write takes its place in the store's queue here.
    if let Some(outcome) = write.as_mut().now_or_never() {
        return Box::pin(std::future::ready(outcome));
    }
    let task = AbortOnDropHandle::new(tokio::spawn(write));
    Box::pin(async {
        task.await.unwrap_or_else(|panic| Err(StoreError::Unavailable(panic.to_string())))
    })
}

#[cfg(test)]
mod tests {
    use prism_domain::Header;

    use super::*;

    mockall::mock! {
        BlockWriter {}
        #[async_trait]
        impl BlockWriter for BlockWriter {
            async fn append(&self, segment: &Segment) -> Result<(), StoreError>;
        }
    }

    const HOUR: Duration = Duration::from_secs(3600);

    fn block(number: u64) -> BlockRows {
        BlockRows::new(Header::new(number, <_>::default(), <_>::default()))
    }

    #[test]
    fn is_due_at_any_limit() {
        let roomy = BatchLimits { blocks: 9, bytes: 1 << 20, age: HOUR, writes: 2 };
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
    async fn only_the_first_write_is_small() {
        let mut writer = MockBlockWriter::new();
        writer.expect_append().return_const(Ok(()));
        let limits = BatchLimits { bytes: block(1).weight() * 4, age: HOUR, ..<_>::default() };
        let batch = BatchService::new(Arc::new(writer), limits);
        for due in [true, false] {
            batch.push(block(1));
            assert_eq!(batch.due_in() == Some(Duration::ZERO), due);
            batch.flush().await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_flush_waits_for_what_was_sent_ahead() {
        let (mut writer, mut order) = (MockBlockWriter::new(), mockall::Sequence::new());
        for number in [1, 2, 3] {
            writer
                .expect_append()
                .withf(move |segment| segment.tip().number == number)
                .once()
                .in_sequence(&mut order)
                .return_const(Ok(()));
        }
        let batch = BatchService::new(Arc::new(writer), BatchLimits::default());
        for number in [1, 2, 3] {
            batch.push(block(number));
            batch.send_ahead().await.unwrap();
        }
        assert_eq!(batch.flush().await, Ok(()));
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
