//! Which logs a query is after.

use std::sync::OnceLock;

use alloy_primitives::{
    Bloom, keccak256,
    map::{AddressSet, HashSet},
};
use prism_domain::{Address, B256, Log, LogFilter};

/// Of more addresses than this, some would match almost any bloom.
const MOST_LOOKED_UP: usize = 50_000;

pub(super) struct Wanted<'a> {
    pub filter: &'a LogFilter,
    /// The emitters, however many they are. With none, every address counts.
    pub addresses: &'a [Address],
    lookup: AddressSet,
    bits: OnceLock<Vec<BloomBits>>,
}

/// The three bits that an address or a topic sets in a bloom.
struct BloomBits([usize; 3]);

impl BloomBits {
    fn of(input: impl AsRef<[u8]>) -> Self {
        let hash = keccak256(input);
        Self([0, 2, 4].map(|at| usize::from(u16::from_be_bytes([hash[at], hash[at + 1]])) % 2_048))
    }

    fn are_in(&self, bloom: &Bloom) -> bool {
        self.0.iter().all(|bit| bloom[255 - bit / 8] & (1 << (bit % 8)) != 0)
    }
}

impl<'a> Wanted<'a> {
    pub(super) fn new(filter: &'a LogFilter) -> Self {
        let addresses = filter.emitters().unwrap_or_default();
        Self {
            filter,
            addresses,
            lookup: addresses.iter().copied().collect(),
            bits: OnceLock::new(),
        }
    }

    pub(super) fn matches(&self, log: &Log) -> bool {
        self.filter.matches_topics(&log.topics)
            && (self.filter.emitters().is_none() || self.lookup.contains(&log.address))
    }

    /// Whether `bloom` allows for a wanted log of an address and a topic that `logs` have none of.
    pub(super) fn may_lack(&self, bloom: &Bloom, logs: &[Log]) -> bool {
        let is_present = |topic: &&B256| BloomBits::of(topic).are_in(bloom);
        let mut later = self.filter.later_topics().iter().filter(|it| !it.is_empty());
        if later.any(|allowed| !allowed.iter().any(|topic| is_present(&topic))) {
            return false;
        }
        // `None` stands for any first topic.
        let is_anonymous = self.filter.topics.is_empty();
        let topics = self.filter.topics.iter().filter(is_present).map(Some);
        let topics: Vec<_> = topics.chain(is_anonymous.then_some(None)).collect();
        let served =
            logs.iter().map(|it| (&it.address, it.topics.first().filter(|_| !is_anonymous)));
        let served: HashSet<_> = served.collect();
        match self.addresses.len() {
            _ if topics.is_empty() => false,
            0 => topics.iter().any(|topic| served.iter().all(|it| it.1 != *topic)),
            1..=MOST_LOOKED_UP => {
                let bits =
                    self.bits.get_or_init(|| self.addresses.iter().map(BloomBits::of).collect());
                let mut present =
                    self.addresses.iter().zip(bits).filter(|(_, it)| it.are_in(bloom));
                present.any(|(it, _)| topics.iter().any(|topic| !served.contains(&(it, *topic))))
            }
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::BloomInput;

    use super::*;

    #[test]
    fn finds_in_a_bloom_what_alloy_put_there_and_little_else() {
        let addresses: Vec<_> = (0..100).map(Address::repeat_byte).collect();
        let mut bloom = Bloom::ZERO;
        addresses[..50].iter().for_each(|it| bloom.accrue(BloomInput::Raw(it.as_slice())));
        let found: Vec<_> = addresses.iter().map(|it| BloomBits::of(it).are_in(&bloom)).collect();
        assert_eq!(found, [[true; 50], [false; 50]].concat());
    }
}
