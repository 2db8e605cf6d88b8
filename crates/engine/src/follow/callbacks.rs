//! Running the `on_reorg` callbacks.

use std::{sync::Arc, time::Duration};

use prism_domain::{
    Epoch, Reorg,
    internal::{Composer, NetworkSpec, StreamRegistry},
    ports::{ReorgCallback, StoreError},
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub struct Callbacks {
    list: Vec<Arc<dyn ReorgCallback>>,
    timeout: Duration,
    streams: Arc<dyn StreamRegistry>,
    /// How many of them have succeeded for this reorg, so that a retry needn't repeat those.
    done: (Epoch, usize),
}

impl Callbacks {
    pub fn new(
        list: Vec<Arc<dyn ReorgCallback>>,
        timeout: Duration,
        streams: Arc<dyn StreamRegistry>,
    ) -> Self {
        Self { list, timeout, streams, done: <_>::default() }
    }

    /// Returns why a callback failed, if one did.
    pub(super) async fn run(
        &mut self,
        network: &NetworkSpec,
        reorg: Reorg,
    ) -> Result<Option<String>, StoreError> {
        if self.list.is_empty() {
            return Ok(None);
        }
        let store = self.streams.identity().await?;
        let composer = Composer {
            scope: format!("{} on_reorg", store.id),
            store: store.name,
            ..Composer::new(network.name.clone(), network.chain_id)
        };
        if self.done.0 != reorg.epoch {
            self.done = (reorg.epoch, 0);
        }
        let notice = composer.notice(reorg);
        while let Some(callback) = self.list.get(self.done.1).cloned() {
            let notice = notice.clone();
            // A task of its own contains a panic.
            let task = tokio::spawn(async move { callback.on_reorg(notice).await });
            let cause = match timeout(self.timeout, AbortOnDropHandle::new(task)).await {
                Ok(Ok(Ok(()))) => {
                    self.done.1 += 1;
                    continue;
                }
                Ok(Ok(Err(error))) => format!("failed: {error}"),
                Ok(Err(_)) => "panicked".to_owned(),
                Err(_) => format!("took more than {:?}", self.timeout),
            };
            return Ok(Some(format!(
                "on_reorg {cause} (epoch {}); indexing resumes when it succeeds",
                self.done.0
            )));
        }
        Ok(None)
    }
}
