//! Reading from the store how a duty fares with the instance that has it. The metrics need that,
//! and so does a run that is to end when everything is stored and delivered.

use std::{convert::Infallible, time::Duration};

use prism_domain::{
    NetworkStatus, Relayed,
    ports::{Backlog, Page, StoreError},
};
use tokio::time::sleep;

use crate::{contracts::ContractProgress, follow::NetworkTask, relay::RelayTask};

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
                let (position, all) = self.store.chain(stored.spec.chain_id).checkpoints().await?;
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
                self.tally.progressed();
            }
            (progress.follower, progress.position) = (status.condition, position);
            progress.contracts = contracts;
        });
        Ok(())
    }
}

impl RelayTask {
    pub(crate) async fn stand_by(&self) -> Infallible {
        if !self.awaited {
            return std::future::pending().await;
        }
        loop {
            if let Ok(Some(relayed)) = self.peek().await {
                self.publish(relayed);
            }
            sleep(POLL).await;
        }
    }

    /// What the owner's next step would find.
    async fn peek(&self) -> Result<Option<Relayed>, StoreError> {
        // Reading would create the cursor, which is the owner's to do.
        let (Some(chain_id), true) = (self.chain_id().await, self.has_cursor().await) else {
            return Ok(None);
        };
        let page = self.store.outbox(&self.stream, chain_id).read(&self.subscription, 1).await?;
        Ok(page.map(|Page { position, cursor, backlog, .. }| Relayed {
            position,
            cursor,
            idle: matches!(backlog, Backlog::Empty),
        }))
    }
}
