//! Which of several instances' configs is the newest.

use prism_domain::{
    ChainId,
    internal::{Lack, Registration},
};

use crate::sql::{ReadColumn, Result, Tx, int, query};

/// Stands among a network's configs for a reindex or a drop.
const REMOVAL: &str = "";

/// Where a config stands among those that a network has had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConfigAge {
    /// It is the last, or is new.
    Newest,
    /// Another came after it.
    Older,
    /// It may ask for what an operator has removed since.
    Obsolete,
}

/// The digests of a network's configs, newest last.
#[derive(PartialEq, Eq)]
pub(crate) struct Configs(Vec<String>);

impl Configs {
    pub(crate) async fn read(tx: &mut Tx, chain_id: ChainId) -> Result<Self> {
        let select =
            query("SELECT coalesce((SELECT configs FROM networks WHERE chain_id = $1), '{}')");
        Ok(Self(select.bind(int(chain_id.0)).fetch_one(&mut **tx).await?.read_at(0)?))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has_none_but(&self, digest: &str) -> bool {
        self.0.iter().all(|it| it == digest)
    }

    pub(crate) async fn age(&self, tx: &mut Tx, wanted: &Registration) -> Result<ConfigAge> {
        let later = Vec::from_iter(self.0.iter().skip_while(|it| **it != wanted.digest).skip(1));
        if later.iter().any(|it| *it == REMOVAL) {
            return Ok(ConfigAge::Obsolete);
        }
        // A config that was never applied shows its age by a threshold that has been replaced.
        let was = wanted.spec.index.large_transfer_threshold;
        let replaced = query(
            "SELECT FROM gaps JOIN networks USING (chain_id)
             WHERE chain_id = $1 AND lack = $2::jsonb AND large_transfer_threshold <> $3::numeric",
        )
        .bind(int(wanted.spec.chain_id.0))
        .bind(serde_json::json!(Lack::Threshold { was }).to_string())
        .bind(was.to_string());
        let is_older = !later.is_empty() || replaced.fetch_optional(&mut **tx).await?.is_some();
        Ok(if is_older { ConfigAge::Older } else { ConfigAge::Newest })
    }
}

/// Makes the config with this digest the network's newest.
pub(crate) async fn record_config(tx: &mut Tx, chain_id: ChainId, digest: &str) -> Result<()> {
    let update =
        query("UPDATE networks SET configs = array_remove(configs, $2) || $2 WHERE chain_id = $1");
    update.bind(int(chain_id.0)).bind(digest).execute(&mut **tx).await?;
    Ok(())
}

/// Makes every config that the network has had obsolete.
pub(crate) async fn supersede_configs(tx: &mut Tx, chain_id: ChainId) -> Result<()> {
    record_config(tx, chain_id, REMOVAL).await
}
