//! Which logs a query is after.

use alloy_primitives::{Bloom, BloomInput, map::AddressSet};
use prism_domain::{Address, Log, LogFilter};

pub(super) struct Wanted<'a> {
    pub filter: &'a LogFilter,
    /// The emitters, however many they are. With none, every address counts.
    pub addresses: &'a [Address],
    lookup: AddressSet,
}

impl<'a> Wanted<'a> {
    pub(super) fn new(filter: &'a LogFilter) -> Self {
        let addresses = filter.emitters().unwrap_or_default();
        Self { filter, addresses, lookup: addresses.iter().copied().collect() }
    }

    pub(super) fn matches(&self, log: &Log) -> bool {
        log.topics.first().is_some_and(|topic| self.filter.topics.contains(topic))
            && (self.filter.emitters().is_none() || self.lookup.contains(&log.address))
    }

    /// Of very many addresses some would match any bloom, so then only the topics are looked up.
    pub(super) fn may_be_in(&self, bloom: &Bloom) -> bool {
        let has = |bytes: &[u8]| bloom.contains_input(BloomInput::Raw(bytes));
        let addresses = self.filter.addresses.as_ref();
        self.filter.topics.iter().any(|topic| has(topic.as_slice()))
            && addresses.is_none_or(|all| all.iter().any(|address| has(address.as_slice())))
    }
}
