//! One step from the stored state towards the chain. Backfill, live following and restart are all
//! this step, repeated.

use std::{sync::Arc, time::Duration};

use prism_domain::{
    BlockNumber, ChainError, Epoch, Header, Position, Reorg, ReorgCoordinator, ReorgHandler,
    Verdict,
    internal::{
        Activity, BlockNeeds, Checkpoint, Condition, Coverage, FinalityTracker, NetworkSpec,
        NetworkStore,
    },
    ports::{
        ChainSource, EvmTransactionBatchService, Signal, SourceError, SourceFault, StoreError,
    },
};
use tokio::time::Instant;

use super::{
    Callbacks, Feed, Inbox, Polling,
    finality::{FinalityWatch, Refresh},
};
use crate::{
    BatchLimits, BatchService, NetworkMetrics, NetworkSettings, NextStep, RightOfWay,
    contracts::Writer, progress::failure_condition,
};

/// How long a backfill goes on without asking for the head again.
const HEAD_LIFETIME: Duration = Duration::from_secs(10);
/// How long full batches are written overlapping, before a step ends and finality moves.
const OVERLAP: Duration = Duration::from_secs(10);
/// A head that stands still for this long is reported.
const QUIET_CHAIN: Duration = Duration::from_secs(120);

/// A network that stores only headers leaves out final ones, if they are more than this.
const LEAST_SKIP: u64 = 128;

type Step = (Condition, NextStep);

/// What a follower works with.
#[derive(Clone)]
pub struct Wiring {
    pub source: Arc<dyn ChainSource>,
    pub store: NetworkStore,
    pub inbox: Arc<Inbox>,
    pub callbacks: Callbacks,
    pub metrics: Arc<NetworkMetrics>,
    /// Signalled as soon as blocks are committed.
    pub committed: tokio::sync::watch::Sender<()>,
    pub right_of_way: RightOfWay,
}

pub struct Follower {
    spec: NetworkSpec,
    end_block: Option<BlockNumber>,
    trail: u64,
    source: Arc<dyn ChainSource>,
    store: NetworkStore,
    batch: Arc<dyn EvmTransactionBatchService>,
    coordinator: ReorgCoordinator,
    finality: FinalityWatch,
    pub(crate) polling: Polling,
    pub(crate) feed: Feed,
    inbox: Arc<Inbox>,
    callbacks: Callbacks,
    metrics: Arc<NetworkMetrics>,
    right_of_way: RightOfWay,
    // Kept so that it can start over when the definitions change.
    demands: Demands,
    settings: NetworkSettings,
    wiring: Wiring,

    /// The revision and epoch at which the contracts' definitions were last read.
    revision: Option<(u64, Epoch)>,
    position: Option<Position>,
    /// The head that an unfinished backfill is heading for, and when it was asked.
    backfill: Option<(Header, Instant)>,
    head_moved_at: Instant,
    /// When the latest comparison began that could lead to a rollback.
    checking_since: Instant,
    /// Whether the store may still have work left over from a backfill.
    unfinished_backfill: bool,
    /// The newest reorg that the metrics have counted.
    counted: Epoch,
}

/// What the stored contracts ask of a follower.
#[derive(Clone, Copy, Default, PartialEq)]
struct Demands {
    kept: BlockNeeds,
    has_rows_below_start: bool,
}

impl Follower {
    pub fn new(network: &NetworkSettings, spec: &NetworkSpec, wiring: Wiring) -> Self {
        Self::with_demands(Demands::default(), network, spec, wiring)
    }

