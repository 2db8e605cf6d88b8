//! Reading a derived table, for the API.

use std::sync::Arc;

use prism_domain::{
    BlockNumber, ChainId,
    internal::{Cell, ColumnType, Row, Table},
    ports::StoreError,
};
use sqlx::postgres::PgRow;

use super::{Layout, QUERY_SETTINGS};
use crate::{
    Database,
    sql::{Error, ReadColumn, Result, Tx, int, query},
};

impl Layout {
    /// Those of its columns.
    pub(crate) fn sql_types(&self) -> impl Iterator<Item = String> {
        self.outputs.iter().map(|output| output.sql_type.clone())
    }

    /// `row` begins with its columns, spelled as text.
    pub(crate) fn decode(&self, table: &Arc<Table>, row: &PgRow) -> Result<Row> {
        let cells = self.outputs.iter().enumerate().map(|(at, output)| {
            Ok(match (output.kind(), row.read_at::<Option<String>>(at)?) {
                (_, None) => Cell::Null,
                (ColumnType::Boolean | ColumnType::BigInteger | ColumnType::Json, Some(text)) => {
                    text.parse().map_or_else(|_| text.into(), Cell::Json)
                }
                (_, Some(text)) => text.into(),
            })
        });
        Ok(Row { table: table.clone(), cells: cells.collect::<Result<_>>()? })
    }
}

impl Database {
    /// A snapshot that is no older than these tables' partitions. In an older one, a build that has
    /// been promoted since would lack rows.
    pub(crate) async fn reading_derived(&self, names: impl Iterator<Item = &str>) -> Result<Tx> {
        let lock =
            |name| format!("; LOCK TABLE ONLY {} IN ACCESS SHARE MODE", self.in_derived(name));
        let locks = String::from_iter(names.map(lock));
        self.snapshot_with(&format!("{}; {QUERY_SETTINGS}{locks}", self.read_settings)).await
    }

    /// Each table that readers have.
    pub(crate) async fn live_layouts(&self) -> Result<Vec<Layout>> {
        let select = query(
            "SELECT layout FROM derived_tables t JOIN derived_layouts ON id = live ORDER BY t.name",
        );
        let rows = select.fetch_all(&mut *self.snapshot().await?).await?;
        rows.iter().map(|row| row.read("layout")).collect()
    }

    /// The layout of `table`. It fails if the table has other columns by now, or wrong rows.
    pub(crate) async fn readable(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
        table: &Table,
    ) -> Result<Layout> {
        let select = query(
            "SELECT l.layout, EXISTS (SELECT FROM derived_builds b WHERE b.layout = live AND chain_id = $1 AND is_live AND signature = '')
             FROM derived_tables t JOIN derived_layouts l ON id = live WHERE t.name = $2",
        );
        let row = select.bind(int(chain_id.0)).bind(&table.name).fetch_optional(&mut **tx).await?;
        let why = match row
            .map(|row| Ok::<_, Error>((row.read_at::<Layout>(0)?, row.read_at(1)?)))
            .transpose()?
        {
            Some((_, true)) => "the table could not be rolled back, and has yet to be built again",
            Some((layout, false)) if *layout.table() == *table => return Ok(layout),
            _ => "the table has just been replaced",
        };
        Err(StoreError::Unavailable(why.into()).into())
    }
}

/// The last block that a derived table covers.
pub(crate) async fn last_block(
    tx: &mut Tx,
    chain_id: ChainId,
    table: &Table,
) -> Result<Option<BlockNumber>> {
    let select = query(
        "SELECT max(next_block - 1)
         FROM derived_builds b JOIN derived_sources USING (layout, chain_id, signature) JOIN derived_layouts l ON l.id = b.layout
         WHERE is_live AND chain_id = $1 AND name = $2 AND next_block > b.first_block",
    );
    select.bind(int(chain_id.0)).bind(&table.name).fetch_one(&mut **tx).await?.read_at(0)
}
