//! The SQL of a search. Every value is a parameter.

use prism_domain::{
    ChainId,
    internal::{BLOCK_NUMBER, Comparison, Direction, Order, Place, Predicate, Search},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use super::SqlColumn;
use crate::sql::{Result, Statement, int, query};

/// A filter is written once for each look-up, and for each range that follows a place.
const MOST_BYTES: usize = 4 << 20;

/// An indexed column, and one value of it.
#[derive(Clone, Copy)]
pub(super) struct LookUp<'a> {
    pub column: &'a str,
    pub value: &'a str,
}

/// Writes one statement about one chain's rows of one table.
pub(super) struct Writer<'a> {
    /// As SQL.
    table: &'a str,
    columns: &'a [SqlColumn],
    chain_id: ChainId,
    parameters: Vec<String>,
}

fn joined(parts: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(parts).join(between)
}

fn keyword(direction: Direction) -> &'static str {
    if direction == Direction::Descending { "DESC" } else { "ASC" }
}

impl<'a> Writer<'a> {
    pub(super) fn new(table: &'a str, columns: &'a [SqlColumn], chain_id: ChainId) -> Self {
        Self { table, columns, chain_id, parameters: Vec::new() }
    }

    fn finish(self, sql: String) -> Statement<'static> {
        self.parameters.into_iter().fold(query(AssertSqlSafe(sql)), |it, text| it.bind(text))
    }

    fn column(&self, name: &str) -> Result<&'a SqlColumn> {
        let unknown = || StoreError::Refused(format!("there is no column `{name}`")).into();
        self.columns.iter().find(|column| column.name == name).ok_or_else(unknown)
    }

    fn value(&mut self, column: &SqlColumn, text: &str) -> String {
        self.parameters.push(text.to_owned());
        column.parse(&format!("${}::text", self.parameters.len()))
    }

    fn condition(&mut self, predicate: &Predicate) -> Result<String> {
        let mut each = |parts: &[Predicate], between| {
            let parts = parts.iter().map(|part| self.condition(part));
            Ok(format!("({})", parts.collect::<Result<Vec<_>>>()?.join(between)))
        };
        match predicate {
            Predicate::All(parts) if parts.is_empty() => Ok("true".into()),
            Predicate::Any(parts) if parts.is_empty() => Ok("false".into()),
            Predicate::In(_, values) if values.is_empty() => Ok("false".into()),
            Predicate::All(parts) => each(parts, " AND "),
            Predicate::Any(parts) => each(parts, " OR "),
            Predicate::In(name, values) => {
                let column = self.column(name)?;
                let values = joined(values.iter().map(|it| self.value(column, it)), ", ");
                Ok(format!("{} IN ({values})", column.sql()))
            }
            Predicate::Compare(name, comparison, value) => {
                let operator = match comparison {
                    Comparison::Above => ">",
                    Comparison::AtLeast => ">=",
                    Comparison::Below => "<",
                    Comparison::AtMost => "<=",
                };
                let column = self.column(name)?;
                Ok(format!("{} {operator} {}", column.sql(), self.value(column, value)))
            }
            Predicate::IsNull(name, is_null) => {
                let not = if *is_null { "" } else { "NOT " };
                Ok(format!("{} IS {not}NULL", self.column(name)?.sql()))
            }
        }
    }

    /// The conditions of which a row after `place` meets one. Each is a range of an index that has
    /// the order.
    fn after(&mut self, order: &Order, place: &Place) -> Result<Vec<String>> {
        let mut parts = Vec::new();
        for ((name, direction), text) in order.iter().zip(place) {
            let column = self.column(name)?;
            let beyond = if *direction == Direction::Descending { "<" } else { ">" };
            parts.push((column, beyond, text.as_ref().map(|text| self.value(column, text))));
        }
        if let Some((first, beyond, Some(value))) = parts.first()
            && parts.iter().all(|it| !it.0.is_nullable && it.1 == *beyond && it.2.is_some())
        {
            let columns = joined(parts.iter().map(|it| it.0.sql()), ", ");
            let values = joined(parts.iter().filter_map(|it| it.2.clone()), ", ");
            // The plain bound prunes partitions, and any index can use it.
            let bound = format!("{} {beyond}= {value}", first.sql());
            return Ok(vec![format!("{bound} AND ({columns}) {beyond} ({values})")]);
        }
        let (mut branches, mut same) = (vec!["false".to_owned()], String::new());
        for (column, beyond, value) in parts {
            let (name, is_descending) = (column.sql(), beyond == "<");
            let tests = [
                value.as_ref().map(|value| format!("{beyond} {value}")),
                (value.is_some() && !is_descending && column.is_nullable).then(|| "IS NULL".into()),
                (value.is_none() && is_descending).then(|| "IS NOT NULL".into()),
            ];
            branches.extend(tests.iter().flatten().map(|test| format!("{same}{name} {test}")));
            same +=
                &value.map_or(format!("{name} IS NULL AND "), |it| format!("{name} = {it} AND "));
        }
        Ok(branches)
    }

    /// A condition, and a first column to sort by, that only the look-up's index gives with no
    /// sorting. With `=`, the planner would drop that column, and might walk the key instead.
    fn steer(&mut self, look_up: LookUp, direction: Direction) -> Result<(String, String)> {
        let column = self.column(look_up.column)?;
        let (name, value) = (column.sql(), self.value(column, look_up.value));
        Ok((format!("{name} = ANY(ARRAY[{value}])"), format!("{name} {}, ", keyword(direction))))
    }

    /// It gives `outputs`, which are SQL, and then the row's place, for one row more than the limit.
    /// Unless there are none, each row has to be found by one of `look_ups`.
    pub(super) fn search(
        mut self,
        Search { filter, order, after, limit, .. }: &Search,
        look_ups: &[LookUp],
        outputs: &str,
    ) -> Result<Statement<'static>> {
        let mut conditions = format!("t.chain_id = {}", int(self.chain_id.0));
        for part in filter.conjuncts() {
            let condition = self.condition(part)?;
            conditions += &match part {
                Predicate::Compare(name, ..) if name == BLOCK_NUMBER => format!(" AND {condition}"),
                Predicate::In(name, values) if name == BLOCK_NUMBER && values.len() == 1 => {
                    format!(" AND {condition}")
                }
                // Hidden from the planner.
                _ if !look_ups.is_empty() => format!(" AND ({condition}) IS TRUE"),
                _ => format!(" AND {condition}"),
            };
        }
        let ranges = match after {
            Some(place) => self.after(order, place)?,
            None => vec!["true".into()],
        };
        let direction = order.first().map_or(Direction::Ascending, |(_, direction)| *direction);
        let mut ways = Vec::from_iter(look_ups.is_empty().then(|| ("true".into(), String::new())));
        for look_up in look_ups {
            ways.push(self.steer(*look_up, direction)?);
        }

        if ways.len() * ranges.len() * conditions.len() > MOST_BYTES {
            let why = "the filter is too long for this order; have fewer values, or sort by fewer columns";
            return Err(StoreError::Refused(why.into()).into());
        }
        let sorted = order.iter().map(|(name, _)| self.column(name)).collect::<Result<Vec<_>>>()?;
        let by = sorted.iter().zip(order).map(|(it, by)| format!("{} {}", it.sql(), keyword(by.1)));
        let end = format!("{} LIMIT {}", joined(by.chain(["t.chain_id".into()]), ", "), limit + 1);
        let (table, mut branches) = (self.table, Vec::new());
        for (way, lead) in &ways {
            branches.extend(ranges.iter().map(|range| {
                format!("(SELECT * FROM {table} t WHERE {conditions} AND {way} AND {range} ORDER BY {lead}{end})")
            }));
        }
        // Two look-ups may find the same row.
        let distinct = match look_ups.len() {
            0 | 1 => String::new(),
            _ => format!("DISTINCT ON ({})", joined(sorted.iter().map(|it| it.sql()), ", ")),
        };
        let (place, rows) =
            (joined(sorted.iter().map(|it| it.spelled()), ", "), branches.join(" UNION ALL "));
        Ok(self.finish(format!(
            "SELECT {distinct} {outputs}, ARRAY[{place}]::text[] FROM ({rows}) t ORDER BY {end}"
        )))
    }

    /// It gives, for each set of look-ups, the highest block that one of them reaches with this many
    /// of its newest rows, or 0 if none has as many.
    pub(super) fn probe(mut self, sets: &[Vec<LookUp>], rows: u64) -> Result<Statement<'static>> {
        let (table, chain_id, mut reaches) = (self.table, int(self.chain_id.0), Vec::new());
        for set in sets {
            let mut each = vec!["0::bigint".to_owned()];
            for look_up in set {
                let (way, lead) = self.steer(*look_up, Direction::Descending)?;
                each.push(format!(
                    "(SELECT block_number FROM {table} t WHERE chain_id = {chain_id} AND {way}
                      ORDER BY {lead}block_number DESC OFFSET {rows} LIMIT 1)"
                ));
            }
            reaches.push(format!("greatest({})", each.join(", ")));
        }
        Ok(self.finish(format!("SELECT ARRAY[{}]", reaches.join(", "))))
    }

    /// It gives `outputs` for the rows that have one of `keys` in the `key` columns.
    pub(super) fn by_key(
        self,
        key: &[&str],
        keys: &[Vec<String>],
        outputs: &str,
    ) -> Result<Statement<'static>> {
        let (mut arrays, mut names, mut conditions) = (Vec::new(), Vec::new(), String::new());
        for (at, name) in key.iter().enumerate() {
            let column = self.column(name)?;
            conditions += &format!(" AND {} = {}", column.sql(), column.parse(&format!("k{at}")));
            arrays.push(format!("${}::text[]", at + 1));
            names.push(format!("k{at}"));
        }
        // The partitions outside the keys' blocks needn't even be planned for.
        let blocks = keys.iter().filter_map(|key| key.first()?.parse::<i64>().ok());
        if let (Some(&BLOCK_NUMBER), Some(first), Some(last)) =
            (key.first(), blocks.clone().min(), blocks.max())
        {
            conditions += &format!(" AND block_number BETWEEN {first} AND {last}");
        }
        let select = query(AssertSqlSafe(format!(
            "SELECT {outputs} FROM unnest({}) keys ({}),
             LATERAL (SELECT * FROM {} t WHERE chain_id = {}{conditions} LIMIT 1) t",
            arrays.join(", "),
            names.join(", "),
            self.table,
            int(self.chain_id.0),
        )));
        let array = |at| Vec::from_iter(keys.iter().map(|key| key.get(at).cloned()));
        Ok((0..key.len()).fold(select, |it, at| it.bind(array(at))))
    }
}
