//! The loops of one network: its follower, its backfill and its signal sources.

mod registration;
mod standby;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::{join, join_all};
use prism_domain::{
    internal::{Activity, Condition, NetworkSpec, Store},
    ports::{ChainSource, SignalSource, SourceFault, StoreError},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub use self::registration::{ChainClaims, StartError, register, resolve};
use crate::{
    Backfill, Backoff, Callbacks, Follower, Inbox, NetworkMetrics, NetworkSettings, Pace, Progress,
    Tenure, Wiring, follow::supervise, pacing::Setbacks, progress::failure_condition,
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
}

impl NetworkTask {
    /// Follows the chain whenever this instance has the lease, until it is dropped or meets
    /// something that only the operator can mend.
    pub async fn run(&self) -> Result<Infallible, StartError> {
        let own = |store| async move {
            let fenced = Self { store, ..self.clone() };
            fenced.reset();
            tokio::select! {
                outcome = fenced.work() => outcome,
                never = fenced.report() => match never {},
            }
        };
        self.tenure.serve(own, || self.stand_by()).await
    }

    /// Forgets what an earlier owner had reached.
    pub fn reset(&self) {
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

    async fn work(&self) -> Result<Infallible, StartError> {
        let (spec, inbox) = (self.register().await?, Arc::new(Inbox::default()));
        let listen = |source| supervise(source, &inbox, self.progress.subscribe());
        let others =
            join(join_all(self.signals.iter().map(Arc::as_ref).map(listen)), self.backfill(&spec));
        Ok(join(self.follow(&spec, inbox.clone()), others).await.0)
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

    async fn register(&self) -> Result<NetworkSpec, StartError> {
        let mut retry = Backoff::default();
        loop {
            let error =
                match register(&self.network, &*self.source, &*self.store, &self.claims).await {
                    Err(StartError::Source(error))
                        if !matches!(error.fault, SourceFault::WrongChain { .. }) =>
                    {
                        error.into()
                    }
                    Err(StartError::Store(error @ StoreError::Unavailable(_))) => error.into(),
                    outcome => return outcome,
                };
            self.publish(failure_condition(error, None), None);
            sleep(retry.pause()).await;
        }
    }

    async fn follow(&self, spec: &NetworkSpec, inbox: Arc<Inbox>) -> Infallible {
        let wiring = Wiring {
            source: self.source.clone(),
            store: self.store.chain(spec.chain_id),
            inbox: inbox.clone(),
            callbacks: self.callbacks.clone(),
            metrics: self.metrics.clone(),
            committed: self.committed.clone(),
        };
        let (mut follower, mut setbacks) =
            (Follower::new(&self.network, spec, wiring), Setbacks::default());
        loop {
            let before = follower.position().map(|position| position.tip);
            let (condition, pace) = tokio::select! {
                step = follower.step() => step,
                never = self.publish_commits(spec) => match never {},
            };
            self.publish(condition, follower.position());
            let has_moved = before != follower.position().map(|position| position.tip);
            if has_moved || !matches!(pace, Pace::Doubt | Pace::Retry) {
                setbacks = Setbacks::default();
            }
            let (fetches, polling) = (follower.feed.take_fetches(), &mut follower.polling);
            let pause = match pace {
                Pace::Now => continue,
                Pace::Doubt => setbacks.pause(fetches).max(polling.short_pause(DOUBT_PAUSE)),
                Pace::Retry => setbacks.pause(fetches),
                Pace::Soon => polling.short_pause(SOON),
                Pace::Poll => polling.pause(),
            };
            if matches!(pace, Pace::Doubt | Pace::Retry) {
                sleep(pause).await;
            } else if timeout(pause, inbox.woken()).await.is_ok() {
                polling.signalled();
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
        let mut backfill =
            Backfill::new(&self.network, spec.chain_id, source, store, self.metrics.clone());
        let (mut committed, mut progress) = (self.committed.subscribe(), self.progress.subscribe());
        while !self.network.contracts.is_empty() {
            // The node of a halted network may be on another chain altogether.
            let may_work = |now: &Progress| {
                now.position.is_some_and(|at| at.tip.is_some())
                    && now.follower.activity != Activity::Halted
            };
            let _ = progress.wait_for(may_work).await;
            committed.mark_unchanged();
            let had_work = backfill.step(timeout(CONTRACT_POLL, committed.changed())).await;
            let contracts = backfill.progress();
            let is_news = self.progress.send_if_modified(|progress| {
                std::mem::replace(&mut progress.contracts, contracts) != progress.contracts
            });
            if is_news {
                self.committed.send_replace(());
            } else if !had_work {
                let _ = timeout(CONTRACT_POLL, committed.changed()).await;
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
