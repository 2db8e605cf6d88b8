//! Noticing that the database is a copy, whose history may have been turned back.
//!
//! Consumers may then know of blocks and reorgs that it doesn't. Only what it holds as final is
//! surely common to both, so a reorg that deletes nothing is recorded above that.

use prism_domain::{ReorgSource, StoreIdentity, StoreName};

use crate::{
    Database,
    sql::{ReadColumn, Result, Tx, query},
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

/// The epoch jumps to the clock's milliseconds, above any that the lost history can have reached.
/// That keeps a consumer right that compares epochs and knows nothing of stores.
async fn record_reorgs(tx: &mut Tx) -> Result<()> {
    query("SELECT FROM networks ORDER BY chain_id FOR UPDATE").execute(&mut **tx).await?;
    let record = query(
        "WITH moved AS (
             UPDATE networks
             SET epoch = greatest(epoch + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint)
             RETURNING chain_id, epoch, finalized_block,
                       least(start_block, (SELECT min(c.start_block) FROM contracts c
                                           WHERE c.chain_id = networks.chain_id)) AS first_block
         )
         INSERT INTO reorgs (chain_id, epoch, fork_block, depth, source, orphaned_block_numbers,
                             orphaned_block_hashes, invalidated_tx_hashes, deleted_rows)
         SELECT chain_id, epoch, coalesce(finalized_block, greatest(first_block - 1, 0)), 0, $1, '{}', '{}', '{}', 0
         FROM moved",
    );
    record.bind(ReorgSource::Restore.as_str()).execute(&mut **tx).await?;
    Ok(())
}
