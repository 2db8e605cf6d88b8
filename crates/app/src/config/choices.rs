//! The values that a filter allows in one place.

use std::fmt;

use prism_domain::internal::AddressSet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{Invalid, Network, values::WrittenAddress};

pub(super) const NO_CHOICE: &str = "an empty list would match nothing";

/// One value, a list, or `{ watchlist: name }`.
pub(super) enum Choices {
    Listed(Vec<String>),
    Watchlist(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WatchlistSection {
    /// A `watchlist` of the table `watched_addresses`.
    watchlist: String,
}

impl<'de> Deserialize<'de> for Choices {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Any;
        impl<'de> de::Visitor<'de> for Any {
            type Value = Choices;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value, a list of values, or `{ watchlist: name }`")
            }

            fn visit_str<E>(self, value: &str) -> Result<Choices, E> {
                Ok(Choices::Listed(vec![value.to_owned()]))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, values: A) -> Result<Choices, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(values)).map(Choices::Listed)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Choices, A::Error> {
                WatchlistSection::deserialize(de::value::MapAccessDeserializer::new(map))
                    .map(|it| Choices::Watchlist(it.watchlist))
            }
        }
        input.deserialize_any(Any)
    }
}

impl Choices {
    /// Each listed value, as `parse` reads it.
    pub(super) fn values<T, C: FromIterator<T>>(
        list: &[String],
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<C, Invalid> {
        if list.is_empty() {
            return Err(Invalid::new(key, NO_CHOICE));
        }
        list.iter()
            .enumerate()
            .map(|(at, text)| parse(text).map_err(|why| Invalid::new(&format!("{key}[{at}]"), why)))
            .collect()
    }

    pub(super) fn addresses(&self, key: &str, network: &Network) -> Result<AddressSet, Invalid> {
        match self {
            Self::Watchlist(name) => Ok(AddressSet::Watchlist(name.clone())),
            Self::Listed(list) => Self::values(list, key, |text| {
                let written = text.parse::<WrittenAddress>().map_err(|why| why.0)?;
                Ok(written.check(network.chain_id)?.0)
            })
            .map(AddressSet::Listed),
        }
    }
}
