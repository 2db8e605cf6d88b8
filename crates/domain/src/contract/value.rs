//! From a decoded parameter to its column's value.

use alloy_dyn_abi::DynSolValue;
use alloy_json_abi::Param;

use super::{fixed_point, naming};
use crate::Cell;

impl Cell {
    /// `spelled` is its type in the ABI, and `components` are a tuple's fields.
    /// `cleaned` is set if text may have been altered.
    pub(super) fn decoded(
        value: DynSolValue,
        spelled: &str,
        components: &[Param],
        cleaned: &mut bool,
    ) -> Self {
        let places = || fixed_point::split(spelled).map(|(_, places)| places);
        let fraction = |integer: &dyn ToString| {
            Some(Self::Decimal(fixed_point::format(&integer.to_string(), places()?)))
        };
        match value {
            DynSolValue::Uint(it, _) if places().is_some() => fraction(&it).into(),
            DynSolValue::Int(it, _) if places().is_some() => fraction(&it).into(),
            DynSolValue::Bool(flag) => Self::Boolean(flag),
            DynSolValue::Uint(magnitude, _) => Self::Numeric { negative: false, magnitude },
            DynSolValue::Int(number, _) => {
                Self::Numeric { negative: number.is_negative(), magnitude: number.unsigned_abs() }
            }
            DynSolValue::Address(address) => Self::Address(address),
            DynSolValue::FixedBytes(word, size) => Self::Bytes(word[..size].to_vec().into()),
            DynSolValue::Function(function) => Self::Bytes(function.to_vec().into()),
            DynSolValue::Bytes(bytes) => Self::Bytes(bytes.into()),
            DynSolValue::String(text) => {
                // The decoder has already replaced invalid UTF-8. PostgreSQL can't hold NUL either.
                let text = text.replace('\0', "\u{fffd}");
                *cleaned |= text.contains('\u{fffd}');
                text.into()
            }
            DynSolValue::Tuple(items) => {
                let names = naming::distinct(components.iter().map(|field| field.name.clone()));
                let values = items.into_iter().enumerate().map(|(at, item)| {
                    let (spelled, inner) =
                        components.get(at).map_or(("", &[][..]), |it| (&it.ty, &it.components));
                    Self::decoded(item, spelled, inner, cleaned).to_json()
                });
                Self::Json(match components.iter().any(|field| !field.name.is_empty()) {
                    true => names.into_iter().zip(values).collect(),
                    false => values.collect(),
                })
            }
            DynSolValue::Array(items) | DynSolValue::FixedArray(items) => Self::Json(
                items
                    .into_iter()
                    .map(|item| Self::decoded(item, spelled, components, cleaned).to_json())
                    .collect(),
            ),
        }
    }
}
