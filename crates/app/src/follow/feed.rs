//! Fetching blocks concurrently, and handing them over in order.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use prism_domain::{
    BlockNumber, BlockRows, IndexSettings,
    ports::{ChainSource, SourceError, SourceFault},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

/// Enough to hide 50 ms of latency at several hundred blocks a second.
const IN_FLIGHT: usize = 64;
const HEADERS_AT_ONCE: u64 = 100;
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
    let (step, in_flight) =
        if index.needs_bodies() { (1, IN_FLIGHT) } else { (HEADERS_AT_ONCE, 2) };
    let last = *range.end();
    // Each fetch is a task of its own, so that decoding uses every core.
    let spawn = |first: u64| {
        AbortOnDropHandle::new(tokio::spawn(fetch(
            source.clone(),
            index,
            first..=last.min(first + step - 1),
        )))
    };
    let mut fetched = stream::iter(range.step_by(step as usize)).map(spawn).buffered(in_flight);
    while let Some(Ok(blocks)) = fetched.next().await {
        let blocks = match blocks {
            Ok(blocks) => blocks,
            Err(error) => return drop(deliveries.send((Err(error), None))),
        };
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
) -> Result<Vec<BlockRows>, SourceError> {
    let mut attempt = 1;
    loop {
        let started = std::time::Instant::now();
        let outcome = match index.needs_bodies() {
            true => source
                .block(*range.start())
                .await
                .map(|block| vec![BlockRows::derive(block, &index)]),
            false => source
                .headers(range.clone())
                .await
                .map(|headers| headers.into_iter().map(BlockRows::new).collect()),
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
