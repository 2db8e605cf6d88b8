//! The query's rows in some blocks, on their way from a transaction that can't write to one that does.

use std::ops::Range;

use prism_domain::{BlockNumber, internal::BuildId, ports::StoreError};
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
/// The rows come sorted, which the planner can't know. A custom plan would copy the arrays.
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

    pub(super) fn is_empty(&self) -> bool {
        self.arrays.is_empty()
    }

    pub(super) async fn divide(self, build: &Build, seen: &SeenKeys) -> Result<Parts> {
        let (id, key, seen) = (build.id, build.layout.key().to_vec(), seen.clone());
        let divide = move || {
            let [newcomers, others] = self.places(id, &key, &seen);
            Parts { newcomers: self.pick(&newcomers), others: self.pick(&others) }
        };
        Ok(spawn_blocking(divide).await.map_err(|it| StoreError::Unavailable(it.to_string()))?)
    }

    /// Those of the newcomers and those of the others, sorted by the keys' bytes. For most types
    /// that is the order of the key's index, in which the server groups and inserts them fastest.
    fn places(&self, build: BuildId, key: &[Output], seen: &SeenKeys) -> [Vec<usize>; 2] {
        let Some(first) = self.arrays.first() else { return <_>::default() };
        let columns = Vec::from_iter(key.iter().map(|it| self.arrays[it.input].elements()));
        let values = |place: usize| columns.iter().map(move |column| column[place]);
        let mut places = Vec::from_iter(0..first.elements().len());
        let keys = places.iter().map(|place| Fingerprint::of(key.iter().zip(values(*place))));
        let is_newcomer = seen.note(build, keys).unwrap_or_else(|| vec![false; places.len()]);
        places.sort_by_cached_key(|place| Vec::from_iter(values(*place).flatten()).join(&0));
        let (newcomers, others) = places.into_iter().partition(|place| is_newcomer[*place]);
        [newcomers, others]
    }

    fn pick(&self, places: &[usize]) -> Self {
        let arrays = self.arrays.iter().filter(|_| !places.is_empty());
        Self { arrays: arrays.map(|array| array.pick(places)).collect() }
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
        if !self.is_empty() {
            let statement = query(AssertSqlSafe(statement));
            let statement = self.arrays.into_iter().fold(statement, |it, array| it.bind(array));
            statement.execute(&mut **tx).await?;
        }
        Ok(())
    }
}
