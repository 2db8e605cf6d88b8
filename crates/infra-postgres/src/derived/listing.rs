//! A page of a derived table, for the API.

use prism_domain::{
    BlockNumber, ChainId,
    internal::{Cell, ColumnType, DerivedQuery, Row},
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use super::{QUERY_SETTINGS, layout::Output, list};
use crate::{
    Database,
    sql::{Error, ReadColumn, Result, Tx, int, query, quoted},
};

/// The class of SQLSTATEs for a value that its type doesn't take.
const DATA_EXCEPTION: &str = "22";

impl Output {
    /// `value`, which is SQL of its type, as the text that the API has.
    pub(super) fn spell(&self, value: &str) -> String {
        match &*self.sql_type {
            "bytea" => format!("'0x' || encode({value}, 'hex')"),
            "timestamp with time zone" => {
                format!("replace(to_json({value}) #>> '{{}}', '+00:00', 'Z')")
            }
            _ => format!("{value}::text"),
        }
    }

    /// The reverse, for the parameter at `position`.
    fn parse(&self, position: usize) -> String {
        match &*self.sql_type {
            "bytea" => format!("decode(regexp_replace(${position}::text, '^0[xX]', ''), 'hex')"),
            sql_type => format!("${position}::text::{sql_type}"),
        }
    }

    fn cell(&self, text: Option<String>) -> Cell {
        match (self.kind(), text) {
            (_, None) => Cell::Null,
            (ColumnType::Boolean | ColumnType::BigInteger | ColumnType::Json, Some(text)) => {
                text.parse().map_or_else(|_| text.into(), Cell::Json)
            }
            (_, Some(text)) => text.into(),
        }
    }
}

/// The conditions of which a row after the cursor meets one. Each is a range of the index, in which
/// NULL is the highest value. `cursor` has each column and its value, as SQL.
fn after(cursor: &[(String, Option<String>)], is_descending: bool) -> Vec<String> {
    let (mut branches, mut same) = (Vec::new(), String::new());
    for (column, value) in cursor {
        let later = match (value, is_descending) {
            (Some(value), true) => vec![format!("< {value}")],
            (Some(value), false) => vec![format!("> {value}"), "IS NULL".into()],
            (None, true) => vec!["IS NOT NULL".into()],
            (None, false) => Vec::new(),
        };
        branches.extend(later.iter().map(|test| format!("{same}{column} {test}")));
        same += &value
            .as_ref()
            .map_or(format!("{column} IS NULL AND "), |it| format!("{column} = {it} AND "));
    }
    branches.push("false".into());
    branches
}

impl Database {
    /// A snapshot that is no older than the table's partitions. In an older one, a build that has
    /// been promoted since would lack rows.
    pub(super) async fn reading_derived(&self, name: &str, settings: &str) -> Result<Tx> {
        let lock = format!("LOCK TABLE ONLY {} IN ACCESS SHARE MODE", self.in_derived(name));
        self.snapshot_with(&format!("{}; {settings}; {lock}", self.read_settings)).await
    }

    pub(crate) async fn list_derived(
        &self,
        chain_id: ChainId,
        wanted: &DerivedQuery,
    ) -> Result<(Option<BlockNumber>, Vec<Row>)> {
        let DerivedQuery { table, equal, sorting, limit, .. } = wanted;
        let mut tx = self.reading_derived(&table.name, QUERY_SETTINGS).await?;
        let layout =
            self.live_layout(&mut tx, &table.name).await?.filter(|it| it.table() == *table);
        let layout =
            layout.ok_or(StoreError::Unavailable("the table has just been replaced".into()))?;
        let mut parameters = Vec::new();
        let mut parameter = |column: &str, text: &str| {
            parameters.push(text.to_owned());
            let output = layout.outputs.iter().find(|output| output.name == column);
            output.map_or("NULL".into(), |output| output.parse(parameters.len()))
        };
        let filters: String = equal
            .iter()
            .map(|(column, text)| format!(" AND {} = {}", quoted(column), parameter(column, text)))
            .collect();
        let branches = wanted.after.as_ref().map_or(vec!["true".into()], |values| {
            let cursor = sorting.columns.iter().zip(values);
            let cursor = cursor.map(|(column, text)| {
                (quoted(column), text.as_ref().map(|text| parameter(column, text)))
            });
            after(&Vec::from_iter(cursor), sorting.is_descending)
        });
        let way = if sorting.is_descending { "DESC" } else { "ASC" };
        let order = sorting.columns.iter().map(|column| format!("t.{} {way}", quoted(column)));
        let end = format!("ORDER BY {} LIMIT {limit}", list(order.chain(["t.chain_id".into()])));
        let (parent, chain) = (self.in_derived(&table.name), int(chain_id.0));
        let branches = branches.iter().map(|it| {
            format!("(SELECT * FROM {parent} t WHERE chain_id = {chain}{filters} AND {it} {end})")
        });
        let spelled =
            list(layout.columns().zip(&layout.outputs).map(|((_, name), it)| it.spell(&name)));
        let select = format!(
            "SELECT {spelled} FROM ({}) t {end}",
            Vec::from_iter(branches).join(" UNION ALL ")
        );
        let select =
            parameters.into_iter().fold(query(AssertSqlSafe(select)), |it, text| it.bind(text));
        let found = select.fetch_all(&mut *tx).await.map_err(|error| match Error::from(error) {
            error if error.has_code(DATA_EXCEPTION) => {
                StoreError::Refused(error.lasting_message().unwrap_or_default().into()).into()
            }
            error => error,
        })?;
        let row = |row: &PgRow| {
            let cells =
                layout.outputs.iter().enumerate().map(|(at, it)| Ok(it.cell(row.read_at(at)?)));
            Ok(Row { table: table.clone(), cells: cells.collect::<Result<_>>()? })
        };
        let reach = query(
            "SELECT CASE WHEN b.signature = s.signature AND next_block > b.first_block THEN next_block - 1 END, b.signature = ''
             FROM derived_builds b JOIN derived_layouts l ON l.id = b.layout
             LEFT JOIN derived_sources s ON (s.layout, s.chain_id) = (b.layout, $1)
             WHERE is_live AND b.chain_id = $1 AND name = $2",
        );
        let Some(reach) = reach.bind(chain).bind(&table.name).fetch_optional(&mut *tx).await?
        else {
            return Ok((None, Vec::new()));
        };
        if reach.read_at(1)? {
            let why = "the table could not be rolled back, and has yet to be built again";
            return Err(StoreError::Unavailable(why.into()).into());
        }
        let last_block = reach.read_at(0)?;
        Ok((last_block, found.iter().map(row).collect::<Result<_>>()?))
    }
}
