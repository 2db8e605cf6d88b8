use std::collections::{BTreeMap, BTreeSet, HashSet};

use alloy_primitives::map::AddressHashSet;

use super::Event;
use crate::{Address, ArgValue, U256};

/// Addresses by the name of their watchlist.
pub type Watchlists = BTreeMap<String, AddressHashSet>;

/// The addresses that a field may have.
#[derive(Debug, Clone)]
pub enum AddressSet {
    /// These.
    Listed(AddressHashSet),
    /// Those in `watched_addresses` under this name, when the block is sent.
    Watchlist(String),
}

/// The values that a contract event's parameter may have.
#[derive(Debug, Clone)]
pub enum ArgCondition {
    /// For an address.
    Addresses(AddressSet),
    /// For any other type.
    OneOf(HashSet<ArgValue>),
}

/// Conditions that must all hold. An event that lacks a field fails the condition on it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Filter {
    /// On a token transfer's token.
    pub token_address: Option<AddressSet>,
    /// On the sender.
    pub from_address: Option<AddressSet>,
    /// On the recipient.
    pub to_address: Option<AddressSet>,
    /// On a contract event's emitter.
    pub contract_address: Option<AddressSet>,
    /// The least token amount.
    pub min_amount: Option<U256>,
    /// The least native value.
    pub min_value: Option<U256>,
    /// On a contract event's parameters, by name.
    pub args: Vec<(String, ArgCondition)>,
}

fn arg<'a>(event: &Event<'a>, name: &str) -> Option<&'a ArgValue> {
    let Event::Contract(_, event) = event else { return None };
    event
        .values
        .get(event.event.parameters().iter().position(|parameter| parameter.name() == name)?)
}

impl Filter {
    /// Each condition on an address, with the address that `event` has there.
    fn address_tests(&self, event: &Event) -> impl Iterator<Item = (&AddressSet, Option<Address>)> {
        let (from, to) = event.parties();
        let token =
            if let Event::TokenTransfer(transfer) = event { Some(transfer.token) } else { None };
        let emitter =
            if let Event::Contract(_, event) = event { Some(event.address) } else { None };
        let fields = [
            (&self.token_address, token),
            (&self.from_address, from),
            (&self.to_address, to),
            (&self.contract_address, emitter),
        ];
        let args =
            self.args.iter().filter_map(|(name, condition)| match (condition, arg(event, name)) {
                (ArgCondition::Addresses(set), Some(ArgValue::Address(address))) => {
                    Some((set, Some(*address)))
                }
                (ArgCondition::Addresses(set), _) => Some((set, None)),
                (ArgCondition::OneOf(_), _) => None,
            });
        fields.into_iter().filter_map(|(set, address)| Some((set.as_ref()?, address))).chain(args)
    }

    /// The names of the watchlists that it reads.
    #[doc(hidden)]
    pub fn watchlists(&self) -> BTreeSet<&str> {
        let fields =
            [&self.token_address, &self.from_address, &self.to_address, &self.contract_address];
        let args = self.args.iter().filter_map(|(_, condition)| match condition {
            ArgCondition::Addresses(set) => Some(set),
            ArgCondition::OneOf(_) => None,
        });
        let names = fields.into_iter().flatten().chain(args).filter_map(|set| match set {
            AddressSet::Watchlist(name) => Some(name.as_str()),
            AddressSet::Listed(_) => None,
        });
        names.collect()
    }

    /// Adds the addresses whose membership decides about `event`.
    pub(super) fn add_candidates(&self, event: &Event, candidates: &mut Watchlists) {
        for test in self.address_tests(event) {
            if let (AddressSet::Watchlist(name), Some(address)) = test {
                candidates.entry(name.clone()).or_default().insert(address);
            }
        }
    }

    /// `watched` holds those of the candidates that are on their watchlists.
    pub(super) fn accepts(&self, event: &Event, watched: &Watchlists) -> bool {
        let amount =
            if let Event::TokenTransfer(transfer) = event { Some(transfer.amount) } else { None };
        let is_member = |(set, address): (&AddressSet, Option<Address>)| {
            let members = match set {
                AddressSet::Listed(members) => Some(members),
                AddressSet::Watchlist(name) => watched.get(name),
            };
            members.zip(address).is_some_and(|(members, address)| members.contains(&address))
        };
        let has_value = |(name, condition): &(String, ArgCondition)| match condition {
            ArgCondition::OneOf(values) => {
                arg(event, name).is_some_and(|value| values.contains(value))
            }
            ArgCondition::Addresses(_) => true,
        };
        amount >= self.min_amount
            && event.native_value() >= self.min_value
            && self.address_tests(event).all(is_member)
            && self.args.iter().all(has_value)
    }
}
