use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{StoreError, network::NetworkRegistry, outbox::StreamRegistry};
use crate::{Duty, InstanceId, Lease, Roster};

/// An instance that has not checked in for this long is absent.
pub const LEASE_TERM: Duration = Duration::from_secs(5);

/// How often an instance checks in.
pub const CHECK_IN_PERIOD: Duration = Duration::from_millis(500);

/// Everything that duties read and write.
pub trait Store: NetworkRegistry + StreamRegistry {}

impl<T: NetworkRegistry + StreamRegistry> Store for T {}

/// One instance's place among those that share a store.
#[async_trait]
pub trait Membership: Send + Sync {
    /// This instance.
    fn id(&self) -> InstanceId;

    /// Says that it is alive and can do `duties`, which renews its leases.
    /// Refused once a newer prism has migrated the store.
    async fn check_in(&self, duties: &BTreeSet<Duty>) -> Result<Roster, StoreError>;

    /// Removes absent instances, ending their transactions and their leases.
    async fn evict_absent(&self) -> Result<(), StoreError>;

    /// Takes those of `duties` that have no owner.
    async fn claim(&self, duties: &[&Duty]) -> Result<(), StoreError>;

    /// Ends one of its leases, and the transactions made under it.
    async fn release(&self, lease: Lease) -> Result<(), StoreError>;

    /// Ends all of its leases, so that nobody has to wait for them.
    async fn leave(&self) -> Result<(), StoreError>;

    /// The store, fenced: once `lease` has ended, no write commits and no read begins.
    fn under(&self, lease: Lease) -> Arc<dyn Store>;
}
