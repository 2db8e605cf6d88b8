//! Reading from the store how a network fares with the instance that has it. The metrics need that,
//! and so does a run that is to end when everything is stored.

use std::{convert::Infallible, time::Duration};

use prism_domain::{internal::NetworkStatus, ports::StoreError};
use tokio::time::sleep;

use super::{NetworkTask, Registered};
use crate::ContractProgress;

const POLL: Duration = Duration::from_millis(500);

impl NetworkTask {
    pub(super) async fn stand_by(&self, registered: Registered) -> Infallible {
        self.reset();
        let mut first_report = None;
        loop {
            let is_registered = registered.borrow().is_some();
            let statuses = self.store.statuses().await.unwrap_or_default();
            if let Some(status) = statuses.into_iter().find(|it| it.name == self.network.name)
                // The report that was there may be a dead run's.
                && *first_report.get_or_insert(status.reported_at) != status.reported_at
            {
                // The keeper reports a database that is down.
                let _ = self.mirror(status, is_registered).await;
            }
            sleep(POLL).await;
        }
    }

    async fn mirror(&self, status: NetworkStatus, is_registered: bool) -> Result<(), StoreError> {
        let (position, history, checkpoints) = match status.stored {
            Some(stored) => {
                let coverage = self.store.chain(stored.spec.chain_id).coverage.coverage().await?;
                let history = is_registered.then(|| self.history_of(&coverage));
                (Some(coverage.network.position), history, coverage.checkpoints)
            }
            None => (None, None, Vec::new()),
        };
        let contracts = checkpoints.into_iter().map(|checkpoint| {
            let covered = checkpoint.start_block..checkpoint.next_block;
            let (epoch, has_ended) = (position.unwrap_or_default().epoch, checkpoint.has_ended());
            // The owner's condition tells of a contract that is behind.
            (
                checkpoint.contract,
                ContractProgress { covered, epoch, level: true, has_ended, ..<_>::default() },
            )
        });
        let contracts = contracts.collect();
        self.progress.send_modify(|progress| {
            let tip = |position: Option<prism_domain::Position>| position.and_then(|it| it.tip);
            if tip(progress.position) != tip(position) || progress.contracts != contracts {
                self.metrics.progressed();
            }
            if progress.position != position {
                self.committed.send_replace(());
            }
            (progress.follower, progress.position) = (status.condition, position);
            (progress.contracts, progress.history) = (contracts, history);
        });
        Ok(())
    }
}
