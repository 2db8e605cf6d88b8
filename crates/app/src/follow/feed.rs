//! Fetching blocks concurrently, and handing them over in order.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesOrdered};
use prism_domain::{
    BlockNumber, BlockRows, IndexSettings,
    ports::{ChainSource, SourceError, SourceFault},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::lookahead::{Lookahead, ReplyBytes};

const HEADERS_AT_ONCE: u64 = 100;
const HEADER_FETCHES: usize = 2;
/// The weight of fetched blocks that may wait for room in the batch.
const BUFFER_BYTES: usize = 6 << 20;
/// A block that fails this often ends the run, and what was fetched beyond it is lost.
const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(15);

type Delivery = (Result<BlockRows, SourceError>, Option<OwnedSemaphorePermit>);

pub(crate) struct Feed {
    source: Arc<dyn ChainSource>,
    index: IndexSettings,
    run: Option<Run>,
}

/// A range being fetched in the background.
struct Run {
    undelivered: RangeInclusive<BlockNumber>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    pub(crate) fn new(source: Arc<dyn ChainSource>, index: IndexSettings) -> Self {
        Self { source, index, run: None }
    }

    /// The rows of block `number`. Those up to `last` are fetched meanwhile. Safe to cancel.
    pub(crate) async fn next(
        &mut self,
        number: BlockNumber,
        last: BlockNumber,
    ) -> Result<BlockRows, SourceError> {
        self.run.take_if(|run| run.undelivered.is_empty() || *run.undelivered.start() != number);
        let run = self.run.get_or_insert_with(|| {
            let (sender, deliveries) = mpsc::unbounded_channel();
            let task =
                tokio::spawn(fetch_range(self.source.clone(), self.index, number..=last, sender));
            Run { undelivered: number..=last, deliveries, _task: AbortOnDropHandle::new(task) }
        });
        let delivery = run.deliveries.recv().await.map(|(rows, _room)| rows);
        run.undelivered.next();
        let failed = || SourceError {
            endpoint: self.source.endpoint(),
            fault: SourceFault::Unavailable("the fetch panicked".into()),
        };
        delivery.unwrap_or_else(|| Err(failed())).inspect_err(|_| self.run = None)
    }

    /// Stops fetching, and drops what was fetched ahead.
    pub(crate) fn discard(&mut self) {
        self.run = None;
    }
}

async fn fetch_range(
    source: Arc<dyn ChainSource>,
    index: IndexSettings,
    range: RangeInclusive<BlockNumber>,
    deliveries: mpsc::UnboundedSender<Delivery>,
) {
    let room = Arc::new(Semaphore::new(BUFFER_BYTES));
    let step = if index.needs_bodies() { 1 } else { HEADERS_AT_ONCE };
    let last = *range.end();
    // Each fetch is a task of its own, so that decoding uses every core.
    let spawn = |first: u64| {
        AbortOnDropHandle::new(tokio::spawn(fetch(
            source.clone(),
            index,
            first..=last.min(first + step - 1),
        )))
    };
    let mut fetches = range.step_by(step as usize).map(spawn);
    let (mut in_flight, mut lookahead) = (FuturesOrdered::new(), Lookahead::default());
    loop {
        let most = if index.needs_bodies() { lookahead.blocks() } else { HEADER_FETCHES };
        in_flight.extend(fetches.by_ref().take(most.saturating_sub(in_flight.len())));
        let (blocks, size) = match in_flight.next().await {
            Some(Ok(Ok(fetched))) => fetched,
            Some(Ok(Err(error))) => return drop(deliveries.send((Err(error), None))),
            Some(Err(_)) | None => return,
        };
        lookahead.observe(size);
        for rows in blocks {
            let permit =
                room.clone().acquire_many_owned(rows.weight().min(BUFFER_BYTES) as u32).await;
            if deliveries.send((Ok(rows), permit.ok())).is_err() {
                return;
            }
        }
    }
}

/// One whole block or, if `index` needs no more, some headers.
async fn fetch(
    source: Arc<dyn ChainSource>,
    index: IndexSettings,
    range: RangeInclusive<BlockNumber>,
) -> Result<(Vec<BlockRows>, ReplyBytes), SourceError> {
    let mut attempt = 1;
    loop {
        let started = std::time::Instant::now();
        let outcome = match index.needs_bodies() {
            true => source.block(*range.start()).await.map(|block| {
                let size = ReplyBytes::of(&block);
                (vec![BlockRows::derive(block, &index)], size)
            }),
            false => source.headers(range.clone()).await.map(|headers| {
                (headers.into_iter().map(BlockRows::new).collect(), ReplyBytes::default())
            }),
        };
        // A slow failure is reported at once, so that the operator hears of it.
        let last_attempt = attempt == ATTEMPTS || started.elapsed() > Duration::from_secs(1);
        match outcome {
            Err(error) if !last_attempt && !matches!(error.fault, SourceFault::RemovedLog(_)) => {
                tokio::time::sleep(RETRY_PAUSE * attempt).await
            }
            outcome => return outcome,
        }
        attempt += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use async_trait::async_trait;
    use prism_domain::{
        B256, Block, BlockRef, ChainId, FinalityTag, Header, Transaction, ports::ChainHeaders,
    };

    use super::*;

    /// Answers after a second, with blocks whose one transaction has this much input.
    #[derive(Default)]
    struct Slow {
        input: prism_domain::Bytes,
        open: AtomicUsize,
        most_open: AtomicUsize,
    }

    #[async_trait]
    impl ChainHeaders for Slow {
        async fn headers(&self, _: RangeInclusive<u64>) -> Result<Vec<Header>, SourceError> {
            unreachable!()
        }

        async fn serves(&self, _: BlockRef) -> Result<bool, SourceError> {
            unreachable!()
        }
    }

    #[async_trait]
    impl ChainSource for Slow {
        async fn block(&self, number: BlockNumber) -> Result<Block, SourceError> {
            self.most_open.fetch_max(self.open.fetch_add(1, Relaxed) + 1, Relaxed);
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.open.fetch_sub(1, Relaxed);
            let mut transaction = Transaction::new(0, B256::ZERO);
            transaction.input = Some(self.input.clone());
            Ok(Block::new(Header::new(number, B256::ZERO, B256::ZERO), vec![transaction], vec![]))
        }

        async fn identify(&self, _: Option<ChainId>) -> Result<ChainId, SourceError> {
            unreachable!()
        }

        async fn head(&self) -> Result<Header, SourceError> {
            unreachable!()
        }

        async fn tagged(&self, _: FinalityTag) -> Result<Option<BlockRef>, SourceError> {
            unreachable!()
        }

        fn endpoint(&self) -> String {
            unreachable!()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn fetches_fewer_blocks_at_once_the_larger_they_are() {
        // Input is twice as long in hex, and 56 MiB of replies may be on their way.
        for (input, concurrency) in [(0, 64), (300_000, 64), (5_000_000, 5), (40_000_000, 2)] {
            let source = Arc::new(Slow { input: vec![0; input].into(), ..Slow::default() });
            let mut feed = Feed::new(source.clone(), IndexSettings::default());
            for number in 0..400 {
                if number == 100 {
                    // The first calls were made before any block had shown its size.
                    source.most_open.store(0, Relaxed);
                }
                assert_eq!(feed.next(number, 1_000).await.unwrap().header.number, number);
            }
            assert_eq!(source.most_open.load(Relaxed), concurrency, "{input} bytes of input");
        }
    }
}
