//! The loops of one network: its follower, its contracts and its signal sources.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use prism_domain::{
    Activity, Condition, NetworkSpec,
    ports::{ChainSource, SignalSource, SourceFault, Store, StoreError},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Backoff, Callbacks, ChainClaims, Follower, Inbox, Pace, Progress, Tally, Wiring,
    failure_condition, pacing::Setbacks, persist, register, signals,
};
use crate::{
    config::Network,
    contracts::{CatchUp, Tracked},
    error::Error,
    replica::Tenure,
};

/// The pause between the polls that settle a doubt, unless it lasts.
const DOUBT_PAUSE: Duration = Duration::from_millis(250);
const SOON: Duration = Duration::from_millis(600);
/// How often a long step's commits are shown.
const INTERIM: Duration = Duration::from_millis(500);
/// For what no doorbell announces, such as a reindex.
const CONTRACT_POLL: Duration = Duration::from_secs(2);

/// A network and the adapters that serve it.
#[derive(Clone)]
pub(crate) struct NetworkTask {
    pub network: Network,
    pub source: Arc<dyn ChainSource>,
    pub signals: Vec<Arc<dyn SignalSource>>,
    pub store: Arc<dyn Store>,
    pub tenure: Tenure,
    pub callbacks: Callbacks,
    pub tally: Arc<Tally>,
    pub claims: ChainClaims,
    pub progress: watch::Sender<Progress>,
    /// Rung after each commit.
    pub doorbell: watch::Sender<()>,
}

impl NetworkTask {
    /// Follows the chain whenever this instance has the lease, until it is dropped or meets
    /// something that only the operator can mend.
    pub(crate) async fn run(&self) -> Result<Infallible, Error> {
        let own = |store| async move {
            let fenced = Self { store, ..self.clone() };
            fenced.reset();
            tokio::select! {
                outcome = fenced.work() => outcome,
                never = persist(&self.network.name, &*fenced.store, &self.progress) => match never {},
            }
        };
        self.tenure.serve(own, || self.stand_by()).await
    }

    /// Forgets what an earlier owner had reached.
    pub(crate) fn reset(&self) {
        self.progress.send_modify(|progress| {
            *progress =
                Progress { streams: std::mem::take(&mut progress.streams), ..<_>::default() }
        });
    }

    /// Says that it has stopped, unless it had come to an end by itself.
    pub(crate) async fn sign_off(&self) {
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

    async fn work(&self) -> Result<Infallible, Error> {
        let (spec, inbox) = (self.register().await?, Arc::new(Inbox::default()));
        let listeners = self
            .signals
            .iter()
            .map(|source| signals::supervise(&**source, &inbox, self.progress.subscribe()));
        let contracts = self
            .network
            .contracts
            .iter()
            .map(|contract| self.catch_up(&spec, Tracked::new(contract, spec.chain_id)));
        Ok(tokio::join!(
            self.follow(&spec, inbox.clone()),
            join_all(listeners),
            join_all(contracts)
        )
        .0)
    }

    async fn register(&self) -> Result<NetworkSpec, Error> {
        let mut retry = Backoff::default();
        loop {
            let error =
                match register(&self.network, &*self.source, &*self.store, &self.claims).await {
                    Err(Error::Source(error))
                        if !matches!(error.fault, SourceFault::WrongChain { .. }) =>
                    {
                        error.into()
                    }
                    Err(Error::Store(error @ StoreError::Unavailable(_))) => error.into(),
                    outcome => return outcome,
                };
            self.publish(failure_condition(error, None), None);
            sleep(retry.next()).await;
        }
    }

    async fn follow(&self, spec: &NetworkSpec, inbox: Arc<Inbox>) -> Infallible {
        let wiring = Wiring {
            source: self.source.clone(),
            store: self.store.chain(spec.chain_id),
            inbox: inbox.clone(),
            callbacks: self.callbacks.clone(),
            tally: self.tally.clone(),
            doorbell: self.doorbell.clone(),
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
        let mut earlier = None;
        loop {
            sleep(INTERIM).await;
            if let Ok(position) = self.store.chain(spec.chain_id).position().await
                && earlier
                    .replace(position.next_block())
                    .is_some_and(|it| it < position.next_block())
            {
                self.publish(Activity::Backfilling.into(), Some(position));
            }
        }
    }

    async fn catch_up(&self, spec: &NetworkSpec, tracked: Tracked) {
        let name = tracked.contract.name.clone();
        let mut worker = CatchUp::new(
            tracked,
            self.network.end_block,
            self.source.clone(),
            self.store.chain(spec.chain_id),
            self.tally.clone(),
        );
        let (mut doorbell, mut progress, mut retry) =
            (self.doorbell.subscribe(), self.progress.subscribe(), Backoff::default());
        loop {
            // The node of a halted network may be on another chain altogether.
            let _ = progress
                .wait_for(|now| {
                    now.position.is_some_and(|at| at.tip.is_some())
                        && now.follower.activity != Activity::Halted
                })
                .await;
            doorbell.mark_unchanged();
            let (state, pace) = worker.step().await;
            self.progress.send_if_modified(|progress| {
                progress.contracts.insert(name.clone(), state.clone()) != Some(state)
            });
            if pace == Pace::Retry {
                sleep(retry.next()).await;
                continue;
            }
            retry = Backoff::default();
            match pace {
                Pace::Now => self.doorbell.send_replace(()),
                _ => drop(timeout(CONTRACT_POLL, doorbell.changed()).await),
            }
        }
    }

    fn publish(&self, condition: Condition, position: Option<prism_domain::Position>) {
        self.progress.send_if_modified(|progress| {
            if progress.position != position {
                self.doorbell.send_replace(());
            }
            let changed = (&progress.follower, progress.position) != (&condition, position);
            (progress.follower, progress.position) = (condition, position);
            changed
        });
    }
}
