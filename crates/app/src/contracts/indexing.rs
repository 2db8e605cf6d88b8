//! Building a contract's look-up indexes, beside the work of following it.

use std::{sync::Arc, time::Duration};

use prism_domain::{
    Contract,
    ports::{ChainStore, StoreError},
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

/// Most builds are done by then, and need no second look.
const FIRST_WAIT: Duration = Duration::from_secs(1);

/// A build may wait for hours for a backup to end, so it is a task of its own.
#[derive(Default)]
pub(super) enum Indexing {
    #[default]
    Due,
    Running(AbortOnDropHandle<Result<(), StoreError>>),
    Done,
}

impl Indexing {
    /// Starts the build if it is due. Returns whether it is done; after a failure it is due again.
    pub(super) async fn advance(
        &mut self,
        store: &Arc<dyn ChainStore>,
        contract: &Arc<Contract>,
    ) -> Result<bool, StoreError> {
        let mut patience = Duration::ZERO;
        if matches!(self, Self::Due) {
            let (store, contract) = (store.clone(), contract.clone());
            let build = tokio::spawn(async move { store.finish_catching_up(&contract).await });
            (*self, patience) = (Self::Running(AbortOnDropHandle::new(build)), FIRST_WAIT);
        }
        let Self::Running(build) = self else { return Ok(true) };
        let Ok(outcome) = timeout(patience, build).await else { return Ok(false) };
        *self = Self::Due;
        outcome.map_err(|panic| StoreError::Unavailable(panic.to_string()))??;
        *self = Self::Done;
        Ok(true)
    }
}
