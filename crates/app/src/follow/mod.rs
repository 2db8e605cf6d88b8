//! Keeping one network's tables equal to its chain.

mod feed;
mod follower;
mod progress;
mod registration;
mod signals;

use std::{sync::Arc, time::Duration};

pub(crate) use feed::Feed;
pub(crate) use follower::Follower;
use prism_domain::{
    Activity, ChainError, Condition, Position,
    ports::{ChainSource, NetworkRegistry, SignalSource, SourceError, SourceFault, StoreError},
};
pub(crate) use progress::{Complaints, Meter, report};
pub(crate) use registration::{ChainClaims, register};
pub(crate) use signals::Inbox;
use tokio::{sync::watch, time::sleep};

use crate::{config::Network, error::Error};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// The longest pause between the polls that settle a doubt.
const DOUBT_PAUSE: Duration = Duration::from_millis(250);

/// Where a follower stands, for whoever watches it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Progress {
    pub condition: Condition,
    /// `None` until the network is registered.
    pub position: Option<Position>,
}

impl Default for Progress {
    fn default() -> Self {
        Self { condition: Activity::Waiting.into(), position: None }
    }
}

/// When to take the next step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    Now,
    /// At the next poll or signal.
    Poll,
    /// Soon, but not on a signal: a doubt is settled by time passing.
    Doubt,
    /// After a pause that grows with each failure.
    Retry,
}

/// A network and the adapters that serve it.
#[derive(Clone)]
pub(crate) struct NetworkTask {
    pub network: Network,
    pub source: Arc<dyn ChainSource>,
    pub signals: Vec<Arc<dyn SignalSource>>,
    pub registry: Arc<dyn NetworkRegistry>,
    pub claims: ChainClaims,
    pub progress: watch::Sender<Progress>,
}

impl NetworkTask {
    /// Follows the chain until it is dropped, or meets something that only the operator can mend.
    pub(crate) async fn run(&self) -> Error {
        let inbox = Arc::new(Inbox::default());
        let listeners = self
            .signals
            .iter()
            .map(|source| signals::supervise(&**source, &inbox, self.progress.subscribe()));
        let listening = async {
            futures_util::future::join_all(listeners).await;
            std::future::pending().await
        };
        tokio::select! {
            error = self.follow(inbox.clone()) => error,
            error = listening => error,
        }
    }

    async fn follow(&self, inbox: Arc<Inbox>) -> Error {
        let mut retry = Backoff::default();
        let spec = loop {
            match register(&self.network, &*self.source, &*self.registry, &self.claims).await {
                Ok(spec) => break spec,
                Err(Error::Source(error))
                    if !matches!(error.fault, SourceFault::WrongChain { .. }) =>
                {
                    self.report_failure(error.into())
                }
                Err(Error::Store(error @ StoreError::Unavailable(_))) => {
                    self.report_failure(error.into())
                }
                Err(error) => return error,
            }
            sleep(retry.next()).await;
        };
        let store = self.registry.chain(spec.chain_id);
        let mut follower =
            Follower::new(&self.network, &spec, self.source.clone(), store, inbox.clone());
        loop {
            let (condition, pace) = follower.step().await;
            self.publish(Progress { condition, position: follower.position() });
            let poll = self.network.poll_interval;
            match pace {
                Pace::Now => retry = Backoff::default(),
                Pace::Doubt => sleep(poll.min(DOUBT_PAUSE)).await,
                Pace::Retry => sleep(retry.next()).await,
                Pace::Poll => {
                    retry = Backoff::default();
                    let _ = tokio::time::timeout(poll, inbox.woken()).await;
                }
            }
        }
    }

    fn report_failure(&self, error: ChainError) {
        self.publish(Progress { condition: failure_condition(error, None), position: None });
    }

    fn publish(&self, progress: Progress) {
        self.progress
            .send_if_modified(|current| std::mem::replace(current, progress.clone()) != progress);
    }
}

/// What to tell the operator about a failure to get `block`.
fn failure_condition(error: ChainError, block: Option<u64>) -> Condition {
    let (activity, endpoint, reason) = match error {
        ChainError::Source(SourceError { endpoint, fault }) => {
            let lasting = matches!(fault, SourceFault::Unsupported(_));
            (
                if lasting { Activity::Halted } else { Activity::Waiting },
                Some(endpoint),
                fault.to_string(),
            )
        }
        ChainError::Store(error) => (Activity::Waiting, None, error.to_string()),
    };
    Condition { activity, block, endpoint, reason: Some(reason) }
}

/// Pauses that double, up to a limit.
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) fn up_to(longest: Duration) -> Self {
        Self { next: FIRST_RETRY, longest }
    }

    pub(crate) fn next(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        pause
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(LONGEST_RETRY)
    }
}
