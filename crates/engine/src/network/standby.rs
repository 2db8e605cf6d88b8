//! Reading from the store how a network fares with the instance that has it. The metrics need that,
//! and so does a run that is to end when everything is stored.

use std::{convert::Infallible, time::Duration};

use prism_domain::{internal::NetworkStatus, ports::StoreError};
use tokio::time::sleep;

use super::NetworkTask;
use crate::ContractProgress;

const POLL: Duration = Duration::from_millis(500);

impl NetworkTask {
    pub(crate) async fn stand_by(&self) -> Infallible {
        self.reset();
        let mut first_report = None;
        loop {
            let statuses = self.store.statuses().await.unwrap_or_default();
            if let Some(status) = statuses.into_iter().find(|it| it.name == self.network.name)
                // The report that was there may be a dead run's.
                && *first_report.get_or_insert(status.reported_at) != status.reported_at
            {
                // The keeper reports a database that is down.
                let _ = self.mirror(status).await;
            }
            sleep(POLL).await;
        }
    }

    async fn mirror(&self, status: NetworkStatus) -> Result<(), StoreError> {
        let (position, checkpoints) = match status.stored {
            Some(stored) => {
                let (position, all) =
                    self.store.chain(stored.spec.chain_id).coverage.checkpoints().await?;
                (Some(position), all)
            }
            None => (None, Vec::new()),
        };
        let contracts = checkpoints.into_iter().map(|checkpoint| {
            let covered = checkpoint.start_block..checkpoint.next_block;
            let epoch = position.unwrap_or_default().epoch;
            // The owner's condition tells of a contract that is behind.
            (
                checkpoint.contract,
                ContractProgress { covered, epoch, level: true, ..<_>::default() },
            )
        });
        let contracts = contracts.collect();
        self.progress.send_modify(|progress| {
            let tip = |position: Option<prism_domain::Position>| position.and_then(|it| it.tip);
            if tip(progress.position) != tip(position) || progress.contracts != contracts {
                self.metrics.progressed();
            }
            (progress.follower, progress.position) = (status.condition, position);
            progress.contracts = contracts;
        });
        Ok(())
    }
}
