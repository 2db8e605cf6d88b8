//! Noticing that the database is a copy, whose history may have been turned back.

use prism_domain::internal::{StoreIdentity, StoreName, StoredNetwork, plan_restore};

use crate::{
    Database,
    networks::read_networks,
    reorg_log,
    sql::{ReadColumn, Result, Tx, int, query},
};

/// The store's identity, or `None` if the database has been restored since it took it.
pub(crate) async fn read_identity(tx: &mut Tx) -> Result<Option<StoreIdentity>> {
    // Roles differ in what they may see, so only what both fingerprints have is compared.
    let select = query(
        "SELECT id::text, name FROM store_identity
         WHERE NOT EXISTS (SELECT FROM jsonb_each(prism_fingerprint()) WHERE fingerprint -> key <> value)",
    );
    let Some(row) = select.fetch_optional(&mut **tx).await? else { return Ok(None) };
    Ok(Some(StoreIdentity { id: row.read("id")?, name: StoreName(row.read("name")?) }))
}

impl Database {
    /// Takes a new identity if the database has been restored, and returns the one that it has.
    pub(crate) async fn notice_restore(&self) -> Result<StoreIdentity> {
        if let Some(identity) = read_identity(&mut self.snapshot().await?).await? {
            return Ok(identity);
        }
        let mut tx = self.write().await?;
        query("SELECT FROM store_identity FOR UPDATE").fetch_one(&mut *tx).await?;
        // Another instance may have held that lock for the same purpose.
        if let Some(identity) = read_identity(&mut tx).await? {
            return Ok(identity);
        }
        let identity = renew_identity(&mut tx).await?;
        record_reorgs(&mut tx).await?;
        tx.commit().await?;
        tracing::warn!(
            store = %identity.name,
            "the database was restored or has failed over; streams send again what was not final in it"
        );
        Ok(identity)
    }
}

/// Only the clock can order two restores of one backup, since neither knows of the other.
async fn renew_identity(tx: &mut Tx) -> Result<StoreIdentity> {
    let renew = query(
        "UPDATE store_identity
         SET id = fresh,
             name = lpad(to_hex(greatest((extract(epoch FROM clock_timestamp()) * 1000)::bigint,
                                         ('x' || left(name, 12))::bit(48)::bigint + 1)), 12, '0')
                    || left(fresh::text, 4)
         FROM gen_random_uuid() fresh RETURNING id::text, name",
    );
    let row = renew.fetch_one(&mut **tx).await?;
    query("UPDATE store_identity SET fingerprint = prism_fingerprint()").execute(&mut **tx).await?;
    Ok(StoreIdentity { id: row.read("id")?, name: StoreName(row.read("name")?) })
}

async fn record_reorgs(tx: &mut Tx) -> Result<()> {
    query("SELECT FROM networks ORDER BY chain_id FOR UPDATE").execute(&mut **tx).await?;
    for StoredNetwork { spec, position, .. } in read_networks(tx).await? {
        let select = query(
            "SELECT least($2, min(start_block)), (extract(epoch FROM clock_timestamp()) * 1000)::bigint
             FROM contracts WHERE chain_id = $1",
        );
        let select = select.bind(int(spec.chain_id.0)).bind(int(position.history_from));
        let row = select.fetch_one(&mut **tx).await?;
        let reorg = plan_restore(&position, row.read_at(0)?, row.read_at(1)?);
        reorg_log::record(tx, spec.chain_id, &reorg, position.finalized).await?;
    }
    Ok(())
}
