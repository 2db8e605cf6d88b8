//! Taking in the next blocks: the query runs where it can't write, and holds no lock that a
//! rollback needs.

use std::ops::Range;

use prism_domain::{
    BlockNumber,
    internal::{Advance, BuildId, Remaining, refuse_pruned},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use super::{
    PgDerived, QUERY_SETTINGS,
    build::Build,
    increment::{BY_KEY, Increment},
};
use crate::{
    database::UNSYNCED,
    networks::read_network,
    sql::{Error, ReadColumn, Result, Tx, int, query},
};

/// The most steps that are read from one snapshot.
const MOST_STEPS: u64 = 8;
const MOST_ROWS: u64 = 500_000;
const MOST_MEBIBYTES: u64 = 32;
const READ_SETTINGS: &str = "SET LOCAL statement_timeout = '30s'; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL enable_seqscan = off";

impl PgDerived {
    pub(super) async fn step(&self, id: BuildId, most_blocks: u64) -> Result<Advance> {
        let mut tx = self
            .database
            .for_querying()
            .snapshot_with(&format!("{QUERY_SETTINGS}; {READ_SETTINGS}"))
            .await?;
        let nothing = |then| Ok(Advance::Made { blocks: 0, bytes: 0, then });
        // One that a rollback failed on is of no use.
        let build =
            self.database.read_build(&mut tx, id).await?.filter(|it| !it.signature.is_empty());
        let Some(build) = build else { return nothing(Remaining::Nothing) };
        let network = read_network(&mut tx, self.chain_id).await?;
        let Some(end) = self.database.end_of_sources(&mut tx, &network, &build.layout).await?
        else {
            return nothing(Remaining::Nothing);
        };
        let stop = end.min(build.blocks.end.saturating_add(most_blocks.saturating_mul(MOST_STEPS)));
        let then = match stop < end {
            true => Remaining::Blocks,
            false => self.after_the_blocks(&mut tx, &build, end).await?,
        };
        let step_from = |first: BlockNumber| first..stop.min(first.saturating_add(most_blocks));
        let (mut blocks, mut turn, mut bytes) = (step_from(build.blocks.end), build.turn, 0);
        if blocks.is_empty() {
            return nothing(then);
        }
        let advice =
            "go back to its earlier definition, or drop the table to have it start over from there";
        let mut increment =
            match refuse_pruned(blocks.start, network.position.pruned_before, advice) {
                Ok(()) => self.read(&mut tx, &build, &blocks).await,
                Err(refusal) => Err(refusal.into()),
            };
        let failure = loop {
            let current = match increment {
                Ok(Some(current)) => current,
                Ok(None) => break None,
                Err(error) => break Some(error),
            };
            let (size, next) = (current.bytes(), step_from(blocks.end));
            // The next step is read meanwhile. Each turn vouches for the snapshot in which it was.
            let merged;
            (merged, increment) = tokio::join!(self.merge(&build, turn, &blocks, current), async {
                if next.is_empty() { Ok(None) } else { self.read(&mut tx, &build, &next).await }
            });
            if let Err(error) = merged {
                break Some(error);
            }
            (blocks, turn, bytes) = (next, turn + 1, bytes + size);
            if blocks.is_empty() {
                return Ok(Advance::Made { blocks: stop - build.blocks.end, bytes, then });
            }
        };
        drop(tx);
        self.fail(id, turn, blocks, failure).await
    }

    /// With no `error`, the blocks have too many rows.
    async fn fail(
        &self,
        id: BuildId,
        turn: u64,
        blocks: Range<BlockNumber>,
        error: Option<Error>,
    ) -> Result<Advance> {
        let count = blocks.end - blocks.start;
        let message = match error {
            None if count > 1 => return Ok(Advance::TooMuch(count)),
            None => format!("the query gives over {MOST_ROWS} rows or {MOST_MEBIBYTES} MiB"),
            Some(error) => error.lasting_message().map(str::to_owned).ok_or(error)?,
        };
        let message = match count {
            1 => format!("block {}: {message}", blocks.start),
            _ => format!("blocks {} to {}: {message}", blocks.start, blocks.end - 1),
        };
        let note = query(
            "UPDATE derived_builds SET error = $3, is_stuck = $4 WHERE id = $1 AND turn = $2",
        );
        let note = note.bind(int(id.0)).bind(int(turn)).bind(&message).bind(count == 1);
        self.database.execute_or_conflict(note).await?;
        Ok(Advance::Failed { blocks: count, message })
    }

    /// For a build that reaches `end`, where its sources end.
    async fn after_the_blocks(
        &self,
        tx: &mut Tx,
        build: &Build,
        end: BlockNumber,
    ) -> Result<Remaining> {
        if build.is_ready || (build.is_live && end <= build.blocks.start) {
            return Ok(Remaining::Nothing);
        }
        if build.is_live {
            return Ok(Remaining::Indexes);
        }
        // While a source is indexed afresh, readers are better off with what they have.
        let select = query(
            "SELECT coalesce(max(next_block), 0) FROM derived_builds b JOIN derived_layouts l ON l.id = b.layout
             WHERE is_live AND chain_id = $1 AND name = $2 AND next_block > first_block",
        );
        let select = select.bind(int(self.chain_id.0)).bind(&build.layout.name);
        let readers_end = select.fetch_one(&mut **tx).await?.read_at(0)?;
        let checkpoints = self.database.checkpoints(tx, self.chain_id).await?;
        let is_level = build.layout.sources.reach(readers_end, self.chain_id, &checkpoints);
        Ok(if is_level { Remaining::Takeover } else { Remaining::Nothing })
    }

    /// `None` if `blocks` have too many rows.
    async fn read(
        &self,
        snapshot: &mut Tx,
        build: &Build,
        blocks: &Range<BlockNumber>,
    ) -> Result<Option<Increment>> {
        let inputs =
            format!("{} LIMIT {MOST_ROWS} + 1", build.layout.select_inputs(self.chain_id, blocks));
        let sizes = (0..build.layout.inputs.len())
            .map(|at| format!("pg_column_size(array_agg(i{at}))::bigint"));
        let select = format!(
            "{} HAVING count(*) <= {MOST_ROWS} AND coalesce({}, 0) <= {MOST_MEBIBYTES} << 20",
            Increment::select(build, &inputs),
            Vec::from_iter(sizes).join(" + "),
        );
        let row = query(AssertSqlSafe(select)).fetch_optional(&mut **snapshot).await?;
        row.map(|row| Increment::read(&row)).transpose()
    }

    /// A conflict unless the build is still at `turn`.
    async fn merge(
        &self,
        build: &Build,
        turn: u64,
        blocks: &Range<BlockNumber>,
        increment: Increment,
    ) -> Result<()> {
        let mut tx = self.database.write_with(&format!("{UNSYNCED}; {BY_KEY}")).await?;
        let claim = query(
            "UPDATE derived_builds SET next_block = $3, turn = turn + 1, error = NULL, is_stuck = false WHERE id = $1 AND turn = $2",
        );
        let claim = claim.bind(int(build.id.0)).bind(int(turn)).bind(int(blocks.end));
        if claim.execute(&mut *tx).await?.rows_affected() == 0 {
            return Err(StoreError::Conflict.into());
        }
        increment.apply(&mut tx, build, blocks).await?;
        Ok(tx.commit().await?)
    }
}
