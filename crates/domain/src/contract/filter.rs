//! Which logs to ask a node for.

use std::{collections::BTreeMap, sync::Arc};

use super::EventDefinition;
use crate::{Address, B256, Log};

/// The most addresses that providers accept in one filter.
pub const MAX_FILTER_ADDRESSES: usize = 1_000;

/// The logs to ask a node for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogFilter {
    /// Any of these emitters; `None` for all.
    pub addresses: Option<Vec<Address>>,
    /// Any of these first topics. For an anonymous event there are none, and any will do.
    pub topics: Vec<B256>,
    /// The emitters, where they are too many for `addresses`.
    unnamed: Option<Vec<Address>>,
    shape: Shape,
}

/// What filters must have in common for one request to serve them all.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    has_any_first_topic: bool,
    later_topics: [Vec<B256>; 3],
}

impl LogFilter {
    /// The logs with one of these first topics.
    pub fn any_emitter(topics: Vec<B256>) -> Self {
        Self { addresses: None, topics, unnamed: None, shape: Shape::default() }
    }

    /// No topics in a position are any.
    pub(super) fn new(emitters: Option<Vec<Address>>, topics: [Vec<B256>; 4]) -> Self {
        let [topics, later_topics @ ..] = topics;
        let shape = Shape { has_any_first_topic: topics.is_empty(), later_topics };
        Self { shape, ..Self::any_emitter(topics) }.with_emitters(emitters)
    }

    /// Too many addresses are left for the caller to sift.
    fn with_emitters(self, emitters: Option<Vec<Address>>) -> Self {
        match emitters {
            Some(many) if many.len() > MAX_FILTER_ADDRESSES => {
                Self { addresses: None, unnamed: Some(many), ..self }
            }
            addresses => Self { addresses, unnamed: None, ..self },
        }
    }

    /// As few as match the logs of `events`; none if there is no emitter.
    pub(super) fn for_events<'a>(
        emitters: Option<Vec<Address>>,
        events: impl Iterator<Item = &'a Arc<EventDefinition>>,
    ) -> Vec<Self> {
        let events = events.filter(|_| emitters.as_ref().is_none_or(|all| !all.is_empty()));
        let filters = Self::merge(events.map(|event| Self::new(None, event.wanted_topics())));
        filters.into_iter().map(|filter| filter.with_emitters(emitters.clone())).collect()
    }

    /// As few as match whatever any of `filters` does.
    pub(super) fn merge(filters: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut by_shape = BTreeMap::<_, Vec<_>>::new();
        filters.for_each(|filter| by_shape.entry(filter.shape.clone()).or_default().push(filter));
        let union = |(shape, mut filters): (Shape, Vec<Self>)| {
            if filters.len() == 1 {
                return filters.swap_remove(0);
            }
            let emitters: Option<Vec<_>> = filters.iter().map(Self::emitters).collect();
            let topics = filters.iter().flat_map(|filter| &filter.topics).copied().collect();
            Self { shape, ..Self::any_emitter(distinct(topics)) }
                .with_emitters(emitters.map(|lists| distinct(lists.concat())))
        };
        by_shape.into_iter().map(union).collect()
    }

    /// The emitters whose logs are wanted, also where they are too many for `addresses`; `None`
    /// for all. A source may leave out the logs of others.
    pub fn emitters(&self) -> Option<&[Address]> {
        self.addresses.as_deref().or(self.unnamed.as_deref())
    }

    /// What the second, third and fourth topic may be, sorted; none is any. A source may leave out
    /// the logs that have another.
    pub fn later_topics(&self) -> &[Vec<B256>; 3] {
        &self.shape.later_topics
    }

    /// Whether a node would return `log`.
    pub fn matches(&self, log: &Log) -> bool {
        self.matches_topics(&log.topics)
            && self.addresses.as_ref().is_none_or(|addresses| addresses.contains(&log.address))
    }

    #[doc(hidden)]
    pub fn matches_topics(&self, topics: &[B256]) -> bool {
        let allows = |(at, allowed): (usize, &Vec<B256>)| {
            allowed.is_empty() || topics.get(at).is_some_and(|it| allowed.binary_search(it).is_ok())
        };
        (self.shape.has_any_first_topic
            || topics.first().is_some_and(|it| self.topics.contains(it)))
            && (1..).zip(self.later_topics()).all(allows)
    }
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