    fn with_demands(
        demands: Demands,
        network: &NetworkSettings,
        spec: &NetworkSpec,
        wiring: Wiring,
    ) -> Self {
        let Wiring { source, store, inbox, callbacks, metrics, committed, right_of_way } =
            wiring.clone();
        // Contracts' rows depend on the checkpoints that the write before left.
        let mut limits = BatchLimits::default();
        if demands.kept.logs {
            limits.writes = 1;
        }
        let writer = Writer {
            store: store.clone(),
            spec: spec.clone(),
            kept: demands.kept,
            children: <_>::default(),
            metrics: metrics.clone(),
            committed,
        };
        let batch = Arc::new(BatchService::new(Arc::new(writer), limits));
        let max_depth = if network.handles_reorgs { network.max_reorg_depth } else { Some(0) };
        let NetworkStore { blocks, deleter, finality, .. } = store.clone();
        let handler = ReorgHandler::new(blocks.clone(), batch.clone(), deleter, max_depth);
        let (rule, window) = (network.finality, network.window_size);
        let tracker = FinalityTracker::new(rule, window, source.clone(), blocks.clone(), finality);
        let tracker = tracker.with_rows_below_start(demands.has_rows_below_start);
        Self {
            spec: spec.clone(),
            end_block: network.end_block,
            trail: network.trail(spec.chain_id),
            coordinator: ReorgCoordinator::new(handler, blocks, source.clone(), window),
            finality: FinalityWatch::new(tracker, network.finality),
            polling: Polling::new(network.poll_interval),
            feed: Feed::new(source.clone(), spec.index.clone(), demands.kept),
            source,
            store,
            batch,
            inbox,
            callbacks,
            metrics,
            right_of_way,
            demands,
            settings: network.clone(),
            wiring,
            revision: None,
            position: None,
            backfill: None,
            head_moved_at: Instant::now(),
            checking_since: Instant::now(),
            unfinished_backfill: true,
            counted: Epoch(0),
        }
    }

    /// The stored position, as of the last step.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    /// Writes a few batches, or one rollback. Dropping it at any point loses nothing.
    pub async fn step(&mut self) -> Step {
        match self.converge().await {
            Ok(step) => step,
            Err(error) => {
                if let ChainError::Source(SourceError {
                    fault: SourceFault::RemovedLog(block),
                    ..
                }) = error
                {
                    self.coordinator.hint(Signal::RemovedLog(block));
                }
                // Whatever failed may have hidden a fork.
                self.coordinator.recheck();
                let condition =
                    self.halted().unwrap_or_else(|| failure_condition(error, self.next_block()));
                (condition, NextStep::Retry)
            }
        }
    }

    async fn converge(&mut self) -> Result<Step, ChainError> {
        let backfill = self.backfill.take().filter(|(_, asked)| asked.elapsed() < HEAD_LIFETIME);
        let (mut position, reloaded) = self.synchronize().await?;
        if position.settled_epoch < position.epoch {
            return Ok(self.settle(position.settled_epoch).await?);
        }

        let (head, asked) = match backfill.filter(|_| !reloaded) {
            Some(backfill) => backfill,
            None => {
                let head = self.poll(&position).await?;
                self.checking_since = Instant::now();
                let verdict = self.coordinator.check_head(&head).await?;
                if verdict != Verdict::Agrees {
                    return self.disagreement(verdict, &head).await;
                }
                (head, Instant::now())
            }
        };
        let last = head
            .number
            .checked_sub(self.trail)
            .map(|last| last.min(self.end_block.unwrap_or(last)));
        if self.skip_to_final(&position, &head, last).await? {
            return Ok((Activity::Backfilling.into(), NextStep::Now));
        }
        if head.number == position.next_block() {
            self.feed.already_has(std::slice::from_ref(&head));
        }
        let ingested = self.ingest(position.next_block(), last).await;
        // What came before a failure is sound, and is kept.
        self.batch.flush().await?;
        match ingested {
            Ok(Verdict::Agrees) => {}
            Ok(verdict) => return self.disagreement(verdict, &head).await,
            Err(error) => {
                self.synchronize().await?;
                return Err(error);
            }
        }
        (position.tip, position.head) = (self.coordinator.tip(), Some(head.number));
        self.position = Some(position);

        let caught_up = self.next_block() > last;
        if let Some(tip) = self.coordinator.tip()
            && self.metrics.repaired_at(tip.number, caught_up)
        {
            tracing::info!(network = %self.spec.name, tip = %tip, "reorg repaired: the new branch is stored");
        }
        let finished = self.end_block.is_some_and(|end| self.next_block() > Some(end));
        if caught_up && self.unfinished_backfill {
            self.store.head.finish_backfill().await?;
        }
        self.unfinished_backfill = !caught_up;
        let refresh = self.finality.refresh(&position, head.id(), finished, &self.polling).await?;
        match refresh {
            Refresh::Done => drop(self.synchronize().await?),
            Refresh::Disputed => self.coordinator.recheck(),
            Refresh::Needless | Refresh::Postponed => {}
        }

        let mut condition =
            Condition { reason: self.finality.trouble.clone(), ..Activity::Following.into() };
        if !caught_up {
            self.backfill = Some((head, asked));
            return Ok((Condition { activity: Activity::Backfilling, ..condition }, NextStep::Now));
        }
        if finished {
            condition.activity = Activity::Finished;
        } else if self.coordinator.tip().is_none() {
            condition = self.waiting(format!(
                "its head, {}, has not come far enough for the start block",
                head.number
            ));
        } else if self.head_moved_at.elapsed() > QUIET_CHAIN {
            condition = self.waiting(format!("its head has stayed at {} for minutes", head.number));
        }
        let owes_finality = refresh == Refresh::Postponed && self.finality.trouble.is_none();
        Ok((condition, if owes_finality { NextStep::Soon } else { NextStep::Poll }))
    }

