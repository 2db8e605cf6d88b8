//! Parameters. Each type says both how it is read and how OpenAPI describes it.

use std::collections::BTreeMap;

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
};
use prism_domain::{Address, B256};
use serde_json::{Value, json};

use crate::error::ApiError;

pub(crate) trait Param: Sized {
    const EXPECTED: &str;

    fn parse(text: &str) -> Option<Self>;

    fn schema() -> Value;
}

/// How many rows a page has.
pub(crate) struct Limit(pub u64);

impl Limit {
    pub(crate) const DEFAULT: u64 = 100;
    pub(crate) const MOST: u64 = 1_000;
}

/// A row's place: its block and, as far as it has them, its transaction, log and batch index.
pub(crate) type RowKey = [u64; 4];

/// A token's first block and its address, as the cursor of the list of tokens.
pub(crate) struct TokenKey(pub u64, pub Address);

fn hex(text: &str) -> Option<&str> {
    text.strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

fn cursor(text: &str) -> Option<RowKey> {
    let (mut key, mut parts) = ([0; 4], text.split('-'));
    for (slot, part) in key.iter_mut().zip(&mut parts) {
        *slot = u64::parse(part)?;
    }
    parts.next().is_none().then_some(key)
}

macro_rules! param {
    ($($type:ty: $expected:literal, $schema:tt, |$text:ident| $parse:expr;)*) => {$(
        impl Param for $type {
            const EXPECTED: &str = $expected;

            fn parse($text: &str) -> Option<Self> {
                $parse
            }

            fn schema() -> Value {
                json!($schema)
            }
        }
    )*};
}

param! {
    u64: "a whole number from 0", { "type": "integer", "minimum": 0, "maximum": i64::MAX },
        |text| text.parse::<i64>().ok().filter(|_| !text.starts_with('+'))?.try_into().ok();
    Limit: "a number from 1 to 1000", { "type": "integer", "minimum": 1, "maximum": Limit::MOST, "default": Limit::DEFAULT },
        |text| u64::parse(text).filter(|limit| (1..=Limit::MOST).contains(limit)).map(Self);
    bool: "`true` or `false`", { "type": "boolean" }, |text| text.parse().ok();
    Address: "0x and 40 hex digits", { "type": "string", "pattern": "^0[xX][0-9a-fA-F]{40}$" }, |text| hex(text)?.parse().ok();
    B256: "0x and 64 hex digits", { "type": "string", "pattern": "^0[xX][0-9a-fA-F]{64}$" }, |text| hex(text)?.parse().ok();
    RowKey: "the `next_cursor` of an earlier page", { "type": "string", "pattern": "^[0-9]{1,18}(-[0-9]{1,18}){0,3}$" },
        |text| cursor(text).filter(|_| text.split('-').all(|part| part.len() <= 18));
    TokenKey: "the `next_cursor` of an earlier page", { "type": "string", "pattern": "^[0-9]{1,18}-0x[0-9a-f]{40}$" },
        |text| text.split_once('-').and_then(|(block, address)| Some(Self(u64::parse(block)?, Address::parse(address)?)));
    String: "text", { "type": "string" }, |text| Some(text.to_owned());
}

/// A request's parameters, which a handler takes one by one.
pub(crate) struct Params {
    path: BTreeMap<String, String>,
    query: BTreeMap<String, String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state)
            .await
            .map_err(|_| ApiError::not_found("the path is not UTF-8"))?
            .0;
        let pairs: Query<Vec<(String, String)>> = Query::try_from_uri(&parts.uri)
            .map_err(|_| ApiError::bad_parameter("?", "can't be read"))?;
        let mut query = BTreeMap::new();
        for (name, value) in pairs.0 {
            if query.insert(name.clone(), value).is_some() {
                return Err(ApiError::bad_parameter(&name, "is given twice"));
            }
        }
        Ok(Self { path, query })
    }
}

pub(crate) fn read<T: Param>(name: &str, text: &str) -> Result<T, ApiError> {
    T::parse(text).ok_or_else(|| ApiError::bad_parameter(name, &format!("must be {}", T::EXPECTED)))
}

impl Params {
    pub(crate) fn path<T: Param>(&self, name: &str) -> Result<T, ApiError> {
        read(name, self.path.get(name).map_or("", String::as_str))
    }

    pub(crate) fn take<T: Param>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        self.query.remove(name).map(|text| read(name, &text)).transpose()
    }

    /// Takes `limit`, or gives its default.
    pub(crate) fn limit(&mut self) -> Result<u64, ApiError> {
        Ok(self.take("limit")?.map_or(Limit::DEFAULT, |Limit(limit)| limit))
    }

    /// One that has not been taken.
    pub(crate) fn any_other(&self) -> Option<&String> {
        self.query.keys().next()
    }

    /// A misspelt filter must not pass for no filter.
    pub(crate) fn refuse_others(&self) -> Result<(), ApiError> {
        self.any_other().map_or(Ok(()), |name| {
            Err(ApiError::bad_parameter(name, "is not a parameter of this route"))
        })
    }
}
