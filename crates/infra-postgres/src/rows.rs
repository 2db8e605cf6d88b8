//! Reading and writing any table of the catalog. Every name is quoted, since some come from an ABI.

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc};

use futures_util::TryStreamExt;
use prism_domain::{
    Address, B256, BlockNumber, Bytes, ChainId,
    internal::{Cell, Column, ColumnType, DatedRow, Origin, Row, Table},
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, Row as _, postgres::PgRow};

use crate::{
    Database,
    copy::Copy,
    sql::{FromColumn, ReadColumn, Result, Statement, Tx, int, query, quoted},
};

/// The columns that every table has, with their types as `format_type` spells them.
const SHARED_COLUMNS: [(&str, &str); 3] = [
    ("chain_id", "bigint"),
    ("block_number", "bigint"),
    ("block_time", "timestamp with time zone"),
];

/// Each block with events: its hash and time, wherever they are kept.
pub(crate) const KNOWN_BLOCKS: &str = "(SELECT chain_id, block_number, block_hash, block_time FROM blocks UNION ALL SELECT * FROM event_blocks) known";

pub(crate) fn sql_type(kind: ColumnType) -> &'static str {
    match kind {
        ColumnType::Boolean => "boolean",
        ColumnType::Integer => "integer",
        ColumnType::BigInteger => "bigint",
        ColumnType::Numeric => "numeric(78,0)",
        ColumnType::Decimal => "numeric",
        ColumnType::Address | ColumnType::Hash | ColumnType::Bytes => "bytea",
        ColumnType::Text => "text",
        ColumnType::Json => "jsonb",
    }
}

/// The name and type of each column, the shared ones first.
pub(crate) fn sql_columns(table: &Table) -> impl Iterator<Item = (&str, &str)> {
    let own = table.columns.iter().map(|column| (&*column.name, sql_type(column.kind)));
    SHARED_COLUMNS.into_iter().chain(own)
}

/// What to select for [`decode`], as SQL about the table `t`. `unread` is as in a search.
pub(crate) fn select_list(table: &Table, unread: &[String]) -> String {
    let columns = table.columns.iter().map(|Column { name, kind, is_key, .. }| {
        let is_read = *is_key || !unread.contains(name);
        let value = if is_read { format!("t.{}", quoted(name)) } else { "NULL".into() };
        match kind {
            ColumnType::Numeric | ColumnType::Decimal | ColumnType::Json => {
                format!(", {value}::text")
            }
            _ if is_read => format!(", {value}"),
            _ => format!(", NULL::{}", sql_type(*kind)),
        }
    });
    let block = match table.has_blocks() {
        true => "block_number, date_part('epoch', block_time)",
        false => "0::bigint, NULL::float8",
    };
    format!("{block}{}", columns.collect::<String>())
}

pub(crate) fn decode(table: &Arc<Table>, row: &PgRow) -> Result<DatedRow> {
    fn cell<T: FromColumn + Into<Cell>>(row: &PgRow, at: usize) -> Result<Cell> {
        Ok(row.read_at::<Option<T>>(at)?.into())
    }
    let cells = table.columns.iter().zip(2..).map(|(column, at)| match column.kind {
        ColumnType::Boolean => cell::<bool>(row, at),
        ColumnType::Integer => cell::<u32>(row, at),
        ColumnType::BigInteger => cell::<u64>(row, at),
        ColumnType::Numeric => cell::<Cell>(row, at),
        ColumnType::Decimal => Ok(row.read_at::<Option<_>>(at)?.map_or(Cell::Null, Cell::Decimal)),
        ColumnType::Address => cell::<Address>(row, at),
        ColumnType::Hash => cell::<B256>(row, at),
        ColumnType::Bytes => cell::<Bytes>(row, at),
        ColumnType::Text => cell::<String>(row, at),
        ColumnType::Json => Ok(row.read_at::<Option<_>>(at)?.map_or(Cell::Null, Cell::Json)),
    });
    // prism writes whole seconds, so any other time must equal no block's.
    let time = row.try_get::<Option<f64>, _>(1)?.filter(|seconds| seconds.fract() == 0.0);
    let cells = cells.collect::<Result<_>>()?;
    Ok(DatedRow {
        block_number: row.read_at(0)?,
        timestamp: time.map(|it| it as u64),
        row: Row { table: table.clone(), cells },
    })
}

