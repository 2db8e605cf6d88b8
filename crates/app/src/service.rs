//! Wiring adapters to ports, and running every network until there is reason to stop.

use std::{sync::Arc, time::Duration};

use futures_util::future::select_all;
use prism_domain::{
    Activity,
    ports::{ChainSource, SignalSource},
};
use prism_infra_postgres::Database;
use prism_infra_reth::RethSignals;
use prism_infra_rpc::{RpcSource, WsSignals};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    config::{Config, Network},
    error::Error,
    follow::{self, ChainClaims, NetworkTask, Progress},
    terminal::Terminal,
};

/// How long the last reports may take, in case the database is down.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Service {
    networks: Vec<NetworkTask>,
}

pub(crate) fn chain_source(network: &Network) -> Result<Arc<dyn ChainSource>, Error> {
    let source = RpcSource::new(&network.rpc)
        .map_err(|error| Error::Usage(format!("network `{}`: {error}", network.name)))?;
    Ok(Arc::new(source))
}

fn signal_sources(network: &Network) -> Vec<Arc<dyn SignalSource>> {
    let ws = network.ws.clone().map(|url| Arc::new(WsSignals::new(url)) as _);
    let reth = network.reth.clone().map(|url| Arc::new(RethSignals::new(url)) as _);
    ws.into_iter().chain(reth).collect()
}

impl Service {
    pub(crate) fn new(config: &Config, database: &Database) -> Result<Self, Error> {
        let claims = ChainClaims::default();
        let task = |network: &Network| {
            Ok(NetworkTask {
                network: network.clone(),
                source: chain_source(network)?,
                signals: signal_sources(network),
                registry: Arc::new(database.clone()),
                claims: claims.clone(),
                progress: watch::Sender::default(),
            })
        };
        Ok(Self { networks: config.networks.iter().map(task).collect::<Result<_, Error>>()? })
    }

    /// Each network's progress, in the config's order.
    pub(crate) fn progress(&self) -> Vec<watch::Receiver<Progress>> {
        self.networks.iter().map(|task| task.progress.subscribe()).collect()
    }

    /// Runs until `stop`, until every network has reached its end block, or until one can't go on.
    pub(crate) async fn run(
        self,
        terminal: &Terminal,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let (mut workers, mut reporters) = (JoinSet::new(), JoinSet::new());
        for task in &self.networks {
            let (network, registry) = (task.network.clone(), task.registry.clone());
            let (progress, bar) = (task.progress.subscribe(), terminal.bar(&network.name));
            reporters
                .spawn(async move { follow::report(network, &*registry, progress, bar).await });
            let task = task.clone();
            workers.spawn(async move { task.run().await });
        }
        let outcome = tokio::select! {
            () = stop => Ok(()),
            outcome = self.ended() => outcome,
            Some(failure) = workers.join_next() => {
                Err(failure.unwrap_or_else(|panic| Error::Failed(format!("{panic}; please report this"))))
            }
        };

        // Every write is one transaction, so a worker can be dropped anywhere.
        workers.shutdown().await;
        for task in self.networks {
            task.progress.send_modify(|progress| {
                if !matches!(progress.condition.activity, Activity::Halted | Activity::Finished) {
                    progress.condition = Activity::Stopped.into();
                }
            });
        }
        let _ = tokio::time::timeout(FAREWELL, reporters.join_all()).await;
        outcome
    }

    /// Resolves when every network has an end block, and has reached it or halted.
    async fn ended(&self) -> Result<(), Error> {
        if self.networks.iter().any(|task| task.network.end_block.is_none()) {
            return std::future::pending().await;
        }
        let mut watched = self.progress();
        loop {
            let conditions: Vec<_> = watched
                .iter_mut()
                .map(|progress| progress.borrow_and_update().condition.clone())
                .collect();
            if conditions.iter().all(|condition| {
                matches!(condition.activity, Activity::Finished | Activity::Halted)
            }) {
                let halted = self
                    .networks
                    .iter()
                    .zip(conditions)
                    .find(|(_, condition)| condition.activity == Activity::Halted);
                return halted.map_or(Ok(()), |(task, condition)| {
                    Err(Error::Halted(format!(
                        "network `{}` halted: {}",
                        task.network.name,
                        condition.reason.unwrap_or_default()
                    )))
                });
            }
            let _ =
                select_all(watched.iter_mut().map(|progress| Box::pin(progress.changed()))).await;
        }
    }
}
