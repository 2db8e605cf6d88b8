//! One column's value in one row.

use std::borrow::Cow;

use serde_json::Value;

use crate::{Address, B256, Bytes, U256};

/// A value of any [`ColumnType`](super::ColumnType).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Cell {
    /// What the chain omits.
    Null,
    /// True or false.
    Boolean(bool),
    /// An `Integer` or a `BigInteger`.
    Integer(u64),
    /// A signed or unsigned integer of up to 256 bits.
    Numeric {
        /// Whether it is below zero.
        negative: bool,
        /// Its absolute value.
        magnitude: U256,
    },
    /// A number that may have a fraction, in its shortest decimal spelling.
    Decimal(String),
    /// An address.
    Address(Address),
    /// A hash.
    Hash(B256),
    /// Any bytes.
    Bytes(Bytes),
    /// Text.
    Text(Cow<'static, str>),
    /// A tuple or an array.
    Json(Value),
}

impl Cell {
    /// About how many bytes it takes as JSON.
    pub fn weight(&self) -> usize {
        match self {
            Self::Null | Self::Boolean(_) | Self::Integer(_) => 8,
            Self::Numeric { .. } | Self::Address(_) | Self::Hash(_) => 64,
            Self::Decimal(digits) => digits.len(),
            Self::Bytes(bytes) => 2 * bytes.len(),
            Self::Text(text) => text.len(),
            Self::Json(json) => json.to_string().len(),
        }
    }

    /// As messages have it: wide integers as decimal strings, and bytes as lower-case hex.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(flag) => (*flag).into(),
            Self::Integer(number) => (*number).into(),
            Self::Numeric { negative, magnitude } => {
                format!("{}{magnitude}", if *negative { "-" } else { "" }).into()
            }
            Self::Decimal(digits) => digits.as_str().into(),
            Self::Address(address) => format!("{address:#x}").into(),
            Self::Hash(hash) => hash.to_string().into(),
            Self::Bytes(bytes) => bytes.to_string().into(),
            Self::Text(text) => text.as_ref().into(),
            Self::Json(json) => json.clone(),
        }
    }
}

macro_rules! cell_from {
    ($($type:ty: |$value:ident| $cell:expr;)*) => {$(
        impl From<$type> for Cell {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cell_from! {
    bool: |flag| Self::Boolean(flag);
    u32: |number| Self::Integer(number.into());
    u64: |number| Self::Integer(number);
    U256: |magnitude| Self::Numeric { negative: false, magnitude };
    Address: |address| Self::Address(address);
    B256: |hash| Self::Hash(hash);
    Bytes: |bytes| Self::Bytes(bytes);
    &'static str: |text| Self::Text(text.into());
    String: |text| Self::Text(text.into());
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

/// An array of cells, from values of any types.
macro_rules! cells {
    ($($value:expr),* $(,)?) => { [$(super::Cell::from($value)),*] };
}

pub(super) use cells;
