use std::collections::{BTreeMap, BTreeSet, HashSet};

use alloy_primitives::map::AddressHashSet;

use crate::{Cell, Role, Row, U256};

/// Addresses by the name of their watchlist.
pub type Watchlists = BTreeMap<String, AddressHashSet>;

/// The addresses that a column may have.
#[derive(Debug, Clone)]
pub enum AddressSet {
    /// These.
    Listed(AddressHashSet),
    /// Those in `watched_addresses` under this name, when the block is sent.
    Watchlist(String),
}

/// What a column's value has to be.
#[derive(Debug, Clone)]
pub enum Test {
    /// One of these addresses.
    In(AddressSet),
    /// This number, or a higher one.
    AtLeast(U256),
    /// One of these values.
    OneOf(HashSet<Cell>),
}

/// Tests that must all hold, each of the column with its role. A row without a value there fails.
#[derive(Debug, Clone, Default)]
pub struct Filter(pub Vec<(Role, Test)>);

impl Filter {
    fn watched_columns(&self) -> impl Iterator<Item = (&Role, &String)> {
        self.0.iter().filter_map(|(role, test)| match test {
            Test::In(AddressSet::Watchlist(name)) => Some((role, name)),
            _ => None,
        })
    }

    /// The names of the watchlists that it reads.
    pub fn watchlists(&self) -> BTreeSet<&str> {
        self.watched_columns().map(|(_, name)| name.as_str()).collect()
    }

    /// Adds the addresses whose membership decides about `row`.
    pub fn add_candidates(&self, row: &Row, candidates: &mut Watchlists) {
        for (role, name) in self.watched_columns() {
            if let Some(Cell::Address(address)) = row.get(role) {
                candidates.entry(name.clone()).or_default().insert(*address);
            }
        }
    }

    /// `watched` holds those of the candidates that are on their watchlists.
    pub fn accepts(&self, row: &Row, watched: &Watchlists) -> bool {
        self.0.iter().all(|(role, test)| match (test, row.get(role)) {
            (Test::In(AddressSet::Listed(members)), Some(Cell::Address(address))) => {
                members.contains(address)
            }
            (Test::In(AddressSet::Watchlist(name)), Some(Cell::Address(address))) => {
                watched.get(name).is_some_and(|members| members.contains(address))
            }
            (Test::AtLeast(least), Some(Cell::Numeric { negative: false, magnitude })) => {
                magnitude >= least
            }
            (Test::OneOf(values), Some(cell)) => values.contains(cell),
            _ => false,
        })
    }
}
