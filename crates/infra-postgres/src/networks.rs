//! Reading and locking rows of `networks`.

use prism_domain::{
    BlockRef, ChainId, Position,
    internal::{IndexSettings, NetworkSpec, StoredNetwork},
};
use sqlx::postgres::PgRow;

use crate::sql::{ReadColumn, Result, Tx, int, query};

/// A query for the rows that [`network`] reads, ending in `$tail`.
macro_rules! select_networks {
    ($tail:literal) => {
        concat!("SELECT *, large_transfer_threshold::text AS threshold FROM networks ", $tail)
    };
}

fn network(row: &PgRow) -> Result<StoredNetwork> {
    let start_block = row.read("start_block")?;
    let tables: Vec<String> = row.read("indexed_tables")?;
    let tip = Option::zip(row.read("tip_block")?, row.read("tip_hash")?);
    let mut position = Position::default();
    position.start_block = start_block;
    position.tip = tip.map(|(number, hash)| BlockRef { number, hash });
    position.head = row.read("head_block")?;
    position.finalized = row.read("finalized_block")?;
    position.tag_served = row.read("finality_tag_served")?;
    position.epoch = row.read("epoch")?;
    position.settled_epoch = row.read("settled_epoch")?;
    // `prism check` also reads a store that has yet to be migrated, and lacks these.
    position.history_from = row.read("history_from").unwrap_or(start_block);
    position.pruned_before = row.read("pruned_before").unwrap_or_default();
    position.revision = row.read("revision").unwrap_or_default();
    Ok(StoredNetwork {
        configured_start: row.read("configured_start").ok(),
        spec: NetworkSpec {
            name: row.read("name")?,
            chain_id: row.read("chain_id")?,
            start_block,
            index: IndexSettings::new(&tables, row.read("threshold")?),
            window_size: row.read("window_size")?,
        },
        position,
    })
}

pub(crate) async fn read_network(tx: &mut Tx, chain_id: ChainId) -> Result<StoredNetwork> {
    let select = query(select_networks!("WHERE chain_id = $1")).bind(int(chain_id.0));
    network(&select.fetch_one(&mut **tx).await?)
}

/// Reads a network, and keeps other writers away from it until `tx` ends.
pub(crate) async fn lock_network(tx: &mut Tx, chain_id: ChainId) -> Result<StoredNetwork> {
    let select = query(select_networks!("WHERE chain_id = $1 FOR UPDATE")).bind(int(chain_id.0));
    network(&select.fetch_one(&mut **tx).await?)
}

pub(crate) async fn read_networks(tx: &mut Tx) -> Result<Vec<StoredNetwork>> {
    let rows = query(select_networks!("ORDER BY name")).fetch_all(&mut **tx).await?;
    rows.iter().map(network).collect()
}

/// Keeps a network's gaps as they are until `tx` ends. A fill holds this and not the network, so
/// new blocks go on. Whoever needs both takes this one first.
pub(crate) async fn lock_history(tx: &mut Tx, chain_id: ChainId) -> Result<()> {
    let lock = query(
        "SELECT pg_advisory_xact_lock(hashtext('prism history ' || current_schema()), hashtext($1))",
    );
    lock.bind(chain_id.to_string()).execute(&mut **tx).await?;
    Ok(())
}

/// Tells every loop to read the network's definitions again.
pub(crate) async fn revise(tx: &mut Tx, chain_id: ChainId) -> Result<()> {
    let update = query("UPDATE networks SET revision = revision + 1 WHERE chain_id = $1");
    update.bind(int(chain_id.0)).execute(&mut **tx).await?;
    Ok(())
}
