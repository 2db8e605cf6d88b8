//! Where each built-in table's blocks begin. They all end at the tip.

use prism_domain::{
    BlockNumber, ChainId,
    internal::{ACCOUNTS, NetworkSpec},
};

use crate::sql::{Result, Tx, int, query};

/// For a network that has no block yet.
pub(crate) async fn reset(tx: &mut Tx, spec: &NetworkSpec) -> Result<()> {
    let (chain_id, accounts) = (int(spec.chain_id.0), spec.index.has(ACCOUNTS).then_some(ACCOUNTS));
    query("DELETE FROM table_starts WHERE chain_id = $1").bind(chain_id).execute(&mut **tx).await?;
    query("INSERT INTO table_starts SELECT $1, unnest($2::text[]), $3")
        .bind(chain_id)
        .bind(spec.index.tables().map(|table| &*table.name).chain(accounts).collect::<Vec<_>>())
        .bind(int(spec.start_block))
        .execute(&mut **tx)
        .await?;
    Ok(())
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
