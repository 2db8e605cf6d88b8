//! A build's row, and its two tables: its rows, and the journal of its steps.

use std::ops::Range;

use prism_domain::{
    BlockNumber, ChainId,
    internal::{BuildId, StoredNetwork},
};
use sqlx::{AssertSqlSafe, postgres::PgRow, raw_sql};

use super::{Layout, list};
use crate::{
    Database,
    indexes::WantedIndex,
    sql::{ReadColumn, Result, Tx, int, query, quoted},
};

/// A query for the rows that [`Database::build`] reads, ending in `$tail`.
macro_rules! select_builds {
    ($tail:literal) => {
        concat!(
            "SELECT b.*, l.layout AS definition FROM derived_builds b JOIN derived_layouts l ON l.id = b.layout ",
            $tail
        )
    };
}
pub(super) use select_builds;

pub(super) struct Build {
    pub id: BuildId,
    pub chain_id: ChainId,
    pub layout_id: u64,
    pub layout: Layout,
    pub signature: String,
    pub blocks: Range<BlockNumber>,
    pub turn: u64,
    pub is_live: bool,
    pub is_ready: bool,
    pub error: Option<String>,
    pub is_stuck: bool,
    /// These two are SQL.
    pub rows: String,
    pub journal: String,
}

pub(super) async fn run(tx: &mut Tx, statements: impl IntoIterator<Item = String>) -> Result<()> {
    raw_sql(AssertSqlSafe(Vec::from_iter(statements).join(";"))).execute(&mut **tx).await?;
    Ok(())
}

impl Database {
    pub(super) fn build(&self, row: &PgRow) -> Result<Build> {
        let (id, layout): (u64, Layout) = (row.read("id")?, row.read("definition")?);
        Ok(Build {
            id: BuildId(id),
            chain_id: row.read("chain_id")?,
            layout_id: row.read("layout")?,
            signature: row.read("signature")?,
            blocks: row.read("first_block")?..row.read("next_block")?,
            turn: row.read("turn")?,
            is_live: row.read("is_live")?,
            is_ready: row.read("is_ready")?,
            error: row.read("error")?,
            is_stuck: row.read("is_stuck")?,
            rows: self.in_derived(&format!("{}${id}", layout.name)),
            journal: self.in_derived(&format!("{}${id}$journal", layout.name)),
            layout,
        })
    }

    pub(super) async fn read_build(&self, tx: &mut Tx, id: BuildId) -> Result<Option<Build>> {
        let select = query(select_builds!("WHERE b.id = $1")).bind(int(id.0));
        select.fetch_optional(&mut **tx).await?.map(|row| self.build(&row)).transpose()
    }

    /// Those of one table, on every network. They stay the same while its row is locked.
    pub(super) async fn builds_of(&self, tx: &mut Tx, table: &str) -> Result<Vec<Build>> {
        let select = query(select_builds!("WHERE l.name = $1 ORDER BY b.id")).bind(table);
        select.fetch_all(&mut **tx).await?.iter().map(|row| self.build(row)).collect()
    }

    /// The first block that `layout`'s sources lack; `None` if the network has none of them.
    pub(super) async fn end_of_sources(
        &self,
        tx: &mut Tx,
        network: &StoredNetwork,
        layout: &Layout,
    ) -> Result<Option<BlockNumber>> {
        let chain_id = network.spec.chain_id;
        let checkpoints = match layout.sources.contracts.is_empty() {
            true => Vec::new(),
            false => self.checkpoints(tx, chain_id).await?,
        };
        Ok(layout.sources.end(network, &checkpoints))
    }

    pub(super) fn other_indexes(&self, build: &Build) -> Vec<WantedIndex> {
        (0..)
            .zip(build.layout.other_indexes())
            .map(|(at, columns)| self.index_of(build, at, &columns))
            .collect()
    }

    /// `number` tells it from the build's others, and `columns` is SQL.
    pub(super) fn index_of(&self, build: &Build, number: u64, columns: &str) -> WantedIndex {
        let (name, table) =
            (format!("{}${}${number}", build.layout.name, build.id.0), build.rows.clone());
        let definition = format!("IF NOT EXISTS {} ON {table} {columns}", quoted(&name));
        WantedIndex { table, name: self.in_derived(&name), definition }
    }
}

