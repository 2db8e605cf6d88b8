//! A stream's `filter`.

use std::{collections::BTreeMap, sync::Arc};

use prism_domain::{
    U256,
    internal::{ColumnType, Filter, Role, Table, Test, suggest},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Invalid, Network,
    choices::{Choices, NO_CHOICE},
    find_network,
    values::{Number, Parsed, Wei, present},
};

/// Conditions that must all hold.
#[derive(Deserialize, Default, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FilterSection {
    /// The kind of event, as in `native_transfer`.
    #[serde(default, deserialize_with = "present")]
    kind: Option<Vec<String>>,
    /// The network's name.
    #[serde(default, deserialize_with = "present")]
    network: Option<Vec<String>>,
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
    /// Alternatives, of which one must hold. Each applies to the kinds that have its columns.
    #[serde(default, deserialize_with = "present")]
    any: Option<Vec<FilterSection>>,
}

/// The tables that a filter has to decide about, on one network.
pub(super) struct Scope<'a> {
    pub network: &'a Network,
    pub tables: Vec<Arc<Table>>,
}

impl FilterSection {
    /// A filter for each of `scopes`. `all` are the config's networks.
    pub(super) fn resolve(
        &self,
        key: &str,
        scopes: &[Scope],
        all: &[Network],
    ) -> Result<Vec<Filter>, Invalid> {
        self.check_names(key, scopes, all)?;
        let scopes = narrow(scopes, |network, table| self.chooses(network, table));
        let conditions = scopes.iter().map(|scope| self.conditions(key, scope));
        let mut filters = conditions.collect::<Result<Vec<_>, _>>()?;
        if self.any.as_ref().is_some_and(Vec::is_empty) {
            return Err(Invalid::new(&format!("{key}.any"), NO_CHOICE));
        }
        for (at, alternative) in self.any.iter().flatten().enumerate() {
            let resolved = alternative.as_alternative(&format!("{key}.any[{at}]"), &scopes, all)?;
            filters.iter_mut().zip(resolved).for_each(|(filter, it)| filter.any.push(it));
        }
        Ok(filters)
    }

    fn as_alternative(
        &self,
        key: &str,
        scopes: &[Scope],
        all: &[Network],
    ) -> Result<Vec<Filter>, Invalid> {
        let roles = self.roles();
        if roles.is_empty() && self.kind.is_none() && self.network.is_none() && self.any.is_none() {
            return Err(Invalid::new(
                key,
                "an alternative with no condition would match everything",
            ));
        }
        self.check_names(key, scopes, all)?;
        let scopes = narrow(scopes, |network, table| {
            self.chooses(network, table) && roles.iter().all(|role| table.column(role).is_some())
        });
        if scopes.iter().all(|scope| scope.tables.is_empty()) {
            return Err(Invalid::new(
                key,
                "nothing that is included has all of its fields; ether has `min_value`, and tokens `min_amount`",
            ));
        }
        let filters = self.resolve(key, &scopes, all)?.into_iter().zip(&scopes);
        Ok(filters
            .map(|(it, scope)| if scope.tables.is_empty() { Filter::nothing() } else { it })
            .collect())
    }

    /// A name that can never match is a mistake.
    fn check_names(&self, key: &str, scopes: &[Scope], all: &[Network]) -> Result<(), Invalid> {
        let sends = |is_it: &dyn Fn(&Scope) -> bool| scopes.iter().any(is_it).then_some(());
        if let Some(names) = &self.network {
            Choices::values::<_, ()>(names, &format!("{key}.network"), |name| {
                find_network(all, name)?;
                sends(&|scope| scope.network.name.as_str() == name).ok_or(format!(
                    "the stream sends nothing of `{name}`; see `networks` and `include`"
                ))
            })?;
        }
        if let Some(kinds) = &self.kind {
            Choices::values::<_, ()>(kinds, &format!("{key}.kind"), |kind| {
                if !Table::kinds().contains(&kind) {
                    return Err(format!("unknown kind; {}", suggest(kind, &Table::kinds())));
                }
                sends(&|scope| scope.tables.iter().any(|table| table.kind() == kind)).ok_or(
                    format!("no `{kind}` gets this far; see `include`, and any `kind` around this"),
                )
            })?;
        }
        Ok(())
    }

