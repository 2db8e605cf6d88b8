//! Which logs to ask a node for.

use crate::{Address, B256, Log};

/// The most addresses that providers accept in one filter.
pub const MAX_FILTER_ADDRESSES: usize = 1_000;

/// The logs to ask a node for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogFilter {
    /// Any of these emitters; `None` for all.
    pub addresses: Option<Vec<Address>>,
    /// Any of these first topics.
    pub topics: Vec<B256>,
    /// The emitters, where they are too many for `addresses`.
    unnamed: Option<Vec<Address>>,
}

impl LogFilter {
    /// The logs with one of these first topics.
    pub fn any_emitter(topics: Vec<B256>) -> Self {
        Self { addresses: None, topics, unnamed: None }
    }

    /// Too many addresses are left for the caller to sift.
    pub(super) fn new(emitters: Option<Vec<Address>>, topics: Vec<B256>) -> Self {
        let filter = Self::any_emitter(distinct(topics));
        match emitters {
            Some(many) if many.len() > MAX_FILTER_ADDRESSES => {
                Self { unnamed: Some(many), ..filter }
            }
            addresses => Self { addresses, ..filter },
        }
    }

    /// One that matches whatever any of `filters` does; `None` if there is none.
    pub(super) fn union(filters: impl Iterator<Item = Self>) -> Option<Self> {
        let mut filters: Vec<_> = filters.collect();
        if filters.len() < 2 {
            return filters.pop();
        }
        let emitters: Option<Vec<_>> = filters.iter().map(Self::emitters).collect();
        let topics = filters.iter().flat_map(|filter| &filter.topics).copied().collect();
        Some(Self::new(emitters.map(|lists| distinct(lists.concat())), topics))
    }

    /// The emitters whose logs are wanted, also where they are too many for `addresses`; `None`
    /// for all. A source may leave out the logs of others.
    pub fn emitters(&self) -> Option<&[Address]> {
        self.addresses.as_deref().or(self.unnamed.as_deref())
    }

    /// Whether a node would return `log`.
    pub fn matches(&self, log: &Log) -> bool {
        log.topics.first().is_some_and(|topic| self.topics.contains(topic))
            && self.addresses.as_ref().is_none_or(|addresses| addresses.contains(&log.address))
    }
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
