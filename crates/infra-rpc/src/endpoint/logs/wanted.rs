//! Which logs a query is after.

use alloy_primitives::{
    Bloom, BloomInput,
    map::{AddressSet, HashSet},
};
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

    /// Whether `bloom` allows for a wanted log of an address and a topic that `logs` have none of.
    /// Of very many addresses some would match any bloom, so then only the topics are looked up.
    pub(super) fn may_lack(&self, bloom: &Bloom, logs: &[Log]) -> bool {
        let has = |bytes: &[u8]| bloom.contains_input(BloomInput::Raw(bytes));
        let topics: Vec<_> = self.filter.topics.iter().filter(|it| has(it.as_slice())).collect();
        let Some(addresses) = self.filter.addresses.as_ref().filter(|_| !topics.is_empty()) else {
            return !topics.is_empty();
        };
        let served: HashSet<_> =
            logs.iter().map(|log| (&log.address, log.topics.first())).collect();
        let mut addresses = addresses.iter().filter(|address| has(address.as_slice()));
        addresses.any(|address| topics.iter().any(|it| !served.contains(&(address, Some(*it)))))
    }
}
