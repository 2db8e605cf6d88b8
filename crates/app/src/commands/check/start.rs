//! Going through the start of `prism run`, up to its first write.

use std::collections::BTreeMap;

use prism_domain::{
    ChainId, Name,
    internal::{NetworkRegistry, StoredNetwork},
    ports::{ChainSource, StoreError},
};
use prism_engine::{ChainClaims, resolve};
use prism_infra_postgres::{Database, Layout};

use super::trial::Stored;
use crate::{
    config::{Config, Network},
    error::Error,
    storage::{PRIVATE_HOME, Storage, TemporaryServer},
};

/// What `prism run` would find.
#[derive(Default)]
pub(super) struct Start {
    /// `None` if there is no database yet, or it can't be used.
    storage: Option<Storage>,
    networks: Vec<StoredNetwork>,
    claims: ChainClaims,
    pub progress: BTreeMap<Name, (ChainId, Stored)>,
}

impl Start {
    /// Reads the database, and says what state it is in. It creates no private one.
    pub(super) async fn open(&mut self, config: &Config) -> Result<String, Error> {
        let home = config.folder.join(PRIVATE_HOME);
        let private_note =
            format!("none is configured, so `prism run` uses a private one in {}", home.display());
        if Storage::is_absent(config) {
            return Ok(private_note);
        }
        let (url, private) = Storage::locate(config).await?;
        let database = Database::connect(&url, &config.schema).await?;
        let finding = match (database.is_migrated().await?, &private) {
            (_, Some(_)) => private_note,
            (true, None) => format!("{url} is up to date"),
            (false, None) => format!("{url} answers, and `prism run` will migrate it"),
        };
        if database.is_set_up().await? {
            self.networks = database.networks().await?;
        }
        for StoredNetwork { spec, .. } in &self.networks {
            let (position, checkpoints) =
                database.chain(spec.chain_id).coverage.checkpoints().await?;
            let progress =
                Stored { position: Some(position), checkpoints, index: Some(spec.index.clone()) };
            self.progress.insert(spec.name.clone(), (spec.chain_id, progress));
        }
        self.storage = Some(Storage { database, private });
        Ok(finding)
    }

    /// What PostgreSQL makes of each derived table. Until there is a private server, a temporary
    /// one is asked.
    pub(super) async fn prepare_tables(
        &self,
        config: &Config,
    ) -> Result<Vec<Result<Layout, StoreError>>, Error> {
        let Some(specs) = config.tables.as_ref().filter(|specs| !specs.is_empty()) else {
            return Ok(Vec::new());
        };
        let mut temporary = None;
        let database = match &self.storage {
            Some(storage) => storage.database.clone(),
            None if config.database_url.is_some() => return Ok(Vec::new()),
            None => {
                let url = &temporary.insert(TemporaryServer::start().await?).url;
                Database::connect(url, &config.schema).await?
            }
        };
        let (catalog, mut findings) = (config.catalog(), Vec::new());
        for spec in specs {
            findings.push(database.prepare(spec, &catalog).await);
        }
        Ok(findings)
    }

    /// A database that doesn't answer has had its own line.
    pub(super) async fn lock_shortage(&self, network: &Network) -> Option<String> {
        let tables: Vec<_> = network.contracts.iter().flat_map(|it| it.tables()).collect();
        self.storage.as_ref()?.database.lock_shortage(&tables).await.ok()?
    }

    /// Fails as registering `network` would. Give it the networks in the config's order.
    pub(super) async fn rehearse(
        &self,
        network: &Network,
        source: &dyn ChainSource,
    ) -> Result<(), Error> {
        let wanted = resolve(network, source, &self.networks, &self.claims).await?;
        let Some(Storage { database, .. }) = &self.storage else { return Ok(()) };
        match database.preflight(&wanted).await {
            Err(StoreError::Refused(message)) => Err(Error::Usage(message)),
            outcome => Ok(outcome?),
        }
    }
}
