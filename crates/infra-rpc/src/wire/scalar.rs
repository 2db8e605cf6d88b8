//! Numbers and addresses in all the spellings that nodes use.

use std::{fmt, str::FromStr};

use prism_domain::{B256, U256};
use serde::{
    Deserialize, Deserializer,
    de::{Error, Visitor},
};
use serde_json::value::RawValue;

/// The last second that PostgreSQL can store.
const LATEST_TIME: u64 = 9_224_318_015_999;

/// A number written as hex, as decimal text or as a JSON integer.
///
/// A `Quantity<u64>` also fits a signed 64-bit column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Quantity<T>(pub T);

impl<'de> Deserialize<'de> for Quantity<U256> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_any(Scalar(number))?;
        number.map(Self).ok_or_else(|| D::Error::custom("expected an unsigned 256-bit number"))
    }
}

impl<'de> Deserialize<'de> for Quantity<u64> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = i64::try_from(Quantity::<U256>::deserialize(deserializer)?.0);
        Ok(Self(number.map_err(|_| D::Error::custom("expected a number below 2^63"))? as u64))
    }
}

/// An entry of a header's list of transactions, if it is a hash as it should be.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ListedHash(pub Option<B256>);

impl<'de> Deserialize<'de> for ListedHash {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(input)?.get();
        Ok(Self(json.trim_matches('"').parse().ok()))
    }
}

/// Reads a string, an integer or a boolean through a function of its text, without allocating.
pub(super) struct Scalar<T>(pub fn(&str) -> T);

impl<T> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a hex string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }

    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(self.0(&number.to_string()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<T, E> {
        Ok(self.0(if flag { "1" } else { "0" }))
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(self.0(""))
    }
}

fn number(text: &str) -> Option<U256> {
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16)
            .map(U256::from)
            .or_else(|_| U256::from_str_radix(hex, 16))
            .ok(),
        None if text.is_empty() => None,
        None => U256::from_str_radix(text, 10).ok(),
    }
}

/// An address, a hash or a bloom, where null, `""` and `"0x"` all mean none.
pub(super) fn maybe_hex<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let parse = |text: &str| (!matches!(text, "" | "0x")).then(|| text.parse::<T>());
    input.deserialize_any(Scalar(parse))?.transpose().map_err(D::Error::custom)
}

/// A log's topics, where some nodes shorten zero to `"0x"`.
pub(super) fn topics<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<B256>, D::Error> {
    struct Topic(B256);
    impl<'de> Deserialize<'de> for Topic {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            let parse = |text: &str| match text {
                "0x" | "0x0" | "0x00" => Ok(B256::ZERO),
                _ => text.parse(),
            };
            input.deserialize_any(Scalar(parse))?.map(Self).map_err(D::Error::custom)
        }
    }
    Ok(Vec::<Topic>::deserialize(input)?.into_iter().map(|topic| topic.0).collect())
}

/// A transaction's type. One that is not a small number is unknown, which is no error.
pub(super) fn kind<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    input.deserialize_any(Scalar(|text| Some(i32::try_from(number(text)?).ok()? as u32)))
}

/// A receipt's status. Some chains put an error code where Ethereum puts 0.
pub(super) fn outcome<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    let status = Option::<Quantity<U256>>::deserialize(input)?;
    Ok(status.map(|status| status.0 == U256::from(1)))
}

pub(super) fn time<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    match Option::<Quantity<u64>>::deserialize(input)? {
        Some(Quantity(seconds)) if seconds > LATEST_TIME => {
            Err(D::Error::custom("timestamp out of range"))
        }
        seconds => Ok(seconds.map(|seconds| seconds.0)),
    }
}
