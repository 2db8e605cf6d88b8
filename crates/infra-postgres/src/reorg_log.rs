//! Rows of `reorgs`.

use prism_domain::{B256, BlockNumber, BlockRef, ChainId, Epoch, Reorg, internal::StoreName};

use crate::sql::{ReadColumn, Result, Tx, int, query};

/// With the store that recorded it.
pub(crate) async fn read_after(
    tx: &mut Tx,
    chain_id: ChainId,
    epoch: Epoch,
) -> Result<Option<(Reorg, StoreName)>> {
    let select =
        query("SELECT * FROM reorgs WHERE chain_id = $1 AND epoch > $2 ORDER BY epoch LIMIT 1");
    let select = select.bind(int(chain_id.0)).bind(int(epoch.0));
    let Some(row) = select.fetch_optional(&mut **tx).await? else { return Ok(None) };
    let numbers: Vec<u64> = row.read("orphaned_block_numbers")?;
    let hashes: Vec<B256> = row.read("orphaned_block_hashes")?;
    let blocks = numbers.into_iter().zip(hashes).map(|(number, hash)| BlockRef { number, hash });
    let mut reorg = Reorg::new(row.read("epoch")?, row.read("fork_block")?, row.read("source")?);
    reorg.orphaned_blocks = blocks.collect();
    reorg.deleted_rows = row.read("deleted_rows")?;
    reorg.invalidated_tx_hashes = row.read("invalidated_tx_hashes")?;
    Ok(Some((reorg, StoreName(row.read("store")?))))
}

/// Also moves the network to the reorg's epoch, with this `finalized` block.
pub(crate) async fn record(
    tx: &mut Tx,
    chain_id: ChainId,
    reorg: &Reorg,
    finalized: Option<BlockNumber>,
) -> Result<()> {
    let blocks = &reorg.orphaned_blocks;
    query(
        "WITH recorded AS (
             INSERT INTO reorgs (chain_id, epoch, fork_block, depth, source, orphaned_block_numbers,
                                 orphaned_block_hashes, invalidated_tx_hashes, deleted_rows, store)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, (SELECT name FROM store_identity))
         )
         UPDATE networks SET epoch = $2, finalized_block = $10 WHERE chain_id = $1",
    )
    .bind(int(chain_id.0))
    .bind(int(reorg.epoch.0))
    .bind(int(reorg.fork_block))
    .bind(int(reorg.depth()))
    .bind(reorg.source.as_str())
    .bind(blocks.iter().map(|block| int(block.number)).collect::<Vec<_>>())
    .bind(blocks.iter().map(|block| block.hash.0).collect::<Vec<_>>())
    .bind(reorg.invalidated_tx_hashes.iter().map(|hash| hash.0).collect::<Vec<_>>())
    .bind(int(reorg.deleted_rows))
    .bind(finalized.map(int))
    .execute(&mut **tx)
    .await?;
    Ok(())
}
