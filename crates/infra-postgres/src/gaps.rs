//! Rows of `gaps`. Whoever writes them holds the network's history.

use std::ops::RangeInclusive;

use prism_domain::{
    BlockNumber, ChainId,
    internal::{Checkpoint, Gap, GapId, Lack, NewGap},
    ports::StoreError,
};
use sqlx::postgres::PgRow;

use crate::sql::{ReadColumn, Result, Tx, int, query};

/// A query for the rows that [`gap`] reads, with `$columns` besides, ending in `$tail`.
macro_rules! select_gaps {
    ($columns:literal, $tail:literal) => {
        concat!(
            "SELECT id, name, lack::text, is_first, first_block, g.end_block, unfilled_end,
                    (unfilled_end - first_block) * recent_seconds / nullif(recent_blocks, 0) AS time_left",
            $columns,
            " FROM gaps g ",
            $tail
        )
    };
}
pub(crate) use select_gaps;

pub(crate) fn gap(row: &PgRow) -> Result<Gap> {
    Ok(Gap {
        id: GapId(row.read("id")?),
        name: row.read("name")?,
        lack: row.read("lack")?,
        blocks: row.read("first_block")?..row.read("end_block")?,
        unfilled_end: row.read("unfilled_end")?,
        is_first: row.read("is_first")?,
        time_left: row.read("time_left")?,
    })
}

pub(crate) async fn read_unfilled(tx: &mut Tx, chain_id: ChainId) -> Result<Vec<Gap>> {
    let select = query(select_gaps!(
        "",
        r#"WHERE chain_id = $1 AND unfilled_end > first_block
           ORDER BY CASE WHEN of_contract THEN name END COLLATE "C" NULLS FIRST, id"#
    ));
    select.bind(int(chain_id.0)).fetch_all(&mut **tx).await?.iter().map(gap).collect()
}

/// Pruned blocks are left out, except where a factory's children have to be found.
pub(crate) async fn insert(tx: &mut Tx, chain_id: ChainId, gap: &NewGap) -> Result<GapId> {
    let insert = query(
        "WITH gap AS (
             INSERT INTO gaps (chain_id, name, of_contract, lack, is_first, first_block, end_block, unfilled_end)
             SELECT $1, $2, $3, $4::jsonb, $5, greatest($6, lowest), greatest($7, lowest), greatest($7, lowest)
             FROM (SELECT CASE WHEN $9 THEN 0 ELSE pruned_before END FROM networks WHERE chain_id = $1) kept (lowest)
             RETURNING id
         ), emitters AS (INSERT INTO gap_emitters SELECT id, unnest($8::bytea[]), 0 FROM gap)
         TABLE gap",
    )
    .bind(int(chain_id.0))
    .bind(&gap.name)
    .bind(gap.lack.is_of_contract())
    .bind(serde_json::json!(gap.lack).to_string())
    .bind(gap.is_first)
    .bind(int(gap.blocks.start))
    .bind(int(gap.blocks.end))
    .bind(gap.emitters.iter().map(|address| address.into_array()).collect::<Vec<_>>())
    .bind(matches!(gap.lack, Lack::Children { .. }));
    Ok(GapId(insert.fetch_one(&mut **tx).await?.read("id")?))
}

/// Notes that each gap has these blocks now. A conflict unless they are the last that it lacked.
pub(crate) async fn narrow(
    tx: &mut Tx,
    filled: &[(GapId, RangeInclusive<BlockNumber>)],
) -> Result<()> {
    let each = |value: fn(&(GapId, RangeInclusive<u64>)) -> u64| -> Vec<_> {
        filled.iter().map(|it| int(value(it))).collect()
    };
    // A pause of more than a minute says nothing of the rate.
    let update = query(
        "UPDATE gaps g
         SET unfilled_end = first, moved_at = clock_timestamp(),
             recent_blocks = 0.8 * recent_blocks + (last + 1 - first),
             recent_seconds = 0.8 * recent_seconds + least(60, abs(extract(epoch FROM clock_timestamp() - moved_at)))
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) filled (id, first, last)
         WHERE g.id = filled.id AND unfilled_end = last + 1 AND first_block <= first",
    );
    let update =
        update.bind(each(|it| it.0.0)).bind(each(|it| *it.1.start())).bind(each(|it| *it.1.end()));
    match update.execute(&mut **tx).await?.rows_affected() == filled.len() as u64 {
        true => Ok(()),
        false => Err(StoreError::Conflict.into()),
    }
}

