//! Writing statements, and what every module needs to run them.

mod columns;
mod error;

use sqlx::{Postgres, SqlSafeStr, postgres::PgArguments, query::Query};

pub(crate) use self::{
    columns::{FromColumn, ReadColumn},
    error::{Error, LOCKS_SETTING, Result, is_passing, port},
};
pub(crate) use crate::transaction::Tx;

pub(crate) type Statement<'q> = Query<'q, Postgres, PgArguments>;

/// An unnamed statement. Besides suiting poolers, it is planned for its values, which prunes
/// partitions before they are locked.
pub(crate) fn query<'q>(sql: impl SqlSafeStr) -> Statement<'q> {
    sqlx::query(sql).persistent(false)
}

/// `name` as an SQL identifier.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) const TIME: &str = "timestamp with time zone";

/// `value`, which is SQL of this type, as the text that the API has.
pub(crate) fn spelled(value: &str, sql_type: &str) -> String {
    match sql_type {
        "bytea" => format!("'0x' || encode({value}, 'hex')"),
        TIME => format!("replace(to_json({value}) #>> '{{}}', '+00:00', 'Z')"),
        _ => format!("{value}::text"),
    }
}

/// A number as `bigint`. Sources refuse larger ones, so only an open-ended bound saturates.
pub(crate) fn int(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
