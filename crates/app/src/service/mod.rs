//! Running every network, stream and export, until there is reason to stop.

mod ending;
mod reload;
mod tasks;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    pin::pin,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::{Stream, StreamExt, future::join_all};
use prism_domain::internal::Duty;
use prism_engine::{Keeper, NetworkTask, Progress, StartError};
use tasks::Tasks;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Prism,
    api_server::{self, ApiServer},
    config::Config,
    definitions::Definitions,
    display::display,
    error::Error,
    metrics,
    storage::Storage,
    terminal::Terminal,
};

/// How long the last reports may take, in case the database is down.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Service<'a> {
    prism: &'a Prism,
    storage: &'a Storage,
    terminal: &'a Terminal,
    keeper: Arc<Keeper>,
    config: Config,
    definitions: Definitions,
    tasks: Tasks,
    workers: JoinSet<Result<Infallible, StartError>>,
    reporters: JoinSet<()>,
    /// Each duty's worker, and what ends its reporter.
    running: BTreeMap<Duty, (AbortHandle, CancellationToken)>,
}

impl<'a> Service<'a> {
    pub(crate) fn new(
        prism: &'a Prism,
        config: Config,
        storage: &'a Storage,
        terminal: &'a Terminal,
    ) -> Result<Self, Error> {
        // Before any adapter takes a handle on a metric.
        LazyLock::force(&metrics::RECORDER);
        // How other instances and `prism status` name this one.
        let host = nix::unistd::gethostname().unwrap_or_default();
        let label = format!("{}:{}", host.display(), std::process::id());
        let keeper = Arc::new(Keeper::new(storage.database.membership(label)));
        let tasks = Tasks::new(prism, &config, &storage.database, &keeper, None)?;
        let (definitions, workers, reporters, running) = <_>::default();
        Ok(Self {
            prism,
            storage,
            terminal,
            keeper,
            config,
            definitions,
            tasks,
            workers,
            reporters,
            running,
        })
    }

    /// Each network's progress, in the config's order.
    pub(crate) fn progress(&self) -> Vec<watch::Receiver<Progress>> {
        self.tasks.networks.iter().map(|task| task.progress.subscribe()).collect()
    }

    /// Runs until `stop`, until every network has reached its end block, or until one can't go on.
    /// It changes to each of `reloads` that can be used.
    pub(crate) async fn run(
        mut self,
        stop: impl Future<Output = ()>,
        reloads: impl Stream<Item = Result<Config, Error>>,
    ) -> Result<(), Error> {
        let (listener, mut stop) = (api_server::listen(&self.config).await?, pin!(stop));
        let database = &self.storage.database;
        let define = self.storage.retry_while_down(async || {
            let definitions = Definitions::prepare(&self.config, database).await?;
            definitions.rehearse(&self.config, database).await?;
            definitions.apply(database).await.map(|()| definitions)
        });
        self.definitions = tokio::select! {
            () = &mut stop => return Ok(()),
            outcome = define => outcome.map_err(Error::of_config)?,
        };
        let mut api = ApiServer::start(
            listener,
            &self.config,
            database,
            &self.tasks.networks,
            &self.definitions,
        )?;
        self.start_workers();
        let (keeper, storage) = (self.keeper.clone(), self.storage);
        let outcome = tokio::select! {
            () = stop => Ok(()),
            outcome = self.supervise(&mut api, reloads) => outcome,
            Err(refusal) = keeper.run() => Err(refusal.into()),
            never = metrics::upkeep() => match never {},
            never = storage.keep_alive() => match never {},
        };

        drop(api);
        // Every write is one transaction, so a worker can be dropped anywhere.
        self.workers.shutdown().await;
        let farewell = async {
            join_all(self.tasks.networks.iter().map(NetworkTask::sign_off)).await;
            keeper.leave().await;
        };
        let _ = tokio::time::timeout(FAREWELL, farewell).await;
        self.running.values().for_each(|(_, reporting)| reporting.cancel());
        self.reporters.join_all().await;
        outcome
    }

    /// Starts those that aren't running.
    fn start_workers(&mut self) {
        for task in self.tasks.networks.iter().cloned() {
            task.readers.send_replace(self.config.readers(&task.network.name));
            self.running.entry(task.tenure.duty.clone()).or_insert_with(|| {
                let (progress, bar) =
                    (task.progress.subscribe(), self.terminal.bar(&task.network.name));
                let reporting = CancellationToken::new();
                self.reporters.spawn(display(
                    task.network.clone(),
                    progress,
                    bar,
                    reporting.clone(),
                ));
                (self.workers.spawn(async move { task.run().await }), reporting)
            });
        }
        for task in self.tasks.relays.iter().cloned() {
            self.running.entry(task.tenure.duty.clone()).or_insert_with(|| {
                (self.workers.spawn(async move { Ok(task.run().await) }), CancellationToken::new())
            });
        }
        for task in self.tasks.exports.iter().cloned() {
            self.running.entry(task.tenure.duty.clone()).or_insert_with(|| {
                (self.workers.spawn(async move { Ok(task.run().await) }), CancellationToken::new())
            });
        }
        self.keeper.volunteer(self.running.keys().cloned().collect());
    }

    async fn supervise(
        &mut self,
        api: &mut ApiServer,
        reloads: impl Stream<Item = Result<Config, Error>>,
    ) -> Result<(), Error> {
        let mut reloads = pin!(reloads.fuse());
        loop {
            tokio::select! {
                outcome = self.tasks.ended() => return outcome,
                never = self.definitions.apply_after_restores(&self.storage.database) => match never {},
                Some(config) = reloads.next() => {
                    if let Err(error) = async { self.reload(config?, api).await }.await {
                        tracing::error!("the config was not reloaded, and the old one goes on: {error}");
                    }
                }
                Some(error) = next_failure(&mut self.workers) => return Err(error),
            }
        }
    }
}

/// The first worker to fail. One that a reload has stopped doesn't count.
async fn next_failure(workers: &mut JoinSet<Result<Infallible, StartError>>) -> Option<Error> {
    loop {
        match workers.join_next().await? {
            Ok(Err(error)) => return Some(error.into()),
            Err(stopped) if stopped.is_cancelled() => {}
            Err(panic) => return Some(Error::Failed(format!("{panic}; please report this"))),
        }
    }
}
