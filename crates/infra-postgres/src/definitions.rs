//! The contracts' definitions, which every instance takes from the store.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prism_domain::{Name, internal::Contract, ports::StoreError};

use crate::sql::{ReadColumn, Result, Tx, query};

/// Those that this process has read, by digest. Every block's write needs them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Definitions(Arc<Mutex<HashMap<String, Arc<Contract>>>>);

impl Definitions {
    fn known(&self) -> MutexGuard<'_, HashMap<String, Arc<Contract>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if `fingerprint` is no digest, but a summary by the first release.
    pub(crate) async fn read(
        &self,
        tx: &mut Tx,
        name: &Name,
        fingerprint: &str,
    ) -> Result<Option<Arc<Contract>>> {
        let known = self.known().get(fingerprint).cloned();
        if known.is_some() || !fingerprint.starts_with("0x") {
            return Ok(known);
        }
        let select = query("SELECT definition FROM definitions WHERE digest = $1");
        let json: String = select.bind(fingerprint).fetch_one(&mut **tx).await?.read_at(0)?;
        let definition = serde_json::from_str(&json).map_err(|error| error.to_string());
        let contract = definition
            .and_then(|it| Contract::new(name.clone(), it).map_err(|error| error.to_string()))
            .map_err(|why| {
                StoreError::Unavailable(format!("the definition of `{name}` can't be read: {why}"))
            })?;
        Ok(Some(self.known().entry(fingerprint.to_owned()).or_insert(contract.into()).clone()))
    }

    /// Returns its digest.
    pub(crate) async fn write(tx: &mut Tx, contract: &Contract) -> Result<String> {
        let (insert, digest) = (
            query("INSERT INTO definitions VALUES ($1, $2) ON CONFLICT DO NOTHING"),
            contract.digest(),
        );
        insert.bind(&digest).bind(contract.to_json()).execute(&mut **tx).await?;
        Ok(digest)
    }
}