    /// Runs the callbacks for the reorg after `settled`.
    async fn settle(&mut self, settled: Epoch) -> Result<Step, StoreError> {
        let reorg = self.store.reorgs.reorg_after(settled).await?.ok_or(StoreError::Conflict)?;
        if std::mem::replace(&mut self.counted, reorg.epoch) != reorg.epoch {
            self.metrics.reorg(&reorg);
        }
        let epoch = reorg.epoch;
        if let Some(failure) = self.callbacks.run(&self.spec, reorg).await? {
            return Ok((Condition { endpoint: None, ..self.waiting(failure) }, NextStep::Retry));
        }
        self.store.reorgs.settle(epoch).await?;
        self.synchronize().await?;
        Ok((Activity::Following.into(), NextStep::Now))
    }

    /// Leaves out old blocks, if only headers are stored. Returns whether it did.
    async fn skip_to_final(
        &mut self,
        position: &Position,
        head: &Header,
        last: Option<BlockNumber>,
    ) -> Result<bool, ChainError> {
        let is_far = |last: &BlockNumber| *last > position.next_block() + LEAST_SKIP;
        let Some(last) = last.filter(is_far).filter(|_| !self.spec.index.needs_bodies()) else {
            return Ok(false);
        };
        let headers = self.finality.tracker.skip_target(position, head.number, last, LEAST_SKIP);
        let headers = headers.await?.unwrap_or_default();
        let Some((target, above)) = headers.split_first() else { return Ok(false) };
        self.store.finality.skip_to(position.tip, target).await?;
        self.synchronize().await?;
        self.feed.already_has(above);
        Ok(true)
    }

    /// Starts over if the store calls for other rows than this follower makes.
    async fn adopt_definitions(&mut self) -> Result<(), StoreError> {
        let Coverage { network: stored, checkpoints, .. } = self.store.coverage.coverage().await?;
        let position = stored.position;
        let mut demands = Demands {
            has_rows_below_start: position.history_from < position.start_block,
            ..<_>::default()
        };
        for (contract, checkpoint) in Checkpoint::followed(&checkpoints) {
            demands.kept.logs = stored.spec.index.needs_bodies();
            demands.kept.senders |= demands.kept.logs && contract.with_sender;
            demands.has_rows_below_start |= checkpoint.start_block < position.start_block;
        }
        if (demands, &stored.spec.index) != (self.demands, &self.spec.index) {
            let fresh =
                Self::with_demands(demands, &self.settings, &stored.spec, self.wiring.clone());
            *self = Self { counted: self.counted, ..fresh };
        }
        self.revision = Some((position.revision, position.epoch));
        Ok(())
    }

