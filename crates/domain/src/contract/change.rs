//! How a contract differs from the one that its rows were made with.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::keccak256;

use super::{Contract, Emitters, EventDefinition};
use crate::{Address, B256};

/// What a definition has beyond an earlier one.
#[derive(Debug, Default)]
pub(crate) struct Additions {
    /// The tables of new events.
    pub tables: Vec<String>,
    /// New emitters or, with a factory, new factories.
    pub addresses: Vec<Address>,
    /// Whether any address may have more rows in any table.
    pub is_wider: bool,
    /// In words, what would take rows away or change them.
    pub differences: Vec<String>,
}

impl Additions {
    fn compare_addresses(&mut self, stored: &BTreeSet<Address>, wanted: &BTreeSet<Address>) {
        self.addresses = wanted.difference(stored).copied().collect();
        let mut gone = stored.difference(wanted);
        self.differences.extend(gone.next().map(|address| match gone.count() {
            0 => format!("the address {address:#x} is gone"),
            more => format!("the address {address:#x} and {more} more are gone"),
        }));
    }

    /// `stored` has each table's declaration.
    fn compare_events(&mut self, mut stored: BTreeMap<&str, &str>, wanted: &Contract) {
        for event in &wanted.events {
            match stored.remove(&*event.table.name) {
                None => self.tables.push(event.table.name.clone()),
                Some(was) if was == event.signature() => {}
                Some(was) => self.differences.push(format!("`{}` was `{was}`", event.name())),
            }
        }
        let gone = stored.into_iter().map(|(table, was)| format!("`{was}`, in `{table}`, is gone"));
        self.differences.extend(gone);
    }

    fn compare_filters(&mut self, stored: &EventDefinition, wanted: &EventDefinition) {
        let is_narrower = wanted.allowed.iter().any(|now| {
            let mut earlier = stored.allowed.iter();
            !earlier.any(|was| was.parameter == now.parameter && was.values.is_subset(&now.values))
        });
        self.is_wider |= stored.allowed != wanted.allowed;
        self.differ_if(is_narrower, "its `filter` leaves out events that were kept");
    }

    /// A log has one row, so an event that takes logs from another would change that one's table.
    fn compare_claims(&mut self, stored: &Contract, wanted: &Contract) {
        let named =
            |it: &Contract| BTreeSet::<B256>::from_iter(it.topics().chain(it.other_topics.clone()));
        let (were_named, are_named) = (named(stored), named(wanted));
        self.is_wider |= !stored.other_topics.is_subset(&are_named);

        let added = wanted.events.iter().filter(|it| self.tables.contains(&it.table.name));
        let added: Vec<_> = added.collect();
        for old in &stored.events {
            let had = |topic: &B256| !were_named.contains(topic) && old.may_begin_with(topic);
            let mut alike = added.iter().filter(|new| new.topic_count() == old.topic_count());
            if alike
                .any(|new| new.selector == old.selector || new.selector.is_some_and(|it| had(&it)))
                || wanted.other_topics.iter().any(had)
            {
                let name = old.name();
                self.differences
                    .push(format!("it has a new event whose logs were taken for `{name}`"));
            }
        }
    }

    fn differ_if(&mut self, is_different: bool, difference: &str) {
        if is_different && !self.differences.iter().any(|known| known == difference) {
            self.differences.push(difference.to_owned());
        }
    }
}

const OTHER_EMITTERS: &str = "it finds its addresses in another way: see `address` and `factory`";
const OTHER_COLUMNS: &str = "`with_sender` has changed";

impl Contract {
    pub(crate) fn beyond(&self, stored: &Self) -> Additions {
        let mut found = Additions::default();
        match (&stored.emitters, &self.emitters) {
            (Emitters::Any, Emitters::Any) => {}
            (Emitters::Listed(_), Emitters::Any) => found.is_wider = true,
            (Emitters::Listed(was), Emitters::Listed(now)) => found.compare_addresses(was, now),
            (Emitters::Children(was), Emitters::Children(now))
                if stored.announces_as() == self.announces_as() =>
            {
                found.compare_addresses(&was.addresses, &now.addresses)
            }
            _ => found.differ_if(true, OTHER_EMITTERS),
        }
        let by_table: BTreeMap<_, _> =
            stored.events.iter().map(|it| (&*it.table.name, it)).collect();
        let signatures = by_table.iter().map(|(table, event)| (*table, event.signature()));
        found.compare_events(signatures.collect(), self);
        for event in &self.events {
            if let Some(was) = by_table.get(&*event.table.name) {
                found.compare_filters(was, event);
            }
        }
        found.differ_if(stored.with_sender != self.with_sender, OTHER_COLUMNS);

        found.compare_claims(stored, self);
        found
    }

    fn announces_as(&self) -> Option<(usize, &[String], &str)> {
        self.announcement.as_ref().map(|it| (it.parameter, &*it.fields, it.event.signature()))
    }

    /// For a contract of the first release, which kept only a `summary`: a line for the emitters
    /// with a hash of their addresses, and one for each event. Where the hash is not this
    /// contract's, the addresses that have rows tell which are old.
    pub(crate) fn beyond_summary(&self, summary: &str, with_rows: &BTreeSet<Address>) -> Additions {
        let (mut found, mut lines) = (Additions::default(), summary.lines());
        let emitters = lines.next().unwrap_or_default();
        match &self.emitters {
            _ if emitters == self.summarize_emitters(None) => {}
            Emitters::Any if emitters.starts_with("addresses") => found.is_wider = true,
            Emitters::Listed(now) if emitters.starts_with("addresses") => {
                found.compare_addresses(with_rows, now)
            }
            Emitters::Children(now) => {
                let is_new = |it: &&Address| emitters == self.summarize_emitters(Some(it));
                found.addresses.extend(now.addresses.iter().find(is_new));
                found.differ_if(found.addresses.is_empty(), OTHER_EMITTERS);
            }
            _ => found.differ_if(true, OTHER_EMITTERS),
        }
        found.compare_events(lines.filter_map(|line| line.split_once(": ")).collect(), self);
        found.differ_if(!self.args.is_empty(), "it has a new `filter`");
        found.differ_if(self.with_sender, OTHER_COLUMNS);
        found
    }

    /// Whether [`beyond_summary`](Self::beyond_summary) needs the addresses that have rows.
    pub fn has_other_addresses_than(&self, summary: &str) -> bool {
        matches!(self.emitters, Emitters::Listed(_))
            && summary.lines().next() != Some(&self.summarize_emitters(None))
    }

    /// Whether the first release would have stored `summary` for it.
    pub fn has_summary(&self, summary: &str) -> bool {
        let found = self.beyond_summary(summary, &BTreeSet::new());
        !found.is_wider
            && found.tables.is_empty()
            && found.addresses.is_empty()
            && found.differences.is_empty()
    }

    fn summarize_emitters(&self, without: Option<&Address>) -> String {
        let hash = |addresses: &BTreeSet<Address>| {
            let kept = addresses.iter().filter(|address| Some(*address) != without);
            keccak256(Vec::from_iter(kept.flat_map(|address| address.into_array())))
        };
        match (&self.emitters, self.announces_as()) {
            (Emitters::Listed(addresses), _) => format!("addresses {}", hash(addresses)),
            (Emitters::Children(factory), Some((at, _, event))) => {
                format!("parameter {at} of {event} at {}", hash(&factory.addresses))
            }
            _ => "any address".to_owned(),
        }
    }
}
