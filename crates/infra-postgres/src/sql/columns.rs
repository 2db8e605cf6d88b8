//! Reading the domain's types from columns.

use std::time::{Duration, SystemTime};

use alloy_primitives::FixedBytes;
use prism_domain::{
    Address, B256, U256,
    internal::{Activity, Cell, Delivery, Duty},
    ports::StoreError,
};
use sqlx::{Column, Postgres, Row, postgres::PgRow};

use super::Result;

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
