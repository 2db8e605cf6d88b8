//! Doing a duty exactly while this instance has its lease.

use std::{
    collections::BTreeMap, convert::Infallible, future::poll_fn, pin::pin, sync::Arc, task::Poll,
};

use prism_domain::internal::{Duty, Lease, Membership, Store};
use tokio::{sync::watch, time::Instant};

/// What the last check-in found.
#[derive(Default)]
pub(super) struct LastCheckIn {
    pub held: BTreeMap<Duty, Lease>,
    /// The duties that other instances do, each with its owner's label.
    pub elsewhere: BTreeMap<Duty, String>,
    pub trusted_until: Option<Instant>,
}

impl LastCheckIn {
    pub(super) fn is_trusted(&self) -> bool {
        self.trusted_until.is_some_and(|until| Instant::now() < until)
    }
}

/// This instance's claim to one duty.
#[derive(Clone)]
pub struct Tenure {
    pub duty: Duty,
    membership: Arc<dyn Membership>,
    last_check_in: watch::Sender<LastCheckIn>,
}

impl Tenure {
    pub(super) fn new(
        duty: Duty,
        membership: Arc<dyn Membership>,
        last_check_in: watch::Sender<LastCheckIn>,
    ) -> Self {
        Self { duty, membership, last_check_in }
    }

    /// The fenced store, while this instance has the lease.
    pub fn store(&self) -> Option<Arc<dyn Store>> {
        self.lease().map(|lease| self.membership.under(lease))
    }

    pub fn lease(&self) -> Option<Lease> {
        self.last_check_in.borrow().held.get(&self.duty).copied()
    }

    /// Runs `work` for each lease that is granted, and `stand_by` while another instance has it.
    /// It ends only if `work` does.
    pub async fn serve<Work: Future, Standby: Future<Output = Infallible>>(
        &self,
        work: impl Fn(Arc<dyn Store>) -> Work,
        stand_by: impl Fn() -> Standby,
    ) -> Work::Output {
        let (duty, mut last_check_in, mut shared) =
            (&self.duty, self.last_check_in.subscribe(), false);
        loop {
            let owner = last_check_in.borrow_and_update().elsewhere.get(duty).cloned();
            if let Some(lease) = self.lease() {
                if shared {
                    tracing::info!("taking over `{duty}`");
                }
                match self.hold(lease, work(self.membership.under(lease))).await {
                    Some(output) => return output,
                    None => tracing::info!("giving up `{duty}`"),
                }
                shared = true;
            } else if let Some(owner) = owner {
                tracing::info!("standing by: {owner} has `{duty}`");
                tokio::select! {
                    never = stand_by() => match never {},
                    _ = last_check_in.wait_for(|now| now.elsewhere.get(duty) != Some(&owner)) => {}
                }
                shared = true;
            } else {
                let _ = last_check_in.changed().await;
            }
        }
    }

    /// Drops `work` when `lease` ends, and pauses it while that is in doubt. The store is fenced,
    /// but a webhook is not, so a process that wakes must check in before it sends anything more.
    async fn hold<T>(&self, lease: Lease, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut last_check_in) = (pin!(work), self.last_check_in.subscribe());
        while self.lease() == Some(lease) {
            let trusted = poll_fn(|context| {
                let in_term = self.last_check_in.borrow().is_trusted();
                match in_term && self.lease() == Some(lease) {
                    true => work.as_mut().poll(context),
                    false => Poll::Pending,
                }
            });
            tokio::select! {
                output = trusted => return Some(output),
                _ = last_check_in.changed() => {}
            }
        }
        None
    }
}
