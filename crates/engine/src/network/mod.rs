//! The loops of one network: its follower, its backfill, its history, its tokens, its derived tables,
//! its pruning and its signal sources.

mod derived;
mod history;
mod pruning;
mod registration;
mod standby;
mod tokens;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use prism_domain::{
    internal::{Activity, Condition, NetworkSpec, Readers, Registration, Store, StoreIdentity},
    ports::{ChainSource, SignalSource, SourceFault, StoreError},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub use self::registration::{ChainClaims, StartError, register, registration, resolve};
use crate::{
    Backfill, Backoff, Callbacks, Follower, Inbox, NetworkMetrics, NetworkSettings, NextStep,
    Progress, RightOfWay, Tenure, Wiring, follow::supervise, pacing::Setbacks,
    progress::failure_condition, waiting::Lull,
};

/// How often the condition is stored again, which shows that the process is alive.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// The pause between the polls that settle a doubt, unless it lasts.
const DOUBT_PAUSE: Duration = Duration::from_millis(250);
const SOON: Duration = Duration::from_millis(600);
/// How often a long step's commits are shown.
const INTERIM: Duration = Duration::from_millis(500);
/// For what no commit announces, such as a reindex.
const CONTRACT_POLL: Duration = Duration::from_secs(2);
const RESTORE_POLL: Duration = Duration::from_secs(2);

/// What this instance's config was registered as, once it has been.
type Registered = watch::Receiver<Option<NetworkSpec>>;

async fn await_spec(mut registered: Registered) -> NetworkSpec {
    let spec = registered.wait_for(Option::is_some).await.ok().and_then(|spec| spec.clone());
    match spec {
        Some(spec) => spec,
        None => std::future::pending().await,
    }
}

/// The node of a halted network may be on another chain altogether.
fn may_fill(now: &Progress) -> bool {
    now.position.is_some_and(|at| at.tip.is_some()) && now.follower.activity != Activity::Halted
}

/// A network and the adapters that serve it.
#[derive(Clone)]
pub struct NetworkTask {
    pub network: NetworkSettings,
    pub source: Arc<dyn ChainSource>,
    pub signals: Vec<Arc<dyn SignalSource>>,
    pub store: Arc<dyn Store>,
    pub tenure: Tenure,
    pub callbacks: Callbacks,
    pub metrics: Arc<NetworkMetrics>,
    pub claims: ChainClaims,
    pub progress: watch::Sender<Progress>,
    /// Signalled after each commit.
    pub committed: watch::Sender<()>,
    /// Those of the present config. A reload changes them, and may leave the network running.
    pub readers: watch::Sender<Readers>,
}

impl NetworkTask {
    /// Follows the chain whenever this instance has the lease, until it is dropped or meets
    /// something that only the operator can mend.
    pub async fn run(&self) -> Result<Infallible, StartError> {
        let registered = watch::Sender::new(None);
        let own = |store| {
            let registered = registered.subscribe();
            async move {
                let fenced = Self { store, ..self.clone() };
                fenced.reset();
                tokio::select! {
                    never = fenced.work(registered) => never,
                    never = fenced.report() => never,
                    never = fenced.derive() => never,
                }
            }
        };
        tokio::select! {
            outcome = self.keep_registered(&registered) => outcome,
            never = self.tenure.serve(own, || self.stand_by(registered.subscribe())) => match never {},
        }
    }

    /// Any instance applies its config, whether or not it follows the network. It does so once, so
    /// that it undoes nothing that an operator does later, and again only after a restore.
    async fn keep_registered(
        &self,
        registered: &watch::Sender<Option<NetworkSpec>>,
    ) -> Result<Infallible, StartError> {
        loop {
            let is_repeated = registered.borrow().is_some();
            let (wanted, store) = self.register(is_repeated).await?;
            registered.send_replace(Some(wanted.spec.clone()));
            self.committed.send_replace(());
            let mut lull = Lull::new(&self.committed);
            loop {
                lull.pause(RESTORE_POLL).await;
                if self.store.identity().await.is_ok_and(|now| now != store) {
                    break;
                }
                // The follower reports a database that is down.
                let _ = self.store.reconcile(&wanted).await;
            }
        }
    }

    /// Forgets what an earlier owner had reached.
    fn reset(&self) {
        self.progress.send_modify(|progress| {
            *progress =
                Progress { streams: std::mem::take(&mut progress.streams), ..<_>::default() }
        });
    }

    /// Says that it has stopped, unless it had come to an end by itself.
    pub async fn sign_off(&self) {
        self.progress.send_modify(|progress| {
            if !matches!(progress.condition().activity, Activity::Halted | Activity::Finished) {
                progress.follower = Activity::Stopped.into();
            }
        });
        let condition = self.progress.borrow().condition();
        if let Some(store) = self.tenure.store() {
            let _ = store.report(&self.network.name, &condition).await;
        }
    }

    async fn work(&self, registered: Registered) -> Infallible {
        let (spec, inbox) = (await_spec(registered).await, Arc::new(Inbox::default()));
        if let Some(missed) =
            spec.chain_id.untraced_value().filter(|_| spec.index.needs_transfers())
        {
            tracing::warn!(network = %spec.name, "on this chain, `native_transfers` misses {missed}");
        }
        let right_of_way = RightOfWay::default();
        let listen = |source| supervise(source, &inbox, self.progress.subscribe());
        let signals = join_all(self.signals.iter().map(Arc::as_ref).map(listen));
        tokio::join!(
            self.follow(&spec, inbox.clone(), &right_of_way),
            signals,
            self.backfill(&spec),
            self.fill_history(&spec, &right_of_way),
            self.read_tokens(&spec),
            self.keep_pruned()
        )
        .0
    }

