//! The newest headers that an endpoint has served.
//!
//! Ranges of logs are checked against the headers that following the chain has just fetched.

use std::collections::BTreeMap;

use prism_domain::BlockNumber;

use crate::wire::WireHeader;

/// Its size is bounded by these together.
const MOST_HEADERS: usize = 512;
const MOST_TRANSACTIONS: usize = 100_000;

#[derive(Default)]
pub(super) struct RecentHeaders {
    by_number: BTreeMap<BlockNumber, WireHeader>,
    transactions: usize,
}

impl RecentHeaders {
    pub(super) fn keep(&mut self, header: &WireHeader) {
        let size = |header: &WireHeader| header.transactions().len();
        self.transactions += size(header);
        let replaced = self.by_number.insert(header.number.0, header.clone());
        self.transactions -= replaced.as_ref().map_or(0, size);
        while (self.by_number.len() > MOST_HEADERS || self.transactions > MOST_TRANSACTIONS)
            && let Some((_, oldest)) = self.by_number.pop_first()
        {
            self.transactions -= size(&oldest);
        }
    }

    /// `head` and its ancestors, newest first. A header that doesn't link may be an orphan's.
    pub(super) fn chain_from<'a>(
        &'a self,
        head: Option<&'a WireHeader>,
    ) -> impl Iterator<Item = &'a WireHeader> {
        std::iter::successors(head, |child| {
            let parent = self.by_number.get(&child.number.0.checked_sub(1)?)?;
            (parent.hash == child.parent_hash).then_some(parent)
        })
    }
}

#[cfg(test)]
mod tests {
    use prism_domain::B256;
    use serde_json::json;

    use super::*;

    fn header(number: u8, hash: u8, parent: u8) -> WireHeader {
        let [hash, parent] = [hash, parent].map(B256::repeat_byte);
        let json = json!({ "number": number, "hash": hash, "parentHash": parent });
        serde_json::from_str(&json.to_string()).unwrap()
    }

    #[test]
    fn only_the_heads_ancestors_are_used() {
        let mut recent = RecentHeaders::default();
        (1..=3).for_each(|number| recent.keep(&header(number, number, number - 1)));
        let numbers = |head| Vec::from_iter(recent.chain_from(Some(&head)).map(|it| it.number.0));
        assert_eq!(numbers(header(4, 4, 3)), [4, 3, 2, 1]);
        assert_eq!(numbers(header(4, 44, 33)), [4]);
        assert_eq!(numbers(header(3, 33, 2)), [3, 2, 1]);
    }
}
