//! Conversions between the domain's types and sqlx's.

use std::time::{Duration, SystemTime};

use alloy_primitives::FixedBytes;
use prism_domain::{
    Address, B256, U256,
    internal::{Activity, Cell, Delivery, Duty},
    ports::StoreError,
};
use sqlx::{
    Column, Postgres, Row, SqlSafeStr,
    postgres::{PgArguments, PgDatabaseError, PgRow},
    query::Query,
};

pub(crate) use crate::transaction::Tx;

pub(crate) const LOCKS_SETTING: &str = "max_locks_per_transaction";

const HAS_DEPENDENTS: &str = "2BP01";

pub(crate) type Statement<'q> = Query<'q, Postgres, PgArguments>;

/// A [`StoreError`] that sqlx's errors convert to with `?`.
#[derive(Debug)]
pub(crate) struct Error {
    error: StoreError,
    /// Whether the same statement would fail in the same way on a new connection.
    is_lasting: bool,
    /// The server's SQLSTATE.
    code: Option<String>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// `start` is an SQLSTATE, or the class that some begin with.
    pub(crate) fn has_code(&self, start: &str) -> bool {
        self.code.as_ref().is_some_and(|code| code.starts_with(start))
    }

    /// The server's own words, if the same statement would fail again.
    pub(crate) fn lasting_message(&self) -> Option<&str> {
        match &self.error {
            StoreError::Unavailable(message) | StoreError::Refused(message) if self.is_lasting => {
                Some(message)
            }
            _ => None,
        }
    }

    /// For start-up, which gives up on a missing privilege where a running loop would wait for it.
    pub(crate) fn refusing_if_lasting(self) -> StoreError {
        match self.error {
            StoreError::Unavailable(_) if self.is_lasting => {
                StoreError::Refused(self.error.to_string())
            }
            error => error,
        }
    }
}

/// Whether the connection was lost, or the server gave up on a transaction that may be repeated.
pub(crate) fn is_passing(error: &sqlx::Error) -> bool {
    // A broken connection, a deadlock, no free connection, a shutdown, and a stalled client.
    const CODES: [&str; 5] = ["08", "40", "53300", "57P", "25P03"];
    match error {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => true,
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| CODES.iter().any(|start| code.starts_with(start)))
        }
        _ => false,
    }
}

/// In any language, the server's hint names the setting.
fn lacks_locks(error: &PgDatabaseError) -> bool {
    error.hint().is_some_and(|hint| hint.contains(LOCKS_SETTING))
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let is_lasting = !is_passing(&error);
        let code = error.as_database_error().and_then(|it| Some(it.code()?.into_owned()));
        let error = StoreError::Unavailable(match error {
            sqlx::Error::Database(error) if lacks_locks(error.downcast_ref()) => {
                format!("{}; raise PostgreSQL's `{LOCKS_SETTING}`", error.message())
            }
            sqlx::Error::Database(error) if code.as_deref() == Some(HAS_DEPENDENTS) => {
                let dependents =
                    error.downcast_ref::<PgDatabaseError>().detail().unwrap_or_default();
                format!("{} ({})", error.message(), dependents.replace('\n', "; "))
            }
            sqlx::Error::Database(error) => error.message().to_owned(),
            sqlx::Error::PoolTimedOut => "no connection could be made; is it running?".to_owned(),
            other => other.to_string(),
        });
        Self { error, is_lasting, code }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self { error, is_lasting: true, code: None }
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        error.error
    }
}

/// Runs the body of a port's method, in which `?` takes sqlx's errors too.
pub(crate) async fn port<T>(body: impl Future<Output = Result<T>>) -> Result<T, StoreError> {
    Ok(body.await?)
}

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

/// A domain value that can be read from a column.
pub(crate) trait FromColumn: Sized {
    /// What sqlx decodes.
    type Raw: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres>;

    fn convert(raw: Self::Raw) -> Option<Self>;
}

