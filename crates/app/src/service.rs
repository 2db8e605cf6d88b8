//! Running every network and stream, until there is reason to stop.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::future::{join_all, select_all};
use prism_domain::{
    Name,
    internal::{Activity, Duty},
};
use prism_engine::{ChainClaims, Keeper, NetworkMetrics, NetworkTask, Progress, RelayTask};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    Prism, config::Config, display::display, error::Error, monitor, storage::Storage,
    terminal::Terminal,
};

/// How long the last reports may take, in case the database is down.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Service<'a> {
    config: &'a Config,
    storage: &'a Storage,
    keeper: Keeper,
    networks: Vec<NetworkTask>,
    relays: Vec<RelayTask>,
}

impl<'a> Service<'a> {
    pub(crate) fn new(
        prism: &Prism,
        config: &'a Config,
        storage: &'a Storage,
    ) -> Result<Self, Error> {
        // Before any adapter takes a handle on a metric.
        LazyLock::force(&monitor::RECORDER);
        let (database, claims) = (Arc::new(storage.database.clone()), ChainClaims::default());
        // How other instances and `prism status` name this one.
        let host = nix::unistd::gethostname().unwrap_or_default();
        let label = format!("{}:{}", host.display(), std::process::id());
        let keeper = Keeper::new(database.membership(label));
        let mut service =
            Self { config, storage, keeper, networks: Vec::new(), relays: Vec::new() };
        for network in &config.networks {
            let (progress, committed) = (watch::Sender::default(), watch::Sender::default());
            let duty = |stream| Duty { network: network.name.clone(), stream };
            for stream in &config.streams {
                let subscriptions =
                    stream.subscriptions.iter().filter(|(name, _)| *name == network.name);
                service.relays.extend(subscriptions.map(|(_, subscription)| RelayTask {
                    stream: stream.name.clone(),
                    network: network.name.clone(),
                    subscription: subscription.clone(),
                    sink: stream.sink.clone(),
                    store: database.clone(),
                    tenure: service.keeper.volunteer(duty(Some(stream.name.clone()))),
                    awaited: network.end_block.is_some(),
                    committed: committed.clone(),
                    progress: progress.clone(),
                }));
            }
            service.networks.push(NetworkTask {
                network: network.settings.clone(),
                source: prism.source_for(network)?,
                signals: prism.signals_for(network),
                store: database.clone(),
                tenure: service.keeper.volunteer(duty(None)),
                callbacks: prism.callbacks_for(config, &database)?,
                metrics: Arc::new(NetworkMetrics::new(&network.name)),
                claims: claims.clone(),
                progress,
                committed,
            });
        }
        Ok(service)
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
        let api = monitor::listen(self.config, &self.storage.database, &self.networks).await?;
        let (mut workers, mut reporters) =
            (JoinSet::<Result<Infallible, _>>::new(), JoinSet::new());
        for task in &self.networks {
            let (progress, bar) = (task.progress.subscribe(), terminal.bar(&task.network.name));
            reporters.spawn(display(task.network.clone(), progress, bar));
            let task = task.clone();
            workers.spawn(async move { task.run().await });
        }
        for task in &self.relays {
            let task = task.clone();
            workers.spawn(async move { Ok(task.run().await) });
        }
        let outcome = tokio::select! {
            () = stop => Ok(()),
            outcome = self.ended() => outcome,
            outcome = api => outcome.map_err(Error::from),
            Err(refusal) = self.keeper.run() => Err(refusal.into()),
            never = monitor::upkeep() => match never {},
            never = self.storage.keep_alive() => match never {},
            Some(failure) = workers.join_next() => match failure {
                Ok(Err(error)) => Err(error.into()),
                Err(panic) => Err(Error::Failed(format!("{panic}; please report this"))),
            },
        };

        // Every write is one transaction, so a worker can be dropped anywhere.
        workers.shutdown().await;
        let farewell = async {
            join_all(self.networks.iter().map(NetworkTask::sign_off)).await;
            self.keeper.leave().await;
        };
        let _ = tokio::time::timeout(FAREWELL, farewell).await;
        drop((self.networks, self.relays));
        reporters.join_all().await;
        outcome
    }

    /// Resolves when every network has an end block, and has reached it or halted.
    async fn ended(&self) -> Result<(), Error> {
        if self.networks.iter().any(|task| task.network.end_block.is_none()) {
            return std::future::pending().await;
        }
        let (mut watched, mut told) = (self.progress(), std::collections::HashSet::new());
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
                return outcome;
            }
            let _ =
                select_all(watched.iter_mut().map(|progress| Box::pin(progress.changed()))).await;
        }
    }
}