    /// Keeps the stored condition up to date.
    async fn report(&self) -> Infallible {
        let mut progress = self.progress.subscribe();
        loop {
            let condition = progress.borrow().condition();
            // The follower reports a database that is down.
            let _ = self.store.report(&self.network.name, &condition).await;
            let _ = timeout(HEARTBEAT, progress.wait_for(|now| now.condition() != condition)).await;
        }
    }

    /// With the store that it was registered in.
    async fn register(
        &self,
        is_repeated: bool,
    ) -> Result<(Registration, StoreIdentity), StartError> {
        let mut retry = Backoff::default();
        loop {
            let attempt = async {
                let store = self.store.identity().await?;
                Ok((
                    register(&self.network, &*self.source, &*self.store, &self.claims, is_repeated)
                        .await?,
                    store,
                ))
            };
            let error = match attempt.await {
                Err(StartError::Source(error))
                    if !matches!(error.fault, SourceFault::WrongChain { .. }) =>
                {
                    error.into()
                }
                Err(StartError::Store(
                    error @ (StoreError::Unavailable(_) | StoreError::Conflict),
                )) => error.into(),
                outcome => return outcome,
            };
            if self.tenure.lease().is_some() {
                self.publish(failure_condition(error, None), None);
            }
            sleep(retry.pause()).await;
        }
    }

    async fn follow(
        &self,
        spec: &NetworkSpec,
        inbox: Arc<Inbox>,
        right_of_way: &RightOfWay,
    ) -> Infallible {
        let wiring = Wiring {
            source: self.source.clone(),
            store: self.store.chain(spec.chain_id),
            inbox: inbox.clone(),
            callbacks: self.callbacks.clone(),
            metrics: self.metrics.clone(),
            committed: self.committed.clone(),
            right_of_way: right_of_way.clone(),
        };
        let (mut follower, mut setbacks) =
            (Follower::new(&self.network, spec, wiring), Setbacks::default());
        loop {
            let before = follower.position().map(|position| position.tip);
            let (condition, next_step) = tokio::select! {
                step = follower.step() => step,
                never = self.publish_commits(spec) => match never {},
            };
            self.publish(condition, follower.position());
            let has_moved = before != follower.position().map(|position| position.tip);
            if has_moved || !matches!(next_step, NextStep::Doubt | NextStep::Retry) {
                setbacks = Setbacks::default();
            }
            let (fetches, polling) = (follower.feed.take_fetches(), &mut follower.polling);
            let pause = match next_step {
                NextStep::Now => continue,
                NextStep::Doubt => setbacks.pause(fetches).max(polling.short_pause(DOUBT_PAUSE)),
                NextStep::Retry => setbacks.pause(fetches),
                NextStep::Soon => polling.short_pause(SOON),
                NextStep::Poll => polling.pause(),
            };
            if matches!(next_step, NextStep::Doubt | NextStep::Retry) {
                sleep(pause).await;
            } else if timeout(pause, inbox.woken()).await.is_ok() {
                polling.signalled();
                right_of_way.claim();
            }
        }
    }

    /// A step of a backfill commits many times before it ends.
    async fn publish_commits(&self, spec: &NetworkSpec) -> Infallible {
        let (blocks, mut earlier) = (self.store.chain(spec.chain_id).blocks, None);
        loop {
            sleep(INTERIM).await;
            let Ok(position) = blocks.position().await else { continue };
            if earlier.replace(position.next_block()).is_some_and(|it| it < position.next_block()) {
                self.publish(Activity::Backfilling.into(), Some(position));
            }
        }
    }

    async fn backfill(&self, spec: &NetworkSpec) {
        let (source, store) = (self.source.clone(), self.store.chain(spec.chain_id));
        let mut backfill = Backfill::new(&self.network, source, store, self.metrics.clone());
        let (mut committed, mut progress) = (self.committed.subscribe(), self.progress.subscribe());
        let mut lull = Lull::new(&self.committed);
        loop {
            let _ = progress.wait_for(may_fill).await;
            committed.mark_unchanged();
            let had_work = backfill.step(timeout(CONTRACT_POLL, committed.changed())).await;
            let contracts = backfill.progress();
            let has_none = contracts.is_empty();
            let is_news = self.progress.send_if_modified(|progress| {
                std::mem::replace(&mut progress.contracts, contracts) != progress.contracts
            });
            if is_news {
                self.committed.send_replace(());
            } else if has_none {
                lull.pause(CONTRACT_POLL).await;
            } else if !had_work {
                tokio::select! { () = lull.pause(CONTRACT_POLL) => {}, _ = committed.changed() => {} }
            }
        }
    }

    fn publish(&self, condition: Condition, position: Option<prism_domain::Position>) {
        self.progress.send_if_modified(|progress| {
            if progress.position != position {
                self.committed.send_replace(());
            }
            let changed = (&progress.follower, progress.position) != (&condition, position);
            (progress.follower, progress.position) = (condition, position);
            changed
        });
    }
}
