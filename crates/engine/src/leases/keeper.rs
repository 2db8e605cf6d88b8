//! Checking in, and taking or giving up leases until this instance has its share.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use prism_domain::{
    internal::{Attendance, CHECK_IN_PERIOD, Duty, LEASE_TERM, Membership, Roster},
    ports::StoreError,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Tenure, tenure::LastCheckIn};
use crate::Complaints;

/// Work pauses this long before its lease could be taken.
const MARGIN: Duration = Duration::from_secs(1);
/// A slow disk only pauses the work. After this long, the connection is given up.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Keeper {
    membership: Arc<dyn Membership>,
    duties: watch::Sender<BTreeSet<Duty>>,
    last_check_in: watch::Sender<LastCheckIn>,
}

impl Keeper {
    pub fn new(membership: Arc<dyn Membership>) -> Self {
        Self { membership, duties: <_>::default(), last_check_in: <_>::default() }
    }

    /// Offers to do these, and no others. It gives up the leases of the rest.
    pub fn volunteer(&self, duties: BTreeSet<Duty>) {
        self.duties.send_replace(duties);
    }

    /// Its claim to `duty`, which comes to something once it has volunteered for that.
    pub fn tenure(&self, duty: Duty) -> Tenure {
        Tenure::new(duty, self.membership.clone(), self.last_check_in.clone())
    }

    /// Runs until it is dropped, or the store refuses this instance.
    pub async fn run(&self) -> Result<Infallible, StoreError> {
        let (mut complaints, mut cut_off) = (Complaints::default(), false);
        loop {
            let round = async {
                // Workers may be waiting on dead connections, and the server on theirs.
                if cut_off {
                    self.membership.leave().await?;
                    cut_off = false;
                }
                self.tend().await
            };
            let failure = match timeout(PATIENCE, round).await {
                Ok(Ok(())) => None,
                Ok(Err(refusal @ StoreError::Refused(_))) => return Err(refusal),
                Ok(Err(error)) => Some(error.to_string()),
                Err(_) => Some("the database does not answer".to_owned()),
            };
            if let Some(reason) = failure {
                if complaints.is_due(&reason) {
                    tracing::warn!("can't renew the leases: {reason}");
                }
                if !self.last_check_in.borrow().is_trusted() {
                    self.last_check_in.send_replace(LastCheckIn::default());
                    cut_off = true;
                }
            }
            sleep(CHECK_IN_PERIOD).await;
        }
    }

    /// Lets other instances take over at once.
    pub async fn leave(&self) {
        if let Err(error) = self.membership.leave().await {
            tracing::debug!("the leases are left to expire: {error}");
        }
    }

    async fn tend(&self) -> Result<(), StoreError> {
        let (me, mut roster) = (self.membership.id(), self.check_in().await?);
        let mut eviction = Ok(());
        if roster.instances.values().any(|it| it.attendance == Attendance::Absent) {
            // One that can't be evicted must not keep free duties from being taken.
            eviction = self.membership.evict_absent().await;
            roster = self.check_in().await?;
        }
        let shares = roster.share_out();
        for (duty, lease) in &roster.leases {
            if lease.owner == me && shares.get(duty) != Some(&me) {
                self.membership.release(*lease).await?;
            }
        }
        let free = shares
            .into_iter()
            .filter(|(duty, should)| *should == me && !roster.leases.contains_key(duty));
        let claims: Vec<_> = free.map(|(duty, _)| duty).collect();
        if !claims.is_empty() {
            self.membership.claim(&claims).await?;
            self.check_in().await?;
        }
        eviction
    }

    /// Tells the workers which leases they have and keep. The others stop before they are released.
    async fn check_in(&self) -> Result<Roster, StoreError> {
        let (me, asked) = (self.membership.id(), Instant::now());
        let duties = self.duties.borrow().clone();
        let roster = self.membership.check_in(&duties).await?;
        let (shares, mut held, mut elsewhere) =
            (roster.share_out(), BTreeMap::new(), BTreeMap::new());
        for (duty, lease) in &roster.leases {
            if lease.owner != me {
                elsewhere.extend(roster.owner_of(duty).map(|it| (duty.clone(), it.to_owned())));
            } else if shares.get(duty) == Some(&me) {
                held.insert(duty.clone(), *lease);
            }
        }
        let trusted_until = Some(asked + LEASE_TERM - MARGIN);
        self.last_check_in.send_replace(LastCheckIn { held, elsewhere, trusted_until });
        Ok(roster)
    }
}
