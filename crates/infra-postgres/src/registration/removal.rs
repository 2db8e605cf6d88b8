//! Taking tables out of a network's `index`.

use prism_domain::{
    ChainId,
    internal::{ACCOUNTS, IndexSettings, StoredNetwork},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use crate::{
    Database,
    chain::{coverage, tokens},
    gaps,
    networks::revise,
    precedence::supersede_configs,
    sql::{int, port, query, quoted},
};

impl Database {
    /// Takes `entries` out of a network's `index`, and deletes their rows. Its blocks wait meanwhile.
    pub async fn drop_from_index(
        &self,
        chain_id: ChainId,
        entries: &[&str],
    ) -> Result<(), StoreError> {
        port(async {
            let (mut tx, StoredNetwork { spec, .. }) = self.redefining(chain_id).await?;
            let mut kept = spec.index.entries.clone();
            kept.retain(|entry| !entries.contains(entry));
            let index = IndexSettings::new(&kept, spec.index.large_transfer_threshold);
            if index.has(ACCOUNTS) && !index.has("transactions") {
                let why = "`accounts` counts over `transactions`; drop that too";
                return Err(StoreError::Refused(why.into()).into());
            }
            for table in spec.index.names().into_iter().filter(|it| !index.names().contains(it)) {
                let delete = format!(
                    "WITH start AS (DELETE FROM table_starts WHERE chain_id = $1 AND name = $2)
                     DELETE FROM {} WHERE chain_id = $1",
                    quoted(table)
                );
                query(AssertSqlSafe(delete))
                    .bind(int(chain_id.0))
                    .bind(table)
                    .execute(&mut *tx)
                    .await?;
                gaps::forget(&mut tx, chain_id, (table, false), None).await?;
            }
            if !index.has("token_transfers") {
                tokens::forget(&mut tx, chain_id).await?;
            }
            if !index.needs_bodies() {
                coverage::leave_out_old_blocks(&mut tx, chain_id).await?;
            }
            let update = query("UPDATE networks SET indexed_tables = $2 WHERE chain_id = $1");
            update.bind(int(chain_id.0)).bind(&index.entries).execute(&mut *tx).await?;
            revise(&mut tx, chain_id).await?;
            supersede_configs(&mut tx, chain_id).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
