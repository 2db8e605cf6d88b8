//! Taking in the next blocks: the query runs where it can't write, and holds no lock that a
//! rollback needs.

use std::ops::Range;

use futures_util::{StreamExt, stream};
use prism_domain::{
    BlockNumber,
    internal::{Advance, BuildId, Remaining, refuse_pruned},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use super::{
    PgDerived, QUERY_SETTINGS,
    build::Build,
    increment::{Increment, Parts},
    merge::Turns,
};
use crate::{
    networks::read_network,
    sql::{Error, ReadColumn, Result, Tx, int, query},
};

/// The most steps that are read from one snapshot.
const MOST_STEPS: u64 = 8;
/// A step inserts its newcomers while the one before is still under way.
const STEPS_AT_ONCE: usize = 2;
const MOST_ROWS: u64 = 500_000;
const MOST_MEBIBYTES: u64 = 32;
const UNIQUE_VIOLATION: &str = "23505";
const READ_SETTINGS: &str = "SET LOCAL statement_timeout = '30s'; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL enable_seqscan = off";

/// The first step that could not be taken. With no `error`, its blocks have too many rows.
struct Halt {
    turn: u64,
    blocks: Range<BlockNumber>,
    error: Option<Error>,
}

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
        self.seen_keys.watch(&build);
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
        if stop <= build.blocks.end {
            return nothing(then);
        }
        let step_from = |first: BlockNumber| first..stop.min(first.saturating_add(most_blocks));
        let advice =
            "go back to its earlier definition, or drop the table to have it start over from there";
        if let Err(refusal) =
            refuse_pruned(build.blocks.end, network.position.pruned_before, advice)
        {
            drop(tx);
            let (blocks, error) = (step_from(build.blocks.end), Some(refusal.into()));
            return self.fail(id, Halt { turn: build.turn, blocks, error }).await;
        }
        let halt = match self.take_in(tx, &build, step_from).await {
            Ok(bytes) => return Ok(Advance::Made { blocks: stop - build.blocks.end, bytes, then }),
            Err(halt) => halt,
        };
        // Rows that came some other way, as by a restore, are no fault of the query's. An empty
        // build has none, and would be watched again.
        let is_repeat = halt.error.as_ref().is_some_and(|it| it.has_code(UNIQUE_VIOLATION));
        if is_repeat && self.seen_keys.is_watched(id) && !build.blocks.is_empty() {
            self.seen_keys.forget(id);
            return Err(StoreError::Conflict.into());
        }
        self.fail(id, halt).await
    }

    /// Takes steps until `step_from` gives an empty one, and returns their size. Each turn vouches
    /// for the `snapshot` in which later steps have been read.
    async fn take_in(
        &self,
        snapshot: Tx,
        build: &Build,
        step_from: impl Fn(BlockNumber) -> Range<BlockNumber> + Sync,
    ) -> Result<usize, Halt> {
        let (step_from, turns) = (&step_from, &Turns::starting_at(build.turn));
        let first = Some((snapshot, build.turn, step_from(build.blocks.end)));
        let reads = stream::unfold(first, |next| async move {
            let (mut snapshot, turn, blocks) = next.filter(|it| !it.2.is_empty())?;
            let parts = self.read(&mut snapshot, build, &blocks).await;
            let next =
                matches!(parts, Ok(Some(_))).then(|| (snapshot, turn + 1, step_from(blocks.end)));
            Some(((turn, blocks, parts), next))
        });
        let merges = reads.map(|(turn, blocks, parts)| async move {
            let halt = |error| Halt { turn, blocks: blocks.clone(), error };
            let parts = parts.map_err(Some).and_then(|parts| parts.ok_or(None)).map_err(halt)?;
            let bytes = parts.newcomers.bytes() + parts.others.bytes();
            self.merge(build, turn, turns, &blocks, parts).await.map_err(Some).map_err(halt)?;
            Ok(bytes)
        });
        let (mut merges, mut bytes) = (merges.buffered(STEPS_AT_ONCE).boxed(), 0);
        while let Some(merged) = merges.next().await {
            bytes += merged?;
        }
        Ok(bytes)
    }

    async fn fail(&self, id: BuildId, Halt { turn, blocks, error }: Halt) -> Result<Advance> {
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
    ) -> Result<Option<Parts>> {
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
        let Some(increment) = row.map(|row| Increment::read(&row)).transpose()? else {
            return Ok(None);
        };
        increment.divide(build, &self.seen_keys).await.map(Some)
    }
}
