//! What the names in an `include` stand for.

use std::{collections::BTreeSet, sync::Arc};

use super::{Selection, Subscription};
use crate::{BUILT_IN, Contract, IndexSettings, Table, suggest};

/// Each name that `include` may have on one network, with a table that it stands for.
#[derive(Debug, Clone)]
pub struct Includable(Vec<(String, Arc<Table>)>);

impl Includable {
    /// For a network with this `index` and these contracts.
    pub fn new(index: &IndexSettings, contracts: &[Arc<Contract>]) -> Self {
        let mut names = Vec::from_iter(index.tables().map(|it| (it.name.clone(), it.clone())));
        for contract in contracts {
            for event in &contract.events {
                let spellings =
                    [contract.name.to_string(), format!("{}.{}", contract.name, event.name())];
                names.extend(spellings.map(|name| (name, event.table.clone())));
            }
        }
        Self(names)
    }

    /// What to do about `name`, unless one of `networks` has it.
    pub fn advice(networks: &[Self], name: &str) -> Option<String> {
        let known = BTreeSet::from_iter(networks.iter().flat_map(|it| &it.0).map(|it| &*it.0));
        (!known.contains(name)).then(|| match Table::built_in(name) {
            Some(_) => "add it to `index`".to_owned(),
            None => suggest(name, &Vec::from_iter(known)),
        })
    }

    /// One with the tables that `include` names here, or else the usual ones.
    pub fn subscribe(&self, include: Option<&[String]>) -> Subscription {
        let owners = self.0.iter().filter_map(|(_, table)| Some(table.contract()?.as_str()));
        let mut names = match include {
            Some(names) => Vec::from_iter(names.iter().map(String::as_str)),
            None => Selection::USUAL_TABLES.into_iter().chain(owners).collect(),
        };
        names.dedup();
        let (mut subscription, mut seen) = (Subscription::default(), BTreeSet::new());
        subscription.selection.is_default = include.is_none();
        for name in names {
            let named = self.0.iter().filter(|(known, _)| known == name).map(|(_, table)| table);
            // A built-in table hides a contract of the same name.
            let is_built_in = named.clone().any(|table| table.contract().is_none());
            for table in named.filter(|table| table.contract().is_none() == is_built_in) {
                let whole = table.contract().filter(|it| include.is_some() && it.as_str() == name);
                subscription.selection.contracts.extend(whole.cloned());
                if seen.insert((table.contract(), &table.name)) {
                    subscription.tables.push(table.clone());
                }
            }
        }
        let rank = |table: &_| BUILT_IN.iter().position(|it| it == table).unwrap_or(usize::MAX);
        subscription.tables.sort_by_key(rank);
        subscription
    }
}
