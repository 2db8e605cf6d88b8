//! The derived tables' share of a rollback. It reads their journals, and runs none of their queries.

use prism_domain::{BlockNumber, ChainId};
use sqlx::AssertSqlSafe;

use super::{
    build::{Build, run, select_builds},
    increment::{BY_KEY, Increment},
    list,
};
use crate::{
    Database,
    database::WRITE_SETTINGS,
    sql::{ReadColumn, Result, Tx, int, query},
};

/// For a user's lock on the table. New blocks wait meanwhile.
const PATIENCE: &str = "SET LOCAL lock_timeout = '5s'";
const USUAL_PLANS: &str = "SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = on";

impl Database {
    pub(crate) async fn rewind_derived(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
        fork_block: BlockNumber,
    ) -> Result<()> {
        let select = query(select_builds!("WHERE chain_id = $1 ORDER BY b.id FOR UPDATE OF b"))
            .bind(int(chain_id.0));
        for row in select.fetch_all(&mut **tx).await? {
            let mut build = self.build(&row)?;
            let next_block = build.blocks.end.min(fork_block + 1).max(build.blocks.start);
            if next_block < build.blocks.end && !build.signature.is_empty() {
                run(tx, [format!("SAVEPOINT undoing; {BY_KEY}; {PATIENCE}")]).await?;
                // What a user has done to the table must not keep the chain from being corrected.
                if let Err(error) = undo(tx, &build, fork_block).await {
                    let message = error.lasting_message().map(str::to_owned).ok_or(error)?;
                    tracing::warn!(table = %build.layout.name, "a derived table could not be rolled back, and is built again: {message}");
                    run(tx, ["ROLLBACK TO SAVEPOINT undoing".into()]).await?;
                    build.signature.clear();
                }
                run(tx, [format!("RELEASE SAVEPOINT undoing; {USUAL_PLANS}; {WRITE_SETTINGS}")])
                    .await?;
            }
            // The turn voids a step that has read the orphans.
            let update = query(
                "UPDATE derived_builds SET next_block = $2, signature = $3, turn = turn + 1, error = NULL, is_stuck = false WHERE id = $1",
            );
            update
                .bind(int(build.id.0))
                .bind(int(next_block))
                .bind(&build.signature)
                .execute(&mut **tx)
                .await?;
        }
        Ok(())
    }
}

/// Puts back each row as it was before the first step that reaches above `fork_block`, and then
/// repeats the part of that step which stays.
async fn undo(tx: &mut Tx, build: &Build, fork_block: BlockNumber) -> Result<()> {
    let Build { layout, rows, journal, .. } = build;
    let (fork, key) = (int(fork_block), layout.key().len());
    let undone = format!("FROM {journal} WHERE last_block > {fork}");

    let first_step =
        query(AssertSqlSafe(format!("SELECT first_block {undone} ORDER BY last_block LIMIT 1")));
    let Some(first_step) = first_step.fetch_optional(&mut **tx).await? else { return Ok(()) };
    let (kept_blocks, mut kept) = (first_step.read_at(0)?..fork_block + 1, None);
    if !kept_blocks.is_empty() {
        let unnested = list((0..layout.inputs.len()).map(|at| format!("unnest(i{at}) AS i{at}")));
        let step = format!("{undone} AND first_block <= {fork}");
        let inputs = format!("SELECT * FROM (SELECT {unnested} {step}) whole WHERE i0 <= {fork}");
        let select = query(AssertSqlSafe(Increment::select(build, &inputs)));
        kept = Some(Increment::read(&select.fetch_one(&mut **tx).await?)?);
    }

    let outputs = layout.outputs.iter().enumerate();
    let touched = list(outputs.clone().map(|(at, it)| match it.function {
        None => format!("unnest(i{}) AS c{at}", it.input),
        Some(_) => format!("NULL::{} AS c{at}", it.sql_type),
    }));
    let earlier = list(outputs.map(|(at, _)| format!("unnest(c{at})")));
    // A key that its first step has no earlier row for was new in it. In the order of their index,
    // the keys are found as quickly in a large table. The count makes the deletion come first.
    let by_key = list((0..key).map(|at| format!("c{at}")).chain(["chain_id".into()]));
    let restore = format!(
        "WITH wanted AS MATERIALIZED (
             SELECT DISTINCT ON ({by_key}) * FROM (
                 SELECT {chain_id} AS chain_id, last_block, false AS existed, {touched} {undone}
                 UNION ALL SELECT {chain_id}, last_block, true, {earlier} {undone}
             ) versions ORDER BY {by_key}, last_block, existed DESC
         ), deleted AS (
             DELETE FROM {rows} WHERE ctid = ANY(ARRAY(SELECT place FROM wanted, LATERAL ({look_up} OFFSET 0) found))
             RETURNING true
         )
         {insert}, {values} FROM wanted WHERE existed AND (SELECT count(*) FROM deleted) >= 0",
        chain_id = int(build.chain_id.0),
        look_up = build.look_up("t.ctid AS place"),
        insert = build.begin_insert(),
        values = list(layout.columns().map(|(at, _)| format!("c{at}"))),
    );
    run(tx, [restore, format!("DELETE {undone}")]).await?;
    match kept {
        Some(increment) => increment.merge(tx, build, &kept_blocks).await,
        None => Ok(()),
    }
}
