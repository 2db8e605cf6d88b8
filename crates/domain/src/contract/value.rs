use alloy_dyn_abi::DynSolValue;
use alloy_json_abi::Param;
use serde_json::Value;

use super::naming;
use crate::{Address, Bytes, U256};

/// A parameter's value, as its column holds it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ArgValue {
    /// A `bool`.
    Boolean(bool),
    /// Any signed or unsigned integer.
    Integer {
        /// Whether it is below zero.
        negative: bool,
        /// Its absolute value.
        magnitude: U256,
    },
    /// An `address`.
    Address(Address),
    /// `bytes`, `bytesN`, a `function`, or the hash of an indexed value.
    Bytes(Bytes),
    /// A `string`.
    Text(String),
    /// A tuple or an array.
    Json(Value),
}

impl ArgValue {
    /// `components` name a tuple's fields. `cleaned` is set if text may have been altered.
    pub(super) fn new(value: DynSolValue, components: &[Param], cleaned: &mut bool) -> Self {
        match value {
            DynSolValue::Bool(flag) => Self::Boolean(flag),
            DynSolValue::Uint(magnitude, _) => Self::Integer { negative: false, magnitude },
            DynSolValue::Int(number, _) => {
                Self::Integer { negative: number.is_negative(), magnitude: number.unsigned_abs() }
            }
            DynSolValue::Address(address) => Self::Address(address),
            DynSolValue::FixedBytes(word, size) => Self::Bytes(word[..size].to_vec().into()),
            DynSolValue::Function(function) => Self::Bytes(function.to_vec().into()),
            DynSolValue::Bytes(bytes) => Self::Bytes(bytes.into()),
            DynSolValue::String(text) => {
                // The decoder has already replaced invalid UTF-8. PostgreSQL can't hold NUL either.
                let text = text.replace('\0', "\u{fffd}");
                *cleaned |= text.contains('\u{fffd}');
                Self::Text(text)
            }
            DynSolValue::Tuple(items) => {
                let names = naming::distinct(components.iter().map(|field| field.name.clone()));
                let inner =
                    |at: usize| components.get(at).map_or(&[][..], |field| &field.components);
                let values = items
                    .into_iter()
                    .enumerate()
                    .map(|(at, item)| Self::new(item, inner(at), cleaned).to_json());
                Self::Json(match components.iter().any(|field| !field.name.is_empty()) {
                    true => names.into_iter().zip(values).collect(),
                    false => values.collect(),
                })
            }
            DynSolValue::Array(items) | DynSolValue::FixedArray(items) => Self::Json(
                items
                    .into_iter()
                    .map(|item| Self::new(item, components, cleaned).to_json())
                    .collect(),
            ),
        }
    }

    /// As messages have it: integers as decimal strings, and bytes as lower-case hex.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Boolean(flag) => (*flag).into(),
            Self::Integer { negative, magnitude } => {
                format!("{}{magnitude}", if *negative { "-" } else { "" }).into()
            }
            Self::Address(address) => format!("{address:#x}").into(),
            Self::Bytes(bytes) => bytes.to_string().into(),
            Self::Text(text) => text.as_str().into(),
            Self::Json(json) => json.clone(),
        }
    }
}
