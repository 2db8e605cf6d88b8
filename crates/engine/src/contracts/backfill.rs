//! Bringing one network's contracts up to its tip.

use std::{
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    ops::{Range, RangeInclusive},
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures_util::{FutureExt, future::maybe_done};
use prism_domain::{
    BlockNumber, ChainError, Name, Position,
    internal::{BatchPart, Checkpoint, Contract, ContractBatch, Emitters, NetworkStore},
    ports::{ChainSource, SourceError, StoreError},
};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Ancestors, Fetched, fetch_batch, group,
    state::{ContractState, Indexes, Task},
};
use crate::{ContractProgress, NetworkMetrics, NetworkSettings};

/// How many ranges of a group are fetched at once, and how many contracts' indexes are built.
const MOST_RANGES: usize = 4;
const MOST_BUILDS: usize = 2;
/// Contracts that fail one by one take turns, so that many make no more calls than one.
const TURN: Duration = Duration::from_secs(1);

/// Positions among the network's contracts.
type Members = Vec<usize>;
type Fetch = (RangeInclusive<BlockNumber>, Task<Result<Fetched, SourceError>>);

pub struct Backfill {
    /// As the store defines them.
    contracts: Vec<(Arc<Contract>, ContractState)>,
    network: NetworkSettings,
    source: Arc<dyn ChainSource>,
    store: NetworkStore,
    metrics: Arc<NetworkMetrics>,
    /// The ranges that each group is fetching, in order. One that fails or is cut short leaves a gap.
    queues: BTreeMap<Members, VecDeque<Fetch>>,
    last_turn: Instant,
    ancestors: Ancestors,
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    maybe_done(AbortOnDropHandle::new(tokio::spawn(work)))
}

/// `None` while it runs. A panic is a failure like any other.
fn outcome<T, E: Into<ChainError>>(task: &mut Task<Result<T, E>>) -> Option<Result<T, ChainError>> {
    Some(match Pin::new(task).take_output()? {
        Ok(outcome) => outcome.map_err(E::into),
        Err(panic) => Err(StoreError::Unavailable(panic.to_string()).into()),
    })
}

impl Backfill {
    pub fn new(
        network: &NetworkSettings,
        source: Arc<dyn ChainSource>,
        store: NetworkStore,
        metrics: Arc<NetworkMetrics>,
    ) -> Self {
        let ((contracts, queues, ancestors), last_turn) = (<_>::default(), Instant::now());
        let network = network.clone();
        Self { contracts, network, source, store, metrics, queues, last_turn, ancestors }
    }

    pub fn progress(&self) -> BTreeMap<Name, ContractProgress> {
        let contracts = self.contracts.iter();
        contracts.map(|(it, state)| (it.name.clone(), state.progress.clone())).collect()
    }

    /// Sets work going, and commits what is fetched first, unless it is `woken` before. Returns
    /// whether there was any work. Dropping it at any point loses nothing.
    pub async fn step(&mut self, woken: impl Future) -> bool {
        let mut woken = pin!(woken);
        loop {
            let position = match self.read_coverage().await {
                Ok(position) => position,
                Err(error) => {
                    self.contracts.iter_mut().for_each(|(_, state)| state.report(&error));
                    sleep(TURN).await;
                    return true;
                }
            };
            let now = Instant::now();
            let (groups, builds) = (self.start_fetches(&position, now), self.start_builds(now));
            let retries = self.contracts.iter().filter_map(|(_, state)| state.retry_at);
            let next_retry = retries.filter(|at| *at > now).min();
            if groups.is_empty() && builds == 0 && next_retry.is_none() {
                return false;
            }
            tokio::select! {
                biased;
                () = self.any_outcome(&groups) => self.take_outcomes(&groups, &position).await,
                _ = &mut woken => {}
                () = sleep_until(next_retry.unwrap_or(now)), if next_retry.is_some() => continue,
            }
            return true;
        }
    }