impl Build {
    /// The statements that create its tables.
    pub(super) fn create(&self) -> Vec<String> {
        let Self { layout, rows, journal, chain_id, .. } = self;
        let inputs =
            layout.inputs.iter().enumerate().map(|(at, it)| (format!("i{at}"), &it.sql_type));
        let earlier =
            layout.outputs.iter().enumerate().map(|(at, it)| (format!("c{at}"), &it.sql_type));
        let arrays = inputs.chain(earlier);
        let mut statements = vec![
            format!(
                "CREATE TABLE {rows} ({}, CHECK (chain_id = {})) WITH (fillfactor = 90)",
                layout.declaration(),
                int(chain_id.0)
            ),
            format!("CREATE UNIQUE INDEX ON {rows} {}", layout.key_index()),
            // A step keeps its inputs, and the rows that it changed as they were before it. Its
            // newcomers, which changed none, have a row of their own.
            format!(
                "CREATE TABLE {journal} (first_block bigint NOT NULL, last_block bigint, of_newcomers boolean, {},
                                         PRIMARY KEY (last_block, of_newcomers))",
                list(arrays.clone().map(|(name, sql_type)| format!("{name} {sql_type}[]")))
            ),
            // Compressing would take longer than all else.
            format!(
                "ALTER TABLE {journal} {}",
                list(arrays.map(|(name, _)| format!("ALTER {name} SET STORAGE EXTERNAL")))
            ),
        ];
        if !layout.key().is_empty() {
            let key = layout.columns().take(layout.key().len());
            let (arrays, nulls) = (
                key.clone().map(|(_, it)| format!("(ARRAY[{it}])")),
                key.map(|(_, it)| format!("{it} IS NULL")),
            );
            statements.push(format!(
                "CREATE INDEX ON {rows} ({}) WHERE {}",
                list(arrays),
                Vec::from_iter(nulls).join(" OR ")
            ));
        }
        statements
    }

    /// A statement that inserts rows, up to the values that follow `chain_id`.
    pub(super) fn begin_insert(&self) -> String {
        let names = list(self.layout.columns().map(|(_, name)| name));
        format!("INSERT INTO {} (chain_id, {names}) SELECT {}", self.rows, int(self.chain_id.0))
    }

    pub(super) fn attach(&self, parent: &str) -> String {
        format!(
            "ALTER TABLE {parent} ATTACH PARTITION {} FOR VALUES IN ({})",
            self.rows,
            int(self.chain_id.0)
        )
    }

    pub(super) fn delete(&self) -> [String; 2] {
        let Self { rows, journal, id: BuildId(id), .. } = self;
        [
            format!("DROP TABLE IF EXISTS {rows}, {journal}"),
            format!("DELETE FROM derived_builds WHERE id = {id}"),
        ]
    }

    /// A query for the row, called `t`, that has the key of the outer row `wanted`. `columns` are SQL.
    ///
    /// NULLs make one group, and `=` finds none. Arrays of them are equal.
    pub(super) fn look_up(&self, columns: &str) -> String {
        let key = self.layout.columns().take(self.layout.key().len());
        let each = |spell: fn(usize, &str) -> String, word| {
            Vec::from_iter(key.clone().map(|(at, it)| spell(at, &it))).join(word)
        };
        let select = format!(
            "SELECT {columns} FROM {} t WHERE chain_id = {}",
            self.rows,
            int(self.chain_id.0)
        );
        if self.layout.key().is_empty() {
            return select;
        }
        format!(
            "{select} AND {} UNION ALL {select} AND ({}) AND ({}) AND {}",
            each(|at, it| format!("t.{it} = wanted.c{at}"), " AND "),
            each(|at, _| format!("wanted.c{at} IS NULL"), " OR "),
            each(|_, it| format!("t.{it} IS NULL"), " OR "),
            each(|at, it| format!("ARRAY[t.{it}] = ARRAY[wanted.c{at}]"), " AND "),
        )
    }
}
