//! Single values, in the spellings that people use.

use std::{fmt::Display, num::NonZeroU64, str::FromStr};

use prism_domain::{
    Address, ChainId, FinalityTag, SecretUrl, U256,
    internal::{BlocksPerFile, ConfiguredStart, Finality, IndexSettings, Retention, suggest},
};
use serde::{Deserialize, Deserializer, de::Error};

/// The text is not the kind of value that its key takes.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BadValue(pub String);

fn expected<T>(what: &str) -> Result<T, BadValue> {
    Err(BadValue(format!("expected {what}")))
}

/// A value that is written as text, and read with [`FromStr`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(D::Error::custom)
    }
}

/// A whole number: decimal, with `_` anywhere, or `0x` hex.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Number<T>(pub T);

impl FromStr for Number<U256> {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let text = text.replace('_', "").to_lowercase();
        let number = match text.strip_prefix("0x") {
            Some(hex) => U256::from_str_radix(hex, 16).ok().filter(|_| !hex.is_empty()),
            None => scaled(&text, 0),
        };
        number.map_or_else(
            || expected("a whole number, such as 19000000 or 19_000_000"),
            |number| Ok(Self(number)),
        )
    }
}

impl FromStr for Number<u64> {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let number = i64::try_from(text.parse::<Number<U256>>()?.0);
        number.map_or_else(|_| expected("a number below 2^63"), |number| Ok(Self(number as u64)))
    }
}

/// A decimal such as `0.5` or `2e6`, times 10^`decimals`, if that is whole.
fn scaled(text: &str, decimals: usize) -> Option<U256> {
    let (mantissa, exponent) =
        text.split_once('e').map_or(Some((text, 0)), |(m, e)| Some((m, e.parse::<u8>().ok()?)))?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    // Without a unit, `19.000` is more likely nineteen thousand than nineteen.
    let fraction =
        if decimals == 0 && exponent == 0 { fraction } else { fraction.trim_end_matches('0') };
    let zeros = (decimals + usize::from(exponent)).checked_sub(fraction.len())?;
    let is_number = mantissa.bytes().any(|byte| byte.is_ascii_digit());
    U256::from_str_radix(&format!("0{whole}{fraction}{}", "0".repeat(zeros)), 10)
        .ok()
        .filter(|_| is_number)
}

/// Native value: wei, or a decimal with a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Wei(pub U256);

impl FromStr for Wei {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let text = text.replace('_', "").to_lowercase();
        let units = [("ether", 18), ("eth", 18), ("gwei", 9), ("wei", 0)];
        let amount = match units
            .iter()
            .find_map(|(unit, decimals)| Some((text.strip_suffix(unit)?, *decimals)))
        {
            Some((amount, decimals)) => scaled(amount.trim_end(), decimals),
            None => text.parse().ok().map(|Number(wei)| wei),
        };
        amount.map_or_else(
            || expected("a whole number of wei, or an amount such as `0.5 ether` or `1000 gwei`"),
            |wei| Ok(Self(wei)),
        )
    }
}

/// An address as it is written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct WrittenAddress {
    address: Address,
    /// Its digits, if they are in mixed case and that is not the usual checksum.
    odd_case: Option<Box<str>>,
}

impl FromStr for WrittenAddress {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let text = text.trim();
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        let Ok(address) = digits.parse::<Address>() else {
            return expected("an address: 0x and 40 hex digits");
        };
        let is_mixed = digits.contains(char::is_lowercase) && digits.contains(char::is_uppercase);
        let is_odd = is_mixed && address.to_checksum(None)[2..] != *digits;
        Ok(Self { address, odd_case: is_odd.then(|| digits.into()) })
    }
}

impl WrittenAddress {
    /// Mixed case has to be the usual checksum, or the chain's own (EIP-1191). With no `chain_id`,
    /// any chain that is known to have its own will do, and is returned too.
    pub(crate) fn check(
        &self,
        chain_id: Option<ChainId>,
    ) -> Result<(Address, Option<ChainId>), String> {
        let Some(digits) = &self.odd_case else { return Ok((self.address, None)) };
        let mut chains =
            chain_id.map_or(ChainId::WITH_OWN_CHECKSUM.to_vec(), |id| vec![id]).into_iter();
        match chains.find(|chain| self.address.to_checksum(Some(chain.0))[2..] == **digits) {
            Some(chain) => Ok((self.address, Some(chain))),
            None => Err(format!(
                "0x{digits} has a wrong checksum; look for a typo, or write it in lower case{}",
                if chain_id.is_none() {
                    ". If the chain has a checksum of its own, set its `chain_id`"
                } else {
                    ""
                }
            )),
        }
    }
}

/// For a key whose absence means "any": leaving its value empty must not mean that too.
pub(super) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct StartRule(pub ConfiguredStart);

impl FromStr for StartRule {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.parse() {
            Ok(Number(number)) => Ok(Self(ConfiguredStart::At(number))),
            Err(_) if text.eq_ignore_ascii_case("latest") => Ok(Self(ConfiguredStart::Latest)),
            Err(_) => expected("`latest` or a block number, such as 19000000 or 19_000_000"),
        }
    }
}

