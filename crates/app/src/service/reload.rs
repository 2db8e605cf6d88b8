//! Changing to another config, while all that it leaves alone goes on.

use std::{sync::Arc, time::Duration};

use prism_domain::internal::{NetworkRegistry, StoredNetwork};
use prism_engine::{NetworkTask, registration, resolve};
use tokio::time::timeout;

use super::{FAREWELL, Service, Tasks};
use crate::{
    api_server::{self, ApiServer},
    config::Config,
    definitions::Definitions,
    error::Error,
    storage::retry,
};

/// How long the database has to answer.
const PATIENCE: Duration = Duration::from_secs(5);

impl Service<'_> {
    /// If it fails, nothing has changed.
    pub(super) async fn reload(
        &mut self,
        config: Config,
        api: &mut ApiServer,
    ) -> Result<(), Error> {
        let database = &self.storage.database;
        let place = |it: &Config| {
            (it.database_url.as_ref().map(|url| url.expose().to_owned()), it.schema.clone())
        };
        if place(&config) != place(&self.config) {
            return Err(Error::Usage("a change of `database` takes a restart".into()));
        }
        let tasks = Tasks::new(
            self.prism,
            &config,
            database,
            &self.keeper,
            Some((&self.config, &self.tasks)),
        )?;
        let stored = retry(Some(PATIENCE), || database.networks()).await?;
        for task in &tasks.networks {
            self.rehearse(task, &stored, tasks.unchanged.contains(&task.tenure.duty)).await?;
        }
        let definitions = retry(Some(PATIENCE), || Definitions::prepare(&config, database)).await?;
        let listener = match config.api.listen == self.config.api.listen {
            true => None,
            false => Some(api_server::listen(&config).await?),
        };
        retry(Some(PATIENCE), || definitions.apply(database)).await?;
        match listener {
            None => api.update(&config, &tasks.networks, &definitions),
            Some(listener) => {
                *api = ApiServer::start(listener, &config, database, &tasks.networks, &definitions)?
            }
        }

        for (_, (worker, reporting)) in
            self.running.extract_if(.., |it, _| !tasks.unchanged.contains(it))
        {
            worker.abort();
            reporting.cancel();
        }
        let earlier = std::mem::replace(&mut self.tasks, tasks);
        for task in &earlier.networks {
            if config.networks.iter().all(|network| network.name != task.network.name) {
                let _ = timeout(FAREWELL, task.sign_off()).await;
            }
        }
        (self.config, self.definitions) = (config, definitions);
        self.start_workers();
        // The loops of an idle network would be slow to look for new definitions.
        self.tasks.networks.iter().for_each(|task| task.committed.send_replace(()));
        let started = self.running.keys().filter(|duty| !self.tasks.unchanged.contains(duty));
        match &*Vec::from_iter(started.map(|duty| format!("`{duty}`"))).join(", ") {
            "" => tracing::info!("the config is reloaded, and nothing had to start again"),
            started => tracing::info!("the config is reloaded; starting {started}"),
        }
        Ok(())
    }

    /// Fails as starting `task` would. An endpoint that was in use is not asked, since it may be down.
    async fn rehearse(
        &self,
        task: &NetworkTask,
        stored: &[StoredNetwork],
        is_unchanged: bool,
    ) -> Result<(), Error> {
        let network = &task.network;
        let is_in_use = self.tasks.networks.iter().any(|it| Arc::ptr_eq(&it.source, &task.source));
        let wanted = match stored.iter().find(|it| it.spec.name == network.name) {
            Some(stored) if is_in_use => {
                let chain_id = stored.spec.chain_id;
                if let Some(other) = task.claims.lock().await.insert(chain_id, network.name.clone())
                {
                    let name = &network.name;
                    return Err(Error::Usage(format!(
                        "networks `{other}` and `{name}` are both chain {chain_id}"
                    )));
                }
                registration(network, chain_id, Some(stored), 0)?
            }
            None if is_unchanged => return Ok(()),
            _ => resolve(network, &*task.source, stored, &task.claims).await?,
        };
        if is_unchanged {
            return Ok(());
        }
        Ok(retry(Some(PATIENCE), || self.storage.database.preflight(&wanted)).await?)
    }
}