/// Those of `tables` that may have a row in `block` or above. The others needn't even be locked.
pub(crate) async fn reaching(
    tx: &mut Tx,
    chain_id: ChainId,
    tables: &[Arc<Table>],
    block: BlockNumber,
) -> Result<Vec<Arc<Table>>> {
    let mut names = HashSet::<String>::new();
    if tables.iter().any(|table| table.contract().is_some()) {
        let select =
            query("SELECT name FROM event_tables WHERE chain_id = $1 AND last_block >= $2");
        let rows = select.bind(int(chain_id.0)).bind(int(block)).fetch_all(&mut **tx).await?;
        names = rows.iter().map(|row| row.read("name")).collect::<Result<_>>()?;
    }
    Ok(tables
        .iter()
        .filter(|it| it.contract().is_none() || names.contains(&it.name))
        .cloned()
        .collect())
}

impl Database {
    pub(crate) fn events_schema(&self) -> String {
        self.side_schema("events")
    }

    /// The schema for the tables of one `kind`, beside prism's own.
    pub(crate) fn side_schema(&self, kind: &str) -> String {
        if &*self.schema == "public" { kind.into() } else { format!("{}_{kind}", self.schema) }
    }

    /// A table or an index in the events' schema, as SQL.
    pub(crate) fn in_events(&self, name: &str) -> String {
        format!("{}.{}", quoted(&self.events_schema()), quoted(name))
    }

    /// A table, as SQL.
    pub(crate) fn sql_name(&self, table: &Table) -> String {
        match table.origin {
            Origin::Event { .. } => self.in_events(&table.name),
            Origin::Derived { .. } => self.in_derived(&table.name),
            _ => quoted(&table.name),
        }
    }

    pub(crate) async fn copy_into<'t>(&self, tx: &'t mut Tx, table: &Table) -> Result<Copy<'t>> {
        // A column that a reindex added comes last, wherever the event has it.
        let columns = Vec::from_iter(sql_columns(table).map(|(name, _)| quoted(name))).join(", ");
        Copy::start(tx, &format!("{} ({columns})", self.sql_name(table))).await
    }

    /// A query for the rows that [`decode`] reads, in the order of the key on any server.
    pub(crate) fn select_rows(
        &self,
        chain_id: ChainId,
        table: &Table,
        range: &RangeInclusive<BlockNumber>,
    ) -> Statement<'static> {
        let is_text =
            |name| table.columns.iter().any(|it| it.name == name && it.kind == ColumnType::Text);
        let order = table.key().into_iter();
        let order =
            order.map(|it| format!("{it}{}", if is_text(it) { r#" COLLATE "C""# } else { "" }));
        let select = query(AssertSqlSafe(format!(
            "SELECT {} FROM {} t WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3 ORDER BY {}",
            select_list(table, &[]),
            self.sql_name(table),
            Vec::from_iter(order).join(", "),
        )));
        select.bind(int(chain_id.0)).bind(int(*range.start())).bind(int(*range.end()))
    }

    /// The rows in `range`, table by table. `tx` is a snapshot.
    pub(crate) async fn read_rows(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
        tables: &[Arc<Table>],
        range: &RangeInclusive<BlockNumber>,
    ) -> Result<Vec<DatedRow>> {
        let mut found = Vec::new();
        for (at, table) in tables.iter().enumerate() {
            tx.shed_locks(at).await?;
            let (name, before) = (self.sql_name(table), found.len());
            let mut rows = self.select_rows(chain_id, table, range).fetch(&mut **tx);
            while let Some(row) = rows.try_next().await? {
                found.push(decode(table, &row)?);
            }
            drop(rows);
            if table.contract().is_some() && found.len() == before {
                refuse_if_emptied(tx, &name).await?;
            }
        }
        Ok(found)
    }
}

/// A snapshot from before a reindex sees the old checkpoint and an empty table, which a stream
/// would take for blocks without events.
pub(crate) async fn refuse_if_emptied(tx: &mut Tx, table: &str) -> Result<()> {
    // The row is the snapshot's, and the function knows the present.
    let same = query(
        "SELECT FROM pg_class WHERE oid = $1::regclass AND relfilenode = pg_relation_filenode(oid)",
    );
    let row = same.bind(table).fetch_optional(&mut **tx).await?;
    Ok(row.map(drop).ok_or(StoreError::Conflict)?)
}
