//! Finding out what registering would refuse, without writing.

use prism_domain::{
    Contract, NetworkSpec,
    ports::{NetworkRegistry, StoreError},
};

use crate::{
    Database,
    contracts::registration::{Registration, stored_contract},
    registry::refuse_other_index,
    sql::{port, query},
};

impl Database {
    /// Whether prism has its tables here, even if they have yet to be migrated.
    pub async fn is_set_up(&self) -> Result<bool, StoreError> {
        port(async {
            let select = query("SELECT WHERE to_regclass('prism_migrations') IS NOT NULL");
            Ok(select.fetch_optional(&mut *self.snapshot().await?).await?.is_some())
        })
        .await
    }

    /// Refuses as registering `spec` and its `contracts` would.
    pub async fn preflight(
        &self,
        spec: &NetworkSpec,
        contracts: &[&Contract],
    ) -> Result<(), StoreError> {
        let is_set_up = self.is_set_up().await?;
        let networks = if is_set_up { self.networks().await? } else { Vec::new() };
        if let Some(stored) = networks.iter().find(|it| it.spec.chain_id == spec.chain_id) {
            refuse_other_index(stored, spec)?;
        }
        let mut tx = self.snapshot().await?;
        for contract in contracts {
            let stored =
                if is_set_up { stored_contract(&mut tx, &contract.name).await? } else { None };
            let wanted = Registration {
                database: self,
                contract,
                chain_id: spec.chain_id,
                network_start: spec.start_block,
                reindex: false,
            };
            wanted.plan(&mut tx, stored.as_ref()).await?;
        }
        Ok(())
    }
}