    /// Reads the stored position, and starts from it afresh if it isn't where this follower left it.
    async fn synchronize(&mut self) -> Result<(Position, bool), StoreError> {
        self.batch.discard();
        let position = self.store.blocks.position().await?;
        // A restore, which takes a new epoch, can bring a revision back with other definitions.
        if self.revision != Some((position.revision, position.epoch)) {
            self.adopt_definitions().await?;
        }
        let same_epoch = self.position.is_some_and(|known| known.epoch == position.epoch);
        let reloaded = !same_epoch || position.tip != self.coordinator.tip();
        if reloaded {
            self.feed.discard();
            self.coordinator.reload(position.tip).await?;
            self.finality.forget();
            self.unfinished_backfill = true;
        }
        self.position = Some(position);
        Ok((position, reloaded))
    }

    async fn poll(&mut self, position: &Position) -> Result<Header, ChainError> {
        let head = self.polling.head(&*self.source).await?;
        if position.head != Some(head.number) {
            self.head_moved_at = Instant::now();
            self.right_of_way.claim();
            self.store.head.note_head(head.number).await?;
            self.position.insert(*position).head = Some(head.number);
        }
        for signal in self.inbox.take_hints() {
            self.coordinator.hint(signal);
        }
        // With no next block to fetch, nothing else would show that the tip was replaced.
        let next = position.next_block();
        if self.end_block.is_some_and(|end| next > end)
            || next.saturating_add(self.trail) > head.number
        {
            self.coordinator.recheck();
        }
        Ok(head)
    }

    /// Takes blocks from `first` until it is time to end the step, `last` is in, or one doesn't link.
    async fn ingest(
        &mut self,
        first: BlockNumber,
        last: Option<BlockNumber>,
    ) -> Result<Verdict, ChainError> {
        let Some(last) = last else { return Ok(Verdict::Agrees) };
        let started = Instant::now();
        for number in first..=last {
            if self.batch.due_in() == Some(Duration::ZERO) && started.elapsed() < OVERLAP {
                self.batch.send_ahead().await?;
            }
            let block = self.feed.next(number, last);
            let block = match self.batch.due_in() {
                None => block.await?,
                Some(Duration::ZERO) => break,
                Some(left) => match tokio::time::timeout(left, block).await {
                    Ok(block) => block?,
                    Err(_) => break,
                },
            };
            self.checking_since = Instant::now();
            if number == last {
                self.right_of_way.claim();
            }
            match self.coordinator.admit(&block.header).await? {
                Verdict::Agrees => self.batch.push(block),
                verdict => return Ok(verdict),
            }
        }
        Ok(Verdict::Agrees)
    }

    async fn disagreement(&mut self, verdict: Verdict, head: &Header) -> Result<Step, ChainError> {
        self.feed.discard();
        Ok(match verdict {
            Verdict::Recovered(reorg) => {
                self.metrics.durations().record(self.checking_since.elapsed());
                self.announce(&reorg);
                self.synchronize().await?;
                (Activity::Following.into(), NextStep::Now)
            }
            Verdict::Halted(_) => {
                (self.halted().unwrap_or(Activity::Halted.into()), NextStep::Poll)
            }
            Verdict::Doubtful => (
                self.waiting("it shows another branch, which is not confirmed yet".into()),
                NextStep::Doubt,
            ),
            _ => (
                self.waiting(format!("its head, {}, is behind the stored blocks", head.number)),
                NextStep::Poll,
            ),
        })
    }

    fn announce(&self, reorg: &Reorg) {
        tracing::warn!(
            network = %self.spec.name,
            fork_block = reorg.fork_block,
            depth = reorg.depth(),
            transactions = reorg.invalidated_tx_hashes.len(),
            source = %reorg.source,
            "reorg: rolled back the orphaned blocks"
        );
    }

    fn next_block(&self) -> Option<BlockNumber> {
        self.position.as_ref().map(Position::next_block)
    }

    fn waiting(&self, reason: String) -> Condition {
        Condition {
            activity: Activity::Waiting,
            block: self.next_block(),
            endpoint: Some(self.source.endpoint()),
            reason: Some(reason),
        }
    }

    fn halted(&self) -> Option<Condition> {
        let halt = self.coordinator.halt()?;
        Some(Condition {
            activity: Activity::Halted,
            ..self.waiting(halt.explain(&self.spec.name))
        })
    }
}
