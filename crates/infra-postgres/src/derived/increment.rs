//! The query's rows in some blocks, on their way from a transaction that can't write to one that does.

use std::ops::Range;

use prism_domain::BlockNumber;
use sqlx::{
    AssertSqlSafe, Encode, Postgres, Row, Type, ValueRef,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgRow, PgTypeInfo},
};

use super::{build::Build, list};
use crate::sql::{ReadColumn, Result, Tx, int, query};

/// Each row is found by its key, and then by its place. Statistics lag behind a growing table.
pub(super) const BY_KEY: &str = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL work_mem = '32MB'";

/// One input of every row, as the server sent it.
struct Array(PgTypeInfo, Vec<u8>);

impl Type<Postgres> for Array {
    fn type_info() -> PgTypeInfo {
        <Vec<i64> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Array {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.1);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(self.0.clone())
    }
}

/// It has no arrays if it has no rows.
pub(super) struct Increment(Vec<Array>);

impl Increment {
    /// A query for one row that [`read`](Self::read) takes. `inputs` is a query.
    pub(super) fn select(build: &Build, inputs: &str) -> String {
        let arrays = (0..build.layout.inputs.len()).map(|at| format!("array_agg(i{at})"));
        format!("SELECT count(*), {} FROM ({inputs}) inputs", list(arrays))
    }

    pub(super) fn read(row: &PgRow) -> Result<Self> {
        let array = |at| {
            let value = row.try_get_raw(at)?;
            let bytes = value.as_bytes().map_err(sqlx::Error::Decode)?;
            Ok(Array(value.type_info().into_owned(), bytes.to_vec()))
        };
        let end = if row.read_at::<u64>(0)? == 0 { 0 } else { row.len() };
        (1..end).map(array).collect::<Result<_>>().map(Self)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|array| array.1.len()).sum()
    }

    /// Adds it to `build`'s rows, and notes it in the journal as the step of `blocks`.
    pub(super) async fn apply(
        self,
        tx: &mut Tx,
        build: &Build,
        blocks: &Range<BlockNumber>,
    ) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let Build { layout, rows, journal, .. } = build;
        let (inputs, key) = (0..layout.inputs.len(), layout.key().len());
        let unnested = list(inputs.clone().map(|at| format!("unnest(${}) AS i{at}", at + 1)));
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
                 INSERT INTO {rows} (chain_id, {names}) SELECT {chain_id}, {new} FROM found WHERE place IS NULL
             )
             INSERT INTO {journal} SELECT {first}, {last}, {arrays}, {earlier} FROM found WHERE place IS NOT NULL",
            grouped = layout.select_grouped(&format!("SELECT {unnested}")),
            look_up = build.look_up(&format!("t.ctid AS place, {old}")),
            merged = list(merged),
            names = list(layout.columns().map(|(_, name)| name)),
            chain_id = int(build.chain_id.0),
            new = list(layout.columns().map(|(at, _)| format!("c{at}"))),
            first = int(blocks.start),
            last = int(blocks.end - 1),
            arrays = list(inputs.map(|at| format!("${}", at + 1))),
            earlier = list(earlier),
        );
        let statement =
            self.0.into_iter().fold(query(AssertSqlSafe(statement)), |it, array| it.bind(array));
        statement.execute(&mut **tx).await?;
        Ok(())
    }
}
