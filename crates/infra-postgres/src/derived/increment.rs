//! The query's rows in some blocks, on their way from a transaction that can't write to one that does.

use std::ops::Range;

use prism_domain::{BlockNumber, ports::StoreError};
use sqlx::{AssertSqlSafe, Row, postgres::PgRow};
use tokio::task::spawn_blocking;

use super::{
    array::Array,
    build::Build,
    layout::Output,
    list,
    seen_keys::{Fingerprint, SeenKeys},
};
use crate::sql::{ReadColumn, Result, Tx, int, query};

/// Each row is found by its key, and then by its place. Statistics lag behind a growing table.
pub(super) const BY_KEY: &str = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL work_mem = '32MB'";
/// The rows come sorted, which the planner can't know. A plan for their values would copy them.
pub(super) const IN_BULK: &str =
    "SET LOCAL enable_hashagg = off; SET LOCAL plan_cache_mode = force_generic_plan";

pub(super) struct Increment {
    /// One for each input, with an element for each row; none if there are no rows.
    arrays: Vec<Array>,
}

/// The rows of one step, sorted by key.
pub(super) struct Parts {
    /// Each is the first and only row of its key, so it needs no grouping and no look-up.
    pub newcomers: Increment,
    pub others: Increment,
}

impl Increment {
    /// A query for one row that [`read`](Self::read) takes. `inputs` is a query.
    pub(super) fn select(build: &Build, inputs: &str) -> String {
        let arrays = (0..build.layout.inputs.len()).map(|at| format!("array_agg(i{at})"));
        format!("SELECT count(*), {} FROM ({inputs}) inputs", list(arrays))
    }

    pub(super) fn read(row: &PgRow) -> Result<Self> {
        let end = if row.read_at::<u64>(0)? == 0 { 0 } else { row.len() };
        Ok(Self { arrays: (1..end).map(|at| Array::read(row, at)).collect::<Result<_>>()? })
    }

    pub(super) fn bytes(&self) -> usize {
        self.arrays.iter().map(Array::size).sum()
    }

    /// Sorts by the keys' bytes. For most types that is the order of the key's index, in which the
    /// server groups rows in half the time, and inserts them faster.
    pub(super) async fn divide(self, build: &Build, seen: &SeenKeys) -> Result<Parts> {
        let (id, key, seen) = (build.id, build.layout.key().to_vec(), seen.clone());
        let divide = move || {
            let inputs = Vec::from_iter(self.arrays.iter().map(Array::elements));
            let values = |row: usize| {
                let inputs = &inputs;
                key.iter().map(move |column| inputs[column.input][row])
            };
            let mut rows = Vec::from_iter(0..inputs.first().map_or(0, Vec::len));
            let keys = rows.iter().map(|row| Fingerprint::of(key.iter().zip(values(*row))));
            let is_newcomer = seen.note(id, keys);
            rows.sort_by_cached_key(|row| Vec::from_iter(values(*row).flatten()).join(&0));
            let pick = |rows: Vec<usize>| {
                let arrays = self.arrays.iter().zip(&inputs).filter(|_| !rows.is_empty());
                let arrays = arrays.map(|(it, all)| it.with(rows.iter().map(|row| all[*row])));
                Self { arrays: arrays.collect() }
            };
            let (newcomers, others) = rows.into_iter().partition(|row| is_newcomer[*row]);
            Parts { newcomers: pick(newcomers), others: pick(others) }
        };
        Ok(spawn_blocking(divide).await.map_err(|it| StoreError::Unavailable(it.to_string()))?)
    }

    /// Adds [newcomers](Parts::newcomers) to `build`'s rows, and to the journal's step of `blocks`.
    pub(super) async fn insert(
        self,
        tx: &mut Tx,
        build: &Build,
        blocks: &Range<BlockNumber>,
    ) -> Result<()> {
        let statement = format!(
            "WITH added AS ({insert}, {values} FROM ({inputs}) inputs) {note}",
            insert = build.begin_insert(),
            values = list(build.layout.outputs.iter().map(Output::of_one)),
            inputs = self.unnested(),
            note = self.begin_note(build, blocks, true),
        );
        self.execute(tx, statement).await
    }

    /// Adds any rows to `build`'s, and to the journal's step of `blocks`.
    pub(super) async fn merge(
        self,
        tx: &mut Tx,
        build: &Build,
        blocks: &Range<BlockNumber>,
    ) -> Result<()> {
        let Build { layout, rows, .. } = build;
        let key = layout.key().len();
        let values = layout.columns().zip(&layout.outputs).skip(key);
        let old = list(values.clone().map(|((at, name), _)| format!("t.{name} AS old{at}")));
        let merged = values.map(|((at, name), it)| {
            format!("{name} = {}", it.merge(&format!("found.old{at}"), &format!("found.c{at}")))
        });
        let earlier = layout
            .columns()
            .map(|(at, _)| format!("array_agg({}{at})", if at < key { "c" } else { "old" }));
        let statement = format!(
            "WITH found AS MATERIALIZED (
                 SELECT * FROM ({grouped}) wanted LEFT JOIN LATERAL ({look_up} OFFSET 0) old ON true
             ), changed AS (
                 UPDATE {rows} t SET {merged} FROM found WHERE t.ctid = found.place AND found.place IS NOT NULL
             ), added AS (
                 {insert}, {new} FROM found WHERE place IS NULL
             )
             {note}, {earlier} FROM found WHERE place IS NOT NULL",
            grouped = layout.select_grouped(&self.unnested()),
            look_up = build.look_up(&format!("t.ctid AS place, {old}")),
            merged = list(merged),
            insert = build.begin_insert(),
            new = list(layout.columns().map(|(at, _)| format!("c{at}"))),
            note = self.begin_note(build, blocks, false),
            earlier = list(earlier),
        );
        self.execute(tx, statement).await
    }

    /// A query for its rows.
    fn unnested(&self) -> String {
        let inputs = (0..self.arrays.len()).map(|at| format!("unnest(${}) AS i{at}", at + 1));
        format!("SELECT {}", list(inputs))
    }

    /// The statement that writes its row of the journal, up to the earlier values.
    fn begin_note(&self, build: &Build, blocks: &Range<BlockNumber>, of_newcomers: bool) -> String {
        format!(
            "INSERT INTO {} SELECT {}, {}, {of_newcomers}, {}",
            build.journal,
            int(blocks.start),
            int(blocks.end - 1),
            list((1..=self.arrays.len()).map(|number| format!("${number}"))),
        )
    }

    async fn execute(self, tx: &mut Tx, statement: String) -> Result<()> {
        if !self.arrays.is_empty() {
            let statement = query(AssertSqlSafe(statement));
            let statement = self.arrays.into_iter().fold(statement, |it, array| it.bind(array));
            statement.execute(&mut **tx).await?;
        }
        Ok(())
    }
}
