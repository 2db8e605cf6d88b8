//! Fetching blocks concurrently, and handing them over in order.

use std::{
    collections::VecDeque,
    convert::Infallible,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesOrdered};
use prism_domain::{
    BlockNumber, BlockRows, Header,
    internal::{BlockNeeds, BlockRequest, IndexSettings},
    ports::{ChainSource, SourceError, SourceFault},
};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::lookahead::{Lookahead, ReplyBytes};

const HEADERS_AT_ONCE: u64 = 100;
const HEADER_FETCHES: usize = 2;
/// The weight of fetched blocks that may wait for room in the batch.
const BUFFER_BYTES: usize = 6 << 20;
/// Blocks that have waited this long behind one that fails may be orphans by now.
const SHELF_LIFE: Duration = Duration::from_secs(10);

type Delivery = (Result<BlockRows, SourceError>, Option<OwnedSemaphorePermit>);
type Fetched = Result<(Vec<BlockRows>, ReplyBytes), SourceError>;

pub(crate) struct Feed {
    fetcher: Fetcher,
    /// The next blocks, where their headers are known and are all that is stored of them.
    known: VecDeque<Header>,
    run: Option<Run>,
}

#[derive(Clone)]
struct Fetcher {
    source: Arc<dyn ChainSource>,
    index: IndexSettings,
    needs: BlockNeeds,
    fetches: Arc<AtomicU32>,
}

/// A range being fetched in the background. After a failure it waits to be asked again, and keeps
/// what it has fetched beyond.
struct Run {
    undelivered: RangeInclusive<BlockNumber>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    has_failed: bool,
    asked_again: Arc<Notify>,
    _task: AbortOnDropHandle<Option<Infallible>>,
}

impl Feed {
    pub(crate) fn new(
        source: Arc<dyn ChainSource>,
        index: IndexSettings,
        needs: BlockNeeds,
    ) -> Self {
        Self {
            fetcher: Fetcher { source, index, needs, fetches: Arc::default() },
            known: VecDeque::new(),
            run: None,
        }
    }

    /// Spares the calls for these consecutive blocks, if only headers are stored.
    pub(crate) fn already_has(&mut self, headers: &[Header]) {
        if !self.fetcher.index.needs_bodies() {
            (self.known, self.run) = (headers.iter().cloned().collect(), None);
        }
    }

    /// The rows of block `number`. Those up to `last` are fetched meanwhile. Safe to cancel.
    pub(crate) async fn next(
        &mut self,
        number: BlockNumber,
        last: BlockNumber,
    ) -> Result<BlockRows, SourceError> {
        self.run.take_if(|run| {
            *run.undelivered.start() != number
                || run.undelivered.is_empty()
                || (run.has_failed && *run.undelivered.end() > last)
        });
        if let Some(header) = self.known.pop_front_if(|header| header.number == number) {
            return Ok(BlockRows::new(header));
        }
        self.known.clear();
        let run = self.run.get_or_insert_with(|| {
            let ((sender, deliveries), asked_again) = (mpsc::unbounded_channel(), Arc::default());
            let work = self.fetcher.clone().run(number..=last, sender, Arc::clone(&asked_again));
            let _task = AbortOnDropHandle::new(tokio::spawn(work));
            Run { undelivered: number..=last, deliveries, has_failed: false, asked_again, _task }
        });
        if std::mem::take(&mut run.has_failed) {
            run.asked_again.notify_one();
        }
        let Some((rows, _room)) = run.deliveries.recv().await else {
            self.run = None;
            let fault = SourceFault::Unavailable("the fetch panicked".into());
            return Err(SourceError { endpoint: self.fetcher.source.endpoint(), fault });
        };
        match rows {
            Ok(_) => drop(run.undelivered.next()),
            Err(_) => run.has_failed = true,
        }
        rows
    }

    /// Stops fetching, and drops what was fetched ahead.
    pub(crate) fn discard(&mut self) {
        (self.known, self.run) = (VecDeque::new(), None);
    }

    /// How many fetches have begun since this was last asked, repeats aside.
    pub(crate) fn take_fetches(&self) -> u32 {
        self.fetcher.fetches.swap(0, Ordering::Relaxed)
    }
}

impl Fetcher {
    async fn run(
        self,
        range: RangeInclusive<BlockNumber>,
        deliveries: mpsc::UnboundedSender<Delivery>,
        asked_again: Arc<Notify>,
    ) -> Option<Infallible> {
        let room = Arc::new(Semaphore::new(BUFFER_BYTES));
        let step = if self.index.needs_bodies() { 1 } else { HEADERS_AT_ONCE };
        let (mut next, last) = range.into_inner();
        let (mut in_flight, mut lookahead) = (FuturesOrdered::new(), Lookahead::default());
        let mut recovered_at = None;
        loop {
            let most = if self.index.needs_bodies() { lookahead.blocks() } else { HEADER_FETCHES };
            while in_flight.len() < most && next <= last {
                let (fetcher, range) = (self.clone(), next..=last.min(next + step - 1));
                next = range.end() + 1;
                self.fetches.fetch_add(1, Ordering::Relaxed);
                // Each fetch is a task of its own, so that decoding uses every core.
                in_flight.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
                    let outcome = fetcher.fetch(range.clone()).await;
                    (range, outcome, Instant::now())
                })));
            }
            let (range, mut outcome, mut ended_at) = in_flight.next().await?.ok()?;
            let mut failing_since = None;
            let (blocks, size) = loop {
                let error = match outcome {
                    Ok(fetched) => break fetched,
                    Err(error) => error,
                };
                failing_since.get_or_insert_with(Instant::now);
                // A failure from before the last recovery was part of the same trouble.
                if recovered_at.is_none_or(|recovered_at| recovered_at < ended_at) {
                    deliveries.send((Err(error), None)).ok()?;
                    asked_again.notified().await;
                }
                (outcome, ended_at) = (self.fetch(range.clone()).await, Instant::now());
            };
            if let Some(since) = failing_since {
                recovered_at = Some(ended_at);
                if since.elapsed() > SHELF_LIFE {
                    (in_flight, next) = (FuturesOrdered::new(), range.end() + 1);
                }
            }
            lookahead.observe(size);
            for rows in blocks {
                let permit =
                    room.clone().acquire_many_owned(rows.weight().min(BUFFER_BYTES) as u32).await;
                deliveries.send((Ok(rows), permit.ok())).ok()?;
            }
        }
    }

    /// One whole block or, if the tables need no more, some headers.
    async fn fetch(&self, range: RangeInclusive<BlockNumber>) -> Fetched {
        if !self.index.needs_bodies() {
            let headers = self.source.headers(range).await?;
            return Ok((headers.into_iter().map(BlockRows::new).collect(), ReplyBytes::default()));
        }
        let (number, with_transfers) = (*range.start(), self.index.needs_transfers());
        let request = BlockRequest { number, with_transfers, is_history: false };
        let block = self.source.requested_block(request).await?;
        let size = ReplyBytes::of(&block);
        Ok((vec![self.index.select(block, self.needs)], size))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use async_trait::async_trait;
    use prism_domain::{
        B256, Block, BlockRef, ChainId, FinalityTag, Transaction, ports::ChainHeaders,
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
            let mut feed =
                Feed::new(source.clone(), IndexSettings::default(), BlockNeeds::default());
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
