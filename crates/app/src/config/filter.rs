//! A stream's `filter`.

use std::{collections::BTreeMap, fmt, sync::Arc};

use prism_domain::{
    U256,
    internal::{AddressSet, ColumnType, Filter, Role, Table, Test, suggest},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{
    Invalid, Network,
    values::{Number, Parsed, Wei, WrittenAddress, present},
};

/// Conditions that must all hold.
#[derive(Deserialize, Default, JsonSchema)]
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

    fn addresses(&self, key: &str, network: &Network) -> Result<AddressSet, Invalid> {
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

impl FilterSection {
    pub(super) fn resolve(
        &self,
        tables: &[Arc<Table>],
        network: &Network,
    ) -> Result<Filter, Invalid> {
        let require = |field: &str, has: &dyn Fn(&Table) -> bool| {
            let Some(table) = tables.iter().find(|table| !has(table)) else { return Ok(()) };
            let name = table.contract().map_or(&*table.name, |contract| contract.as_str());
            let why = format!(
                "`{name}` is included and has no such field; narrow `include`, or use two streams"
            );
            Err(Invalid::new(&format!("filter.{field}"), why))
        };
        let mut tests = Vec::new();
        for (field, role, least) in [
            ("min_amount", Role::Amount, self.min_amount.as_ref().map(|amount| amount.0.0)),
            ("min_value", Role::NativeValue, self.min_value.as_ref().map(|value| value.0.0)),
        ] {
            let Some(least) = least else { continue };
            require(field, &|table| table.column(&role).is_some())?;
            tests.push((role, Test::AtLeast(least)));
        }
        for (field, role, choices) in [
            ("token_address", Role::Token, &self.token_address),
            ("from_address", Role::Sender, &self.from_address),
            ("to_address", Role::Recipient, &self.to_address),
            ("contract_address", Role::Emitter, &self.contract_address),
        ] {
            let Some(choices) = choices else { continue };
            require(field, &|table| table.column(&role).is_some())?;
            tests.push((role, Test::In(choices.addresses(&format!("filter.{field}"), network)?)));
        }
        for (name, choices) in &self.args {
            require("args", &|table| table.contract().is_some())?;
            let test = argument_test(name, choices, tables, network)?;
            tests.extend(test.map(|test| (Role::Argument(name.clone()), test)));
        }
        Ok(Filter(tests))
    }
}

fn argument_test(
    name: &str,
    choices: &Choices,
    tables: &[Arc<Table>],
    network: &Network,
) -> Result<Option<Test>, Invalid> {
    let key = &format!("filter.args.{name}");
    let mut parameters = Vec::new();
    let contracts = network.contracts.iter();
    let events = contracts.flat_map(|it| it.events.iter().map(|event| (&it.name, event)));
    for (contract, event) in events.filter(|(_, event)| tables.contains(&event.table)) {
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
        (ColumnType::Address, _) => Test::In(choices.addresses(key, network)?),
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
            Test::OneOf(Choices::values(list, key, parse)?)
        }
    }))
}