    async fn read_coverage(&mut self) -> Result<Position, ChainError> {
        let coverage = self.store.coverage.coverage().await?;
        let position = coverage.network.position;
        let followed: Vec<_> = Checkpoint::followed(&coverage.checkpoints).collect();
        if !followed.iter().map(|it| &it.0.name).eq(self.contracts.iter().map(|it| &it.0.name)) {
            let mut states: BTreeMap<_, _> =
                self.contracts.drain(..).map(|(it, state)| (it.name.clone(), state)).collect();
            let resume =
                |it: &Arc<Contract>| (it.clone(), states.remove(&it.name).unwrap_or_default());
            self.contracts = followed.iter().map(|it| it.0).map(resume).collect();
            self.queues.clear();
        }
        for (at, ((contract, state), (stored, checkpoint))) in
            self.contracts.iter_mut().zip(followed).enumerate()
        {
            *contract = stored.clone();
            if !state.update(contract, checkpoint, &coverage, self.network.end_block) {
                self.queues.retain(|members, _| !members.contains(&at));
            }
            if !state.missing.is_empty() {
                state.children.update(&self.store, contract, position.epoch, checkpoint).await?;
            }
        }
        Ok(position)
    }

    /// Returns the groups whose next range is on its way.
    fn start_fetches(&mut self, position: &Position, now: Instant) -> Vec<Members> {
        let needs: Vec<_> = self.contracts.iter().map(|(it, state)| state.need(it)).collect();
        let (mut earlier, mut active) = (std::mem::take(&mut self.queues), Vec::new());
        for (blocks, members) in group(&needs) {
            let mut queue = earlier.remove(&members).unwrap_or_default();
            if queue.front().is_some_and(|(range, _)| *range.start() < blocks.start) {
                queue.clear();
            }
            if members.iter().all(|at| self.contracts[*at].1.retry_at <= Some(now)) {
                self.fill_queue(&mut queue, &members, blocks, position);
                active.push(members.clone());
            }
            self.queues.insert(members, queue);
        }
        active
    }

    fn fill_queue(
        &self,
        queue: &mut VecDeque<Fetch>,
        members: &Members,
        wanted: Range<BlockNumber>,
        position: &Position,
    ) {
        let members = || members.iter().map(|at| &self.contracts[*at]);
        let Some((contract, hindmost)) = members().min_by_key(|it| it.1.missing.start) else {
            return;
        };
        // What a factory's range asks for depends on the children of the one before.
        let is_factory = matches!(contract.emitters, Emitters::Children(_));
        let depth = if is_factory || !hindmost.span.is_settled() { 1 } else { MOST_RANGES };
        let (mut first, position) = (wanted.start, *position);
        for at in 0..depth {
            let end = queue.get(at).map_or(u64::MAX, |(range, _)| *range.start()).min(wanted.end);
            if first < end {
                let range = hindmost.span.range(first, end);
                let parts = members().filter(|it| !it.1.missing.is_empty()).map(|(it, state)| {
                    let own = first.max(state.missing.start)..=state.missing.end - 1;
                    let known = state.children.children.clone();
                    BatchPart::new(it.clone(), state.generation, own, known)
                });
                let mut batch = ContractBatch::new(position.epoch, parts.collect());
                batch.end_at(*range.end());
                let source = self.source.clone();
                let fetch = spawn(async move { fetch_batch(&*source, batch, position).await });
                queue.insert(at, (range, fetch));
            }
            let Some((range, _)) = queue.get(at) else { return };
            first = range.end() + 1;
        }
    }

    /// Returns how many are under way.
    fn start_builds(&mut self, now: Instant) -> usize {
        let states = self.contracts.iter().map(|(_, state)| state);
        let mut builds = states.filter(|it| matches!(it.indexes, Indexes::Building(_))).count();
        for (contract, state) in &mut self.contracts {
            if builds < MOST_BUILDS
                && state.has_caught_up
                && !state.has_gaps
                && matches!(state.indexes, Indexes::Missing)
                && state.retry_at <= Some(now)
            {
                let (schema, contract) = (self.store.schema.clone(), contract.clone());
                let build = spawn(async move { schema.build_indexes(&contract).await });
                (state.indexes, builds) = (Indexes::Building(build), builds + 1);
            }
        }
        builds
    }