macro_rules! from_column {
    ($($type:ty: |$raw:ident: $raw_type:ty| $body:expr;)*) => {$(
        impl FromColumn for $type {
            type Raw = $raw_type;

            fn convert($raw: $raw_type) -> Option<Self> {
                $body
            }
        }
    )*};
}

from_column! {
    bool: |raw: bool| Some(raw);
    String: |raw: String| Some(raw);
    Vec<String>: |raw: Vec<String>| Some(raw);
    Vec<Option<String>>: |raw: Vec<Option<String>>| Some(raw);
    u8: |raw: i32| raw.try_into().ok();
    u32: |raw: i32| raw.try_into().ok();
    u64: |raw: i64| raw.try_into().ok();
    Vec<u64>: |raw: Vec<i64>| raw.into_iter().map(u64::convert).collect();
    // Select a `numeric` as `::text`, and a time as seconds since 1970.
    U256: |raw: String| raw.parse().ok();
    SystemTime: |raw: i64| Some(SystemTime::UNIX_EPOCH + Duration::from_secs(raw.try_into().ok()?));
    B256: |raw: [u8; 32]| Some(raw.into());
    Vec<B256>: |raw: Vec<[u8; 32]>| Some(raw.into_iter().map(FixedBytes).collect());
    Address: |raw: [u8; 20]| Some(raw.into());
    Vec<Address>: |raw: Vec<[u8; 20]>| Some(raw.into_iter().map(Address::from).collect());
    prism_domain::MessageKind: |raw: String| [Self::Events, Self::Reorg, Self::Finalized].into_iter().find(|it| it.as_str() == raw);
    Cell: |raw: String| Some(Self::Numeric {
        negative: raw.starts_with('-'),
        magnitude: raw.trim_start_matches('-').parse().ok()?,
    });
    serde_json::Value: |raw: String| raw.parse().ok();
    prism_domain::internal::Lack: |raw: String| serde_json::from_str(&raw).ok();
    prism_domain::internal::Ledger: |raw: String| serde_json::from_str(&raw).ok();
    prism_domain::internal::ConfiguredStart: |raw: String| raw.parse().ok();
    Duration: |raw: f64| Self::try_from_secs_f64(raw).ok();
    Delivery: |raw: String| Self::ALL.iter().copied().find(|it| it.as_str() == raw);
    prism_domain::Bytes: |raw: Vec<u8>| Some(raw.into());
    prism_domain::Name: |raw: String| raw.parse().ok();
    Vec<Duty>: |raw: Vec<String>| raw.iter().map(|duty| duty.parse().ok()).collect();
    prism_domain::ChainId: |raw: i64| u64::convert(raw).map(Self);
    prism_domain::Epoch: |raw: i64| u64::convert(raw).map(Self);
    Activity: |raw: String| Self::ALL.iter().copied().find(|it| it.as_str() == raw);
    prism_domain::ReorgSource: |raw: String| Self::ALL.iter().copied().find(|it| it.as_str() == raw);
}

impl<T: FromColumn> FromColumn for Option<T> {
    type Raw = Option<T::Raw>;

    fn convert(raw: Self::Raw) -> Option<Self> {
        raw.map_or(Some(None), |raw| T::convert(raw).map(Some))
    }
}

pub(crate) trait ReadColumn {
    fn read<T: FromColumn>(&self, column: &str) -> Result<T>;

    fn read_at<T: FromColumn>(&self, position: usize) -> Result<T>;
}

impl ReadColumn for PgRow {
    fn read<T: FromColumn>(&self, column: &str) -> Result<T> {
        self.read_at(self.try_column(column)?.ordinal())
    }

    fn read_at<T: FromColumn>(&self, position: usize) -> Result<T> {
        T::convert(self.try_get(position)?).ok_or_else(|| {
            let column = self.column(position).name();
            let message = format!("column `{column}` holds a value that prism did not write");
            StoreError::Unavailable(message).into()
        })
    }
}
