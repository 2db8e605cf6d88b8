//! Telling the store which derived tables a config has.

use std::{convert::Infallible, sync::Arc, time::Duration};

use prism_domain::{
    Name,
    internal::{NetworkRegistry, StreamRegistry, Table},
    ports::StoreError,
};
use prism_engine::registration;
use prism_infra_postgres::{Database, Layout};
use tokio::time::sleep;

use crate::config::Config;

const RESTORE_POLL: Duration = Duration::from_secs(2);

/// A config's derived tables, once PostgreSQL has accepted them.
#[derive(Default)]
pub(crate) struct Definitions {
    /// The networks that have these tables. Empty if there is no config file.
    networks: Vec<Name>,
    layouts: Vec<Layout>,
}

impl Definitions {
    /// It changes nothing.
    pub(crate) async fn prepare(config: &Config, database: &Database) -> Result<Self, StoreError> {
        let Some(specs) = &config.tables else { return Ok(Self::default()) };
        let (catalog, mut layouts) = (config.catalog(), Vec::new());
        for spec in specs {
            layouts.push(database.prepare(spec, &catalog).await?);
        }
        Ok(Self { networks: config.networks.iter().map(|it| it.name.clone()).collect(), layouts })
    }

    pub(crate) fn tables(&self) -> Vec<Arc<Table>> {
        self.layouts.iter().map(Layout::table).collect()
    }

    /// A config that is about to be refused must not change the tables of one that runs. It asks
    /// no endpoint, since tables are built with none.
    pub(crate) async fn rehearse(
        &self,
        config: &Config,
        database: &Database,
    ) -> Result<(), StoreError> {
        for stored in database.networks().await? {
            let (name, chain_id) = (&stored.spec.name, stored.spec.chain_id);
            let Some(network) = config.networks.iter().find(|it| it.name == *name) else {
                continue;
            };
            if !self.layouts.is_empty()
                || !database.chain(chain_id).derived.statuses().await?.is_empty()
            {
                let wanted = registration(network, chain_id, Some(&stored), 0);
                database
                    .preflight(&wanted.map_err(|why| StoreError::Refused(why.to_string()))?)
                    .await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn apply(&self, database: &Database) -> Result<(), StoreError> {
        self.layouts
            .iter()
            .filter_map(Layout::warning)
            .for_each(|warning| tracing::warn!("{warning}"));
        database.define(&self.networks, &self.layouts).await
    }

    /// A restore brings back the definitions of its backup.
    pub(crate) async fn apply_after_restores(&self, database: &Database) -> Infallible {
        if self.layouts.is_empty() {
            return std::future::pending().await;
        }
        let mut known = None;
        loop {
            // The follower reports a database that is down.
            if let Ok(store) = database.identity().await
                && (*known.get_or_insert(store.clone()) == store
                    || self.apply(database).await.is_ok())
            {
                known = Some(store);
            }
            sleep(RESTORE_POLL).await;
        }
    }
}
