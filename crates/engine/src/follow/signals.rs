//! Keeping signal sources connected.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use prism_domain::ports::{Signal, SignalError, SignalSource};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{Backoff, Complaints, Progress};

/// How long a source may stay silent after polling has found a new head.
const SILENCE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Hints only name the source of a reorg, so the excess of a flood can go.
const MAX_HINTS: usize = 256;

/// Where signals wait for the follower.
#[derive(Default)]
pub struct Inbox {
    hints: Mutex<Vec<Signal>>,
    wake: Notify,
}

impl Inbox {
    pub fn push(&self, signal: Signal) {
        let mut hints = self.hints.lock().unwrap_or_else(PoisonError::into_inner);
        if signal != Signal::NewHead && hints.last() != Some(&signal) && hints.len() < MAX_HINTS {
            hints.push(signal);
        }
        self.wake.notify_one();
    }

    pub(super) fn take_hints(&self) -> Vec<Signal> {
        std::mem::take(&mut self.hints.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) async fn woken(&self) {
        self.wake.notified().await;
    }
}

/// Listens to `source` for ever, reconnecting when it fails or falls silent.
pub(crate) async fn supervise(
    source: &dyn SignalSource,
    inbox: &Inbox,
    mut progress: watch::Receiver<Progress>,
) {
    let (mut backoff, mut complaints) = (Backoff::up_to(LONGEST_PAUSE), Complaints::default());
    loop {
        let heard = AtomicU64::new(0);
        let emit = |signal| {
            heard.fetch_add(1, Ordering::Relaxed);
            inbox.push(signal);
        };
        let error = tokio::select! {
            error = source.listen(&emit) => error,
            () = silence(&heard, &mut progress) => SignalError::new("it is silent while the chain grows"),
        };
        if heard.into_inner() > 0 {
            backoff = Backoff::up_to(LONGEST_PAUSE);
        }
        if complaints.is_due(&error.to_string()) {
            tracing::warn!(socket = %source.label(), "reconnecting, and polling meanwhile: {error}");
        }
        sleep(backoff.pause()).await;
    }
}

/// Ends when the head has moved, with no signal before that move or soon after it.
async fn silence(heard: &AtomicU64, progress: &mut watch::Receiver<Progress>) {
    let head_of = |progress: &Progress| progress.position.and_then(|position| position.head);
    let _ = progress.wait_for(|now| head_of(now).is_some()).await;
    loop {
        let head = head_of(&progress.borrow());
        let before = heard.load(Ordering::Relaxed);
        let _ = progress.wait_for(|now| head_of(now) != head).await;
        sleep(SILENCE).await;
        if heard.load(Ordering::Relaxed) == before {
            return;
        }
    }
}
