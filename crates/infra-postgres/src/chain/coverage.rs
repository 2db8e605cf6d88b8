//! Where each built-in table's blocks begin. They all end at the tip.

use prism_domain::{
    BlockNumber, ChainId,
    internal::{IndexSettings, StoredNetwork},
};

use crate::{
    gaps,
    sql::{ReadColumn, Result, Tx, int, query},
};

/// Each table of `index` has every block from `first` on, but for its gaps.
pub(crate) async fn reset(
    tx: &mut Tx,
    chain_id: ChainId,
    index: &IndexSettings,
    first: BlockNumber,
) -> Result<()> {
    let chain_id = int(chain_id.0);
    query("DELETE FROM table_starts WHERE chain_id = $1").bind(chain_id).execute(&mut **tx).await?;
    let insert = query("INSERT INTO table_starts SELECT $1, unnest($2::text[]), $3");
    insert.bind(chain_id).bind(index.names()).bind(int(first)).execute(&mut **tx).await?;
    Ok(())
}

/// Where `blocks` has no hole from, on a network that stores only headers.
pub(crate) async fn blocks_from(tx: &mut Tx, network: &StoredNetwork) -> Result<BlockNumber> {
    // `prism check` also reads a store that has yet to be migrated.
    let is_there = query("SELECT WHERE to_regclass('table_starts') IS NOT NULL");
    if is_there.fetch_optional(&mut **tx).await?.is_none() {
        return Ok(network.spec.start_block);
    }
    let select =
        query("SELECT first_block FROM table_starts WHERE chain_id = $1 AND name = 'blocks'");
    select.bind(int(network.spec.chain_id.0)).fetch_one(&mut **tx).await?.read_at(0)
}

/// For a network that is left with headers alone, which need no history.
pub(crate) async fn leave_out_old_blocks(tx: &mut Tx, chain_id: ChainId) -> Result<()> {
    let unfilled = gaps::read_unfilled(tx, chain_id).await?.into_iter();
    if let Some(first) =
        unfilled.filter(|it| !it.lack.is_of_contract()).map(|it| it.unfilled_end).max()
    {
        restart_at(tx, chain_id, first, false).await?;
    }
    gaps::forget(tx, chain_id, ("blocks", false), None).await
}

/// For a network that leaves blocks out: it has all from `block` on, and perhaps none below.
/// After a rollback, that holds `only_if_lower`.
pub(super) async fn restart_at(
    tx: &mut Tx,
    chain_id: ChainId,
    block: BlockNumber,
    only_if_lower: bool,
) -> Result<()> {
    let update = query(
        "UPDATE table_starts SET first_block = $2 WHERE chain_id = $1 AND (first_block > $2 OR NOT $3)",
    );
    update.bind(int(chain_id.0)).bind(int(block)).bind(only_if_lower).execute(&mut **tx).await?;
    Ok(())
}