    fn chooses(&self, network: &Network, table: &Table) -> bool {
        allows(&self.network, network.name.as_str()) && allows(&self.kind, table.kind())
    }

    fn minimums(&self) -> impl Iterator<Item = (&'static str, Role, U256)> {
        let amount = self.min_amount.as_ref().map(|it| ("min_amount", Role::Amount, it.0.0));
        let value = self.min_value.as_ref().map(|it| ("min_value", Role::NativeValue, it.0.0));
        amount.into_iter().chain(value)
    }

    fn parties(&self) -> impl Iterator<Item = (&'static str, Role, &Choices)> {
        let all = [
            ("token_address", Role::Token, &self.token_address),
            ("from_address", Role::Sender, &self.from_address),
            ("to_address", Role::Recipient, &self.to_address),
            ("contract_address", Role::Emitter, &self.contract_address),
        ];
        all.into_iter().filter_map(|(field, role, choices)| Some((field, role, choices.as_ref()?)))
    }

    fn roles(&self) -> Vec<Role> {
        let own = self.minimums().map(|it| it.1).chain(self.parties().map(|it| it.1));
        own.chain(self.args.keys().cloned().map(Role::Argument)).collect()
    }

    /// All but `any`.
    fn conditions(&self, key: &str, Scope { network, tables }: &Scope) -> Result<Filter, Invalid> {
        if !allows(&self.network, network.name.as_str()) {
            return Ok(Filter::nothing());
        }
        let require = |field: &str, has: &dyn Fn(&Table) -> bool| {
            let Some(table) = tables.iter().find(|table| !has(table)) else { return Ok(()) };
            let name = table.contract().map_or(&*table.name, |contract| contract.as_str());
            let why = format!(
                "`{name}` is included and has no such field; narrow `include`, or put the condition into `any`"
            );
            Err(Invalid::new(&format!("{key}.{field}"), why))
        };
        let mut tests = Vec::new();
        for (field, role, least) in self.minimums() {
            require(field, &|table| table.column(&role).is_some())?;
            tests.push((role, Test::AtLeast(least)));
        }
        for (field, role, choices) in self.parties() {
            require(field, &|table| table.column(&role).is_some())?;
            tests.push((role, Test::In(choices.addresses(&format!("{key}.{field}"), network)?)));
        }
        for (name, choices) in &self.args {
            require("args", &|table| table.contract().is_some())?;
            let test =
                argument_test(&format!("{key}.args.{name}"), name, choices, tables, network)?;
            tests.extend(test.map(|test| (Role::Argument(name.clone()), test)));
        }
        let kinds = Table::kinds().into_iter().filter(|kind| allows(&self.kind, kind));
        Ok(Filter { tests, kinds: self.kind.is_some().then(|| kinds.collect()), any: Vec::new() })
    }
}

fn allows(choices: &Option<Vec<String>>, name: &str) -> bool {
    choices.as_ref().is_none_or(|names| names.iter().any(|it| it == name))
}

fn narrow<'a>(scopes: &[Scope<'a>], keeps: impl Fn(&Network, &Table) -> bool) -> Vec<Scope<'a>> {
    let narrowed = scopes.iter().map(|Scope { network, tables }| {
        let tables = tables.iter().filter(|table| keeps(network, table));
        Scope { network, tables: tables.cloned().collect() }
    });
    narrowed.collect()
}

fn argument_test(
    key: &str,
    name: &str,
    choices: &Choices,
    tables: &[Arc<Table>],
    network: &Network,
) -> Result<Option<Test>, Invalid> {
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
