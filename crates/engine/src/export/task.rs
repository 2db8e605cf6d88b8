//! Running one export on one network, for ever.

use std::{convert::Infallible, sync::Arc, time::Duration};

use prism_domain::{
    BlockNumber, Name,
    internal::{ExportError, ExportTarget, Exports, Lake, LakeError, Store},
    ports::StoreError,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::step::Exporter;
use crate::{Backoff, Complaints, Tenure, waiting::await_network};

/// For what no signal announces: another instance's commit, or a rollback.
const POLL: Duration = Duration::from_secs(1);
/// Most commits make no file due.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// It needs no endpoint, so an export goes on while its network is down or halted.
#[derive(Clone)]
pub struct ExportTask {
    pub name: Name,
    pub network: Name,
    pub target: ExportTarget,
    pub lake: Arc<dyn Lake>,
    pub store: Arc<dyn Store>,
    pub tenure: Tenure,
    pub committed: watch::Sender<()>,
    /// Set while only the operator can mend what fails.
    pub refusal: watch::Sender<Option<LakeError>>,
}

impl ExportTask {
    /// Exports whenever this instance has the lease.
    pub async fn run(&self) -> Infallible {
        let own = |store| async move { Self { store, ..self.clone() }.work().await };
        self.tenure.serve(own, std::future::pending).await
    }

    /// Waits until the network has had a block. Until then, its start may still change.
    async fn exports(&self) -> Arc<dyn Exports> {
        let mut committed = self.committed.subscribe();
        let stored =
            await_network(&*self.store, &self.network, &mut committed, POLL, |it| !it.is_unused())
                .await;
        self.store.chain(stored.spec.chain_id).exports
    }

    async fn warn_of_left_out_blocks(&self, exports: &dyn Exports) {
        // The step reports a database that is down.
        let state = exports.state(&self.name).await.ok().filter(|it| it.ledger.is_none());
        let Some(position) = state.map(|it| it.coverage.network.position) else { return };
        let start = position.history_from.max(position.pruned_before);
        let first = self.target.blocks_per_file.round_up(start);
        if first > start {
            tracing::warn!(export = %self.name, network = %self.network, "the stored blocks begin at {start}, and files are whole, so they begin at block {first}");
        }
    }

    async fn work(&self) -> Infallible {
        let (export, network, exports) = (&self.name, &self.network, self.exports().await);
        self.warn_of_left_out_blocks(&*exports).await;
        let labels = [("network", network.to_string()), ("export", export.to_string())];
        let [files, failures] = ["prism_export_files_total", "prism_export_failures_total"]
            .map(|name| metrics::counter!(name, &labels));
        let mut exporter =
            Exporter::new(export.clone(), self.target.clone(), exports.clone(), self.lake.clone());
        let (mut committed, mut trouble) = (self.committed.subscribe(), None);
        loop {
            committed.mark_unchanged();
            let outcome = exporter.step().await;
            self.refusal.send_replace(match &outcome {
                Err(ExportError::Lake(refusal @ LakeError::Refused(_))) => Some(refusal.clone()),
                _ => None,
            });
            match outcome {
                Ok(written) => {
                    files.increment(written as u64);
                    if trouble.take().is_some() {
                        tracing::info!(%export, %network, "exporting again");
                    }
                    if written == 0 {
                        sleep(LEAST_PAUSE).await;
                        let _ = timeout(POLL, committed.changed()).await;
                    }
                }
                // The tables have changed since it planned.
                Err(ExportError::Store(StoreError::Conflict)) => sleep(LEAST_PAUSE).await,
                Err(error) => {
                    failures.increment(1);
                    let (backoff, complaints) = trouble.get_or_insert_with(|| {
                        (Backoff::up_to(LONGEST_RETRY), Complaints::default())
                    });
                    let reason = error.to_string();
                    if complaints.is_due(&reason) {
                        tracing::warn!(%export, %network, "the export failed, and will be retried: {reason}");
                    }
                    let _ = exports.note_failure(export, &reason).await;
                    sleep(backoff.pause()).await;
                }
            }
        }
    }

    /// For a run that is about to end: waits until whichever instance has the export has written
    /// every file that lies before `end`.
    pub async fn finish(&self, end: BlockNumber) -> Result<(), LakeError> {
        let (exports, mut has_told) = (self.exports().await, false);
        let end = self.target.blocks_per_file.round_down(end);
        loop {
            if let Ok(state) = exports.state(&self.name).await {
                let plan = state.plan(&self.target);
                let is_recorded = state.ledger.as_ref() == Some(&plan.ledger);
                let is_written = plan.next_block().is_none_or(|next| next >= end);
                if is_recorded && is_written && plan.due(1).is_empty() {
                    return Ok(());
                }
            }
            self.refusal.borrow().clone().map_or(Ok(()), Err)?;
            if !std::mem::replace(&mut has_told, true) {
                tracing::info!(export = %self.name, network = %self.network, "the end block is stored; waiting until its files are final and written");
            }
            sleep(LEAST_PAUSE).await;
        }
    }
}
