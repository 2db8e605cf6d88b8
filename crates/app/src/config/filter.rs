//! A stream's `filter`.

use std::{collections::BTreeMap, fmt};

use prism_domain::{AddressSet, ArgCondition, ColumnType, Filter, Subscription, Table, U256};
use serde::{Deserialize, Deserializer, de};

use super::{
    Invalid, suggest,
    values::{CheckedAddress, Number, Parsed, Wei, present},
};

/// Conditions that must all hold.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
pub(super) struct FilterSection {
    /// The token of a token transfer.
    #[serde(default, deserialize_with = "present")]
    token_address: Option<Choices>,
    /// The sender.
    #[serde(default, deserialize_with = "present")]
    from_address: Option<Choices>,
    /// The recipient.
    #[serde(default, deserialize_with = "present")]
    to_address: Option<Choices>,
    /// The emitter of a contract event.
    #[serde(default, deserialize_with = "present")]
    contract_address: Option<Choices>,
    /// The least token amount, in the token's smallest unit.
    #[serde(default, deserialize_with = "present")]
    min_amount: Option<Parsed<Number<U256>>>,
    /// The least native value, as in `0.5 ether`.
    #[serde(default, deserialize_with = "present")]
    min_value: Option<Parsed<Wei>>,
    /// A contract event's parameters, by name.
    #[serde(default)]
    args: BTreeMap<String, Choices>,
}

/// One value, a list, or `{ watchlist: name }`.
enum Choices {
    Listed(Vec<String>),
    Watchlist(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WatchlistSection {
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
    fn values<T, C: FromIterator<T>>(
        list: &[String],
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<C, Invalid> {
        if list.is_empty() {
            return Err(Invalid::new(key, "an empty list would match nothing"));
        }
        list.iter()
            .enumerate()
            .map(|(at, text)| parse(text).map_err(|why| Invalid::new(&format!("{key}[{at}]"), why)))
            .collect()
    }

    fn addresses(&self, key: &str) -> Result<AddressSet, Invalid> {
        match self {
            Self::Watchlist(name) => Ok(AddressSet::Watchlist(name.clone())),
            Self::Listed(list) => Self::values(list, key, |text| {
                text.parse().map(|CheckedAddress(it)| it).map_err(|why| why.0)
            })
            .map(AddressSet::Listed),
        }
    }
}

impl FilterSection {
    pub(super) fn resolve(&self, subscription: &Subscription) -> Result<Filter, Invalid> {
        use Table::{FailedTransactions, LargeTransfers, TokenTransfers, Transactions};
        let (payments, transfers) =
            (&[Transactions, FailedTransactions, LargeTransfers][..], &[TokenTransfers][..]);
        let both = &[payments, transfers].concat()[..];
        // For each field: whether it is set, and the tables that have it. None means contract events.
        for (field, is_set, tables) in [
            ("token_address", self.token_address.is_some(), transfers),
            ("min_amount", self.min_amount.is_some(), transfers),
            ("min_value", self.min_value.is_some(), payments),
            ("from_address", self.from_address.is_some(), both),
            ("to_address", self.to_address.is_some(), both),
            ("contract_address", self.contract_address.is_some(), &[]),
            ("args", !self.args.is_empty(), &[]),
        ] {
            let table = subscription
                .tables
                .iter()
                .find(|table| !tables.contains(table))
                .map(Table::to_string);
            let contract = subscription
                .events
                .first()
                .filter(|_| !tables.is_empty())
                .map(|(name, _)| name.to_string());
            if let Some(lacking) = table.or(contract).filter(|_| is_set) {
                let message = format!(
                    "`{lacking}` is included and has no such field; narrow `include`, or use two streams"
                );
                return Err(Invalid::new(&format!("filter.{field}"), message));
            }
        }
        let addresses = |choices: &Option<Choices>, field| {
            choices.as_ref().map(|it| it.addresses(&format!("filter.{field}"))).transpose()
        };
        let mut filter = Filter::default();
        filter.token_address = addresses(&self.token_address, "token_address")?;
        filter.from_address = addresses(&self.from_address, "from_address")?;
        filter.to_address = addresses(&self.to_address, "to_address")?;
        filter.contract_address = addresses(&self.contract_address, "contract_address")?;
        filter.min_amount = self.min_amount.as_ref().map(|amount| amount.0.0);
        filter.min_value = self.min_value.as_ref().map(|value| value.0.0);
        for (name, choices) in &self.args {
            filter.args.extend(
                arg_condition(name, choices, subscription)?
                    .map(|condition| (name.clone(), condition)),
            );
        }
        Ok(filter)
    }
}

fn arg_condition(
    name: &str,
    choices: &Choices,
    subscription: &Subscription,
) -> Result<Option<ArgCondition>, Invalid> {
    let key = &format!("filter.args.{name}");
    let mut parameters = Vec::new();
    for (contract, event) in &subscription.events {
        let names: Vec<_> = event.parameters().iter().map(|parameter| parameter.name()).collect();
        let lacking = || {
            Invalid::new(
                key,
                format!(
                    "`{contract}.{}` is included and has no such parameter; {}",
                    event.name(),
                    suggest(name, &names)
                ),
            )
        };
        parameters.push(
            event
                .parameters()
                .iter()
                .find(|parameter| parameter.name() == name)
                .ok_or_else(lacking)?,
        );
    }
    let Some(first) = parameters.first() else { return Ok(None) };
    if parameters.iter().any(|other| other.column_type() != first.column_type()) {
        return Err(Invalid::new(
            key,
            "its type differs between the included events; use two streams",
        ));
    }
    Ok(Some(match (first.column_type(), choices) {
        (ColumnType::Address, _) => ArgCondition::Addresses(choices.addresses(key)?),
        (_, Choices::Watchlist(_)) => {
            return Err(Invalid::new(key, "a watchlist holds addresses, and this is no address"));
        }
        (_, Choices::Listed(list)) => {
            let parse = |text: &str| {
                parameters
                    .iter()
                    .find_map(|it| it.parse(text))
                    .ok_or_else(|| format!("expected a {}", first.solidity_type()))
            };
            ArgCondition::OneOf(Choices::values(list, key, parse)?)
        }
    }))
}
