//! Running a network's retention.

use std::time::Duration;

use prism_domain::{
    Position,
    internal::{ExportError, Retention},
};
use tokio::time::{Instant, sleep};

use super::NetworkTask;
use crate::{
    Backoff, Complaints,
    retention::{Precision, Retained, retain},
};

const PAUSE: Duration = Duration::from_millis(250);
/// For a hold that lifts while the chain stands still.
const POLL: Duration = Duration::from_secs(2);
/// Each attempt may list a lake.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A backfill outruns its readers for a while.
const HELD_FOR: Duration = Duration::from_secs(10);

impl NetworkTask {
    async fn prune(
        &self,
        retention: Retention,
        precision: Precision,
    ) -> Result<Retained, ExportError> {
        let network = &self.network.name;
        let Some(stored) = self.store.network_named(network).await? else {
            return Ok(<_>::default());
        };
        let (store, readers) =
            (self.store.chain(stored.spec.chain_id), self.readers.borrow().clone());
        let retained = retain(&store, &stored.position, retention, &readers, precision).await?;
        retained
            .pruned_before
            .inspect(|end| tracing::info!(%network, "pruned the blocks before {end}"));
        Ok(retained)
    }

    pub(super) async fn keep_pruned(&self) {
        let (network, Some(retention)) = (&self.network.name, self.network.retain) else { return };
        let (mut progress, mut complaints) = (self.progress.subscribe(), Complaints::default());
        let (mut due_at, mut trouble) = (0, None);
        loop {
            let is_due = |at: Position| at.next_block() >= due_at;
            let due = progress.wait_for(|now| now.position.is_some_and(is_due)).await;
            let next = due.ok().and_then(|now| now.position).map_or(0, |at| at.next_block());
            let why = match self.prune(retention, Precision::Slack).await {
                Ok(Retained { respite, hold: None, .. }) => {
                    (due_at, trouble) = (next + respite, None);
                    sleep(if respite == 0 { POLL } else { PAUSE }).await;
                    continue;
                }
                Ok(Retained { hold: Some(hold), .. }) => hold.to_string(),
                Err(error) => error.to_string(),
            };
            let (since, backoff) =
                trouble.get_or_insert_with(|| (Instant::now(), Backoff::up_to(LONGEST_RETRY)));
            // A hold's block moves, and that is no news.
            if since.elapsed() > HELD_FOR && complaints.is_due("") {
                tracing::warn!(%network, "pruning waits: {why}");
            }
            sleep(backoff.pause().max(PAUSE)).await;
        }
    }

    /// For a run that is about to end. What it can't prune is left for the next.
    pub async fn finish_pruning(&self) {
        let Some(retention) = self.network.retain else { return };
        let outcome = self.prune(retention, Precision::Exact).await;
        let why =
            outcome.map_or_else(|error| Some(error.to_string()), |it| Some(it.hold?.to_string()));
        why.inspect(|why| tracing::warn!(network = %self.network.name, "pruning waits: {why}"));
    }
}