    async fn any_outcome(&mut self, groups: &[Members]) {
        poll_fn(|context| {
            let mut is_any_ready = false;
            for members in groups {
                let next = self.queues.get_mut(members).and_then(VecDeque::front_mut);
                is_any_ready |= next.is_some_and(|(_, it)| it.poll_unpin(context).is_ready());
            }
            for (_, state) in &mut self.contracts {
                if let Indexes::Building(build) = &mut state.indexes {
                    is_any_ready |= build.poll_unpin(context).is_ready();
                }
            }
            if is_any_ready { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    async fn take_outcomes(&mut self, groups: &[Members], position: &Position) {
        for members in groups {
            let Some(queue) = self.queues.get_mut(members) else { continue };
            let Some(fetched) = queue.front_mut().and_then(|(_, it)| outcome(it)) else { continue };
            let Some((asked, _)) = queue.pop_front() else { continue };
            let committed = async { self.commit(members, &asked, fetched?, position).await }.await;
            if matches!(committed, Err(ChainError::Store(_))) {
                self.queues.remove(members);
            }
            // Those that only wait for the group to reach them had no part in it.
            let had_part = |at: &&usize| self.contracts[**at].1.missing.start <= *asked.end();
            self.note(&Vec::from_iter(members.iter().filter(had_part).copied()), committed);
        }
        for at in 0..self.contracts.len() {
            let indexes = &mut self.contracts[at].1.indexes;
            let Indexes::Building(build) = indexes else { continue };
            let Some(built) = outcome(build) else { continue };
            *indexes = if built.is_ok() { Indexes::Built } else { Indexes::Missing };
            self.note(&[at], built);
        }
    }

    fn note(&mut self, members: &[usize], outcome: Result<(), ChainError>) {
        let was_alone = members.iter().any(|at| self.contracts[*at].1.is_alone());
        for at in members {
            let state = &mut self.contracts[*at].1;
            let Err(error) = &outcome else {
                state.recover();
                continue;
            };
            state.fail(error);
            if was_alone {
                self.last_turn = self.last_turn.max(Instant::now()) + TURN;
                state.retry_at = state.retry_at.max(Some(self.last_turn));
            }
        }
        // What has passed for one has probably passed for all.
        if was_alone && outcome.is_ok() {
            self.last_turn = Instant::now();
            for (_, state) in &mut self.contracts {
                state.retry_at = state.retry_at.min(Some(self.last_turn));
            }
        }
    }

    async fn commit(
        &mut self,
        members: &Members,
        asked: &RangeInclusive<BlockNumber>,
        fetched: Fetched,
        position: &Position,
    ) -> Result<(), ChainError> {
        let (batch, is_wasteful) = (&fetched.batch, members.len() > 1 && fetched.is_wasteful());
        self.ancestors.tie(batch, position, &*self.source, &self.store).await?;
        self.store.contracts.commit(batch).await?;
        self.metrics.events(batch);
        let states = members.iter().map(|at| &self.contracts[*at].1);
        let mut span =
            states.min_by_key(|it| it.missing.start).map(|it| it.span).unwrap_or_default();
        span.adjust(asked, &fetched);
        let mut parts = batch.parts.iter().peekable();
        for at in members {
            let (contract, state) = &mut self.contracts[*at];
            (state.span, state.needs_own_topics) = (span, state.needs_own_topics || is_wasteful);
            if let Some(part) = parts.next_if(|it| it.contract.name == contract.name) {
                state.progress.covered.end = part.range.end() + 1;
            }
        }
        Ok(())
    }
}
