//! Deciding that a run with end blocks is over.

use std::collections::HashSet;

use futures_util::future::{join_all, select_all};
use prism_domain::{
    Name,
    internal::{Activity, DerivedStatus},
};
use prism_engine::NetworkTask;

use super::tasks::Tasks;
use crate::error::Error;

impl Tasks {
    /// What follows from the stored blocks, once the end blocks are among them.
    async fn finish(&self) -> Result<(), Error> {
        let stuck = join_all(self.networks.iter().map(NetworkTask::finish_derived)).await;
        join_all(self.networks.iter().map(NetworkTask::finish_tokens)).await;
        for task @ NetworkTask { network, .. } in &self.networks {
            for export in self.exports.iter().filter(|it| it.network == network.name) {
                let outcome = export.finish(network.end_block.map_or(0, |end| end + 1)).await;
                outcome.map_err(|why| {
                    Error::Failed(format!(
                        "all is stored, but export `{}` failed: {why}",
                        export.name
                    ))
                })?;
            }
            task.finish_pruning().await;
        }
        match stuck.into_iter().flatten().max_by_key(|it| it.error.is_some()) {
            Some(DerivedStatus { name, error, .. }) => Err(Error::Failed(format!(
                "all else is stored, but table `{name}` failed: {}",
                error.unwrap_or_default()
            ))),
            None => Ok(()),
        }
    }

    /// Resolves when every network has an end block, and has reached it or halted.
    pub(super) async fn ended(&self) -> Result<(), Error> {
        if self.networks.iter().any(|task| task.network.end_block.is_none()) {
            return std::future::pending().await;
        }
        let (mut watched, mut told) = (
            Vec::from_iter(self.networks.iter().map(|task| task.progress.subscribe())),
            HashSet::new(),
        );
        loop {
            let (mut running, mut outcome) = (false, Ok(()));
            for (NetworkTask { network, .. }, progress) in self.networks.iter().zip(&mut watched) {
                let streams: Vec<Name> = self
                    .relays
                    .iter()
                    .filter(|relay| relay.network == network.name)
                    .map(|relay| relay.stream.clone())
                    .collect();
                let progress = progress.borrow_and_update();
                if progress.is_halted(&streams) {
                    outcome = Err(Error::Halted(format!(
                        "network `{}` halted: {}",
                        network.name,
                        progress.condition().reason.unwrap_or_default()
                    )));
                } else if !progress.is_complete(network, &streams) {
                    running = true;
                    if progress.condition().activity == Activity::Finished
                        && told.insert(&network.name)
                        && !streams.is_empty()
                    {
                        tracing::info!(network = %network.name, "the end block is stored; waiting until it is delivered, and final if a stream needs that");
                    }
                }
            }
            if !running {
                outcome?;
                return self.finish().await;
            }
            let _ =
                select_all(watched.iter_mut().map(|progress| Box::pin(progress.changed()))).await;
        }
    }
}