/// An entry of a network's `index`.
#[derive(Clone, Copy)]
pub(crate) struct IndexEntry(pub &'static str);

impl FromStr for IndexEntry {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let known = IndexSettings::known_entries();
        let found = known.iter().find(|entry| entry.eq_ignore_ascii_case(text));
        found
            .map(|it| Self(it))
            .ok_or_else(|| BadValue(format!("unknown value; {}", suggest(text, &known))))
    }
}

pub(super) struct FinalityRule(pub Finality);

impl FromStr for FinalityRule {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        Ok(Self(match (text.to_lowercase().as_str(), text.parse()) {
            ("auto", _) => Finality::Auto,
            ("finalized", _) => Finality::Tag(FinalityTag::Finalized),
            ("safe", _) => Finality::Tag(FinalityTag::Safe),
            (_, Ok(Number(depth))) => Finality::Depth(depth),
            _ => return expected("`auto`, `finalized`, `safe` or a number of blocks"),
        }))
    }
}

/// A number of blocks, a time, or `all`.
pub(super) struct RetentionRule(pub Option<Retention>);

impl FromStr for RetentionRule {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        // `6m` or `1M` may mean minutes, months or millions, and what is pruned is gone.
        let mut units = text.split(|it: char| !it.is_alphabetic());
        if units.any(|unit| unit.eq_ignore_ascii_case("m")) {
            return expected(
                "`minutes` or `months` in place of `m`, or all the digits of a number",
            );
        }
        let text = text.to_lowercase();
        let blocks = text.trim_end_matches("blocks").trim_end().parse().ok();
        let blocks = blocks.and_then(|Number(blocks)| NonZeroU64::new(blocks));
        let time = humantime::parse_duration(&text).ok().filter(|time| time.as_secs() > 0);
        match blocks.map(Retention::Blocks).or(time.map(Retention::Time)) {
            None if text != "all" => {
                expected("`all`, a number of blocks or a time, such as 100_000 or `30 days`")
            }
            retention => Ok(Self(retention)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct FileLength(pub BlocksPerFile);

impl FromStr for FileLength {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.parse().ok().and_then(|Number(blocks)| BlocksPerFile::new(blocks)) {
            Some(length) => Ok(Self(length)),
            None => expected(&format!("a number of blocks from 1 to {}", BlocksPerFile::MOST)),
        }
    }
}

/// A host and a port.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ListenAddress(pub String);

impl FromStr for ListenAddress {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
            Some((host, Ok(_))) if !host.is_empty() && !host.contains('/') => Ok(Self(text.into())),
            _ => expected("a host and a port, as in 127.0.0.1:3000"),
        }
    }
}

macro_rules! url_with_scheme {
    ($($name:ident: $plain:literal or $other:literal;)*) => {$(
        #[doc = concat!("A `", $plain, "` or `", $other, "` URL.")]
        #[derive(Debug, Clone)]
        pub(crate) struct $name(pub SecretUrl);

        impl FromStr for $name {
            type Err = BadValue;

            fn from_str(text: &str) -> Result<Self, BadValue> {
                match text.parse::<SecretUrl>() {
                    Ok(url) if matches!(url.scheme(), $plain | $other) => Ok(Self(url)),
                    _ => expected(concat!(
                        "a URL that starts with ", $plain, ":// or ", $other,
                        "://, with any `/`, `?` or `#` in its password percent-encoded"
                    )),
                }
            }
        }
    )*};
}

url_with_scheme! {
    HttpUrl: "http" or "https";
    SocketUrl: "ws" or "wss";
    DatabaseUrl: "postgres" or "postgresql";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers() {
        for text in ["19000000", "19_000_000", "0x121EAC0", "1.9e7", "019000000"] {
            assert_eq!(text.parse::<Number<u64>>().unwrap(), Number(19_000_000), "{text}");
        }
        for text in ["", "0x", "-1", "1.5", "19.000", "19,000", "e5", ".", "9223372036854775808"] {
            assert!(text.parse::<Number<u64>>().is_err(), "{text}");
        }
    }

    #[test]
    fn retentions() {
        let read = |text: &str| text.parse::<RetentionRule>().ok().and_then(|it| it.0);
        for text in ["100000", "100_000 blocks", "1e5"] {
            assert_eq!(read(text), NonZeroU64::new(100_000).map(Retention::Blocks), "{text}");
        }
        let two_days = Retention::Time(std::time::Duration::from_secs(172_800));
        for text in ["2d", "2 Days", "48 hours", "1day 1440 minutes"] {
            assert_eq!(read(text), Some(two_days), "{text}");
        }
        for text in ["", "0", "0 days", "6m", "1M", "100k", "10,000", "5 ms", "forever"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn amounts() {
        for text in ["0.5 ether", ".50ETH", "500_000_000 gwei", "500000000000000000 wei", "5e17"] {
            assert_eq!(text.parse::<Wei>().unwrap(), Wei(U256::from(5 * 10u64.pow(17))), "{text}");
        }
        for text in ["0.5", "0,5 ether", "0.0000000001 gwei", "ether", "1 btc", "1e78"] {
            assert!(text.parse::<Wei>().is_err(), "{text}");
        }
    }
}
