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
    sql::{ReadColumn, Result, Tx, int, query},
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

    /// The layout of `table`, and the last block that it covers. It fails if the table has other
    /// columns by now, or wrong rows.
    pub(crate) async fn readable(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
        table: &Table,
    ) -> Result<(Layout, Option<BlockNumber>)> {
        let layout = self.live_layout(tx, &table.name).await?.filter(|it| *it.table() == *table);
        let layout =
            layout.ok_or(StoreError::Unavailable("the table has just been replaced".into()))?;
        let reach = query(
            "SELECT CASE WHEN b.signature = s.signature AND next_block > b.first_block THEN next_block - 1 END, b.signature = ''
             FROM derived_builds b JOIN derived_layouts l ON l.id = b.layout
             LEFT JOIN derived_sources s ON (s.layout, s.chain_id) = (b.layout, $1)
             WHERE is_live AND b.chain_id = $1 AND name = $2",
        );
        let reach = reach.bind(int(chain_id.0)).bind(&table.name).fetch_optional(&mut **tx).await?;
        let Some(reach) = reach else { return Ok((layout, None)) };
        if reach.read_at(1)? {
            let why = "the table could not be rolled back, and has yet to be built again";
            return Err(StoreError::Unavailable(why.into()).into());
        }
        Ok((layout, reach.read_at(0)?))
    }
}