/// After a rollback, all that is above it will be stored whole. The built-in tables go on from
/// `next_block`.
pub(crate) async fn rewind(
    tx: &mut Tx,
    chain_id: ChainId,
    fork_block: BlockNumber,
    next_block: BlockNumber,
) -> Result<()> {
    let update = query(
        "WITH orphans AS (
             DELETE FROM gap_emitters WHERE block_number > $2
               AND gap = ANY(ARRAY(SELECT id FROM gaps WHERE chain_id = $1 AND lack ->> 'kind' = 'children'))
         ), ends AS (
             SELECT id, CASE WHEN of_contract THEN $2 + 1 ELSE $3 END AS kept_end
             FROM gaps WHERE chain_id = $1
         )
         UPDATE gaps g
         SET first_block = least(first_block, kept_end), end_block = kept_end, unfilled_end = least(unfilled_end, kept_end)
         FROM ends WHERE g.id = ends.id AND end_block > kept_end",
    );
    update
        .bind(int(chain_id.0))
        .bind(int(fork_block))
        .bind(int(next_block))
        .execute(&mut **tx)
        .await?;
    Ok(())
}

/// For a contract that is about to be indexed afresh. Its gaps stay, with nothing to fill, since
/// streams may still owe their rows.
pub(crate) async fn start_afresh(tx: &mut Tx, chain_id: ChainId, contract: &str) -> Result<()> {
    let bound = |sql| query(sql).bind(int(chain_id.0)).bind(contract);
    // Children that are not found yet may have rows in any block, which any stream may have passed.
    let searches = bound(
        "WITH searches AS (
             SELECT id, next_block FROM gaps JOIN contracts USING (chain_id, name)
             WHERE (chain_id, name) = ($1, $2) AND lack ->> 'kind' = 'children'
         ), found AS (DELETE FROM gap_emitters WHERE gap = ANY(ARRAY(SELECT id FROM searches)))
         UPDATE gaps g SET id = DEFAULT, lack = $3::jsonb, end_block = greatest(end_block, next_block)
         FROM searches WHERE g.id = searches.id",
    );
    searches.bind(serde_json::json!(Lack::ALL_EVENTS).to_string()).execute(&mut **tx).await?;
    let close = bound(
        "UPDATE gaps g SET (first_block, unfilled_end, end_block) = (
             SELECT start, start, greatest(start, g.end_block)
             FROM networks, greatest(pruned_before, CASE WHEN NOT is_first THEN first_block END) start
             WHERE chain_id = $1)
         WHERE (chain_id, name, of_contract) = ($1, $2, true)",
    );
    close.execute(&mut **tx).await?;
    Ok(())
}

/// For a contract that is no longer followed. Should it come back, the streams that are behind it,
/// or may go back for a reorg, owe the rows that they pass meanwhile.
pub(crate) async fn retire(tx: &mut Tx, chain_id: ChainId, contract: &Checkpoint) -> Result<()> {
    let behind = query(
        "SELECT ARRAY(SELECT stream FROM stream_cursors c JOIN networks n USING (chain_id)
                      WHERE chain_id = $1 AND (next_block < $2 OR c.epoch < n.epoch))",
    );
    let behind = behind.bind(int(chain_id.0)).bind(int(contract.next_block));
    let behind: Vec<String> = behind.fetch_one(&mut **tx).await?.read_at(0)?;
    if behind.is_empty() {
        return Ok(());
    }
    let gap = NewGap::of_retirement(&contract.contract, contract.next_block);
    let owe = query(
        "INSERT INTO stream_debts SELECT stream, $2, next_block FROM stream_cursors WHERE chain_id = $1 AND stream = ANY($3)",
    );
    let owe = owe.bind(int(chain_id.0)).bind(int(insert(tx, chain_id, &gap).await?.0));
    owe.bind(behind).execute(&mut **tx).await?;
    Ok(())
}

/// Forgets the gaps of a table or a contract whose rows are deleted, or only the one that is `only`.
pub(crate) async fn forget(
    tx: &mut Tx,
    chain_id: ChainId,
    (name, of_contract): (&str, bool),
    only: Option<GapId>,
) -> Result<()> {
    let delete = query(
        "WITH gone AS (
             DELETE FROM gaps WHERE (chain_id, name, of_contract) = ($1, $2, $3) AND id = coalesce($4, id) RETURNING id
         ), emitters AS (DELETE FROM gap_emitters WHERE gap = ANY(ARRAY(TABLE gone)))
         DELETE FROM stream_debts WHERE gap = ANY(ARRAY(TABLE gone))",
    );
    let delete = delete.bind(int(chain_id.0)).bind(name).bind(of_contract);
    delete.bind(only.map(|gap| int(gap.0))).execute(&mut **tx).await?;
    Ok(())
}
