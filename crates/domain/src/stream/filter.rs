use std::collections::{BTreeMap, BTreeSet, HashSet};

use alloy_primitives::map::AddressHashSet;

use crate::{Cell, Role, Row, Table, U256};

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

/// Conditions that must all hold.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Each is of the column with its role. A row without a value there fails.
    pub tests: Vec<(Role, Test)>,
    /// The kinds that pass; `None` for all.
    pub kinds: Option<BTreeSet<&'static str>>,
    /// Unless there are none, one of these has to hold.
    pub any: Vec<Filter>,
}

impl Filter {
    /// One that no row passes.
    pub fn nothing() -> Self {
        Self { kinds: Some(BTreeSet::new()), ..Self::default() }
    }

    /// Each role that is looked up in a watchlist, with that list's name.
    pub fn watched_columns(&self) -> Vec<(&Role, &String)> {
        let own = self.tests.iter().filter_map(|(role, test)| match test {
            Test::In(AddressSet::Watchlist(name)) => Some((role, name)),
            _ => None,
        });
        own.chain(self.any.iter().flat_map(Self::watched_columns)).collect()
    }

    /// The names of the watchlists that it reads.
    pub fn watchlists(&self) -> BTreeSet<&str> {
        self.watched_columns().into_iter().map(|(_, name)| name.as_str()).collect()
    }

    /// The addresses whose membership decides about `rows`.
    pub fn candidates<'a>(&self, rows: impl Iterator<Item = &'a Row>) -> Watchlists {
        let (columns, mut candidates) = (self.watched_columns(), Watchlists::new());
        for row in rows {
            for (role, name) in &columns {
                if let Some(Cell::Address(address)) = row.get(role) {
                    candidates.entry((*name).clone()).or_default().insert(*address);
                }
            }
        }
        candidates
    }

    /// `watched` holds those of the candidates that are on their watchlists.
    pub fn accepts(&self, row: &Row, watched: &Watchlists) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(row.kind()))
            && self.passes_tests(row, watched)
            && (self.any.is_empty() || self.any.iter().any(|it| it.accepts(row, watched)))
    }

    /// Whether any row of `table` could pass.
    pub fn may_accept(&self, table: &Table) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(table.kind()))
            && self.tests.iter().all(|(role, _)| table.column(role).is_some())
            && (self.any.is_empty() || self.any.iter().any(|it| it.may_accept(table)))
    }

    fn passes_tests(&self, row: &Row, watched: &Watchlists) -> bool {
        self.tests.iter().all(|(role, test)| match (test, row.get(role)) {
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
