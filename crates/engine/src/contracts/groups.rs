//! Which contracts share their requests for logs.

use std::{
    mem::{Discriminant, discriminant},
    ops::Range,
};

use prism_domain::{
    B256, BlockNumber,
    internal::{Children, Contract, Emitters, MAX_FILTER_ADDRESSES},
};

/// The blocks that one contract lacks, and whom it may share requests with.
#[derive(Debug, Clone)]
pub struct Need {
    pub blocks: Range<BlockNumber>,
    /// Those that share have the same kind of emitters, and the same topics if they name any.
    /// `None` shares with nobody.
    pub(super) kind: Option<(Discriminant<Emitters>, Vec<B256>)>,
    addresses: usize,
}

impl Need {
    pub fn new(contract: &Contract, children: &Children, blocks: Range<BlockNumber>) -> Self {
        let listed = if let Emitters::Listed(all) = &contract.emitters { all.len() } else { 0 };
        let kind = Some((discriminant(&contract.emitters), Vec::new()));
        Self { blocks, kind, addresses: listed + children.len() }
    }

    /// A contract that is ahead waits for the group only if that at most doubles its blocks. So
    /// one at the tip never waits for a history, and any number of starts make few groups.
    fn can_join(&self, group: &Self) -> bool {
        let Range { start, end } = self.blocks;
        self.kind.is_some()
            && self.kind == group.kind
            && self.addresses + group.addresses <= MAX_FILTER_ADDRESSES
            && start < group.blocks.end
            && start - group.blocks.start <= end - start
    }
}

/// Each group's blocks, and the positions of its members among `needs`, in order.
pub fn group(needs: &[Need]) -> Vec<(Range<BlockNumber>, Vec<usize>)> {
    let mut lacking: Vec<_> = needs.iter().zip(0..).filter(|it| !it.0.blocks.is_empty()).collect();
    lacking.sort_by_key(|(need, _)| need.blocks.start);
    let mut groups = Vec::<(Need, Vec<usize>)>::new();
    for (need, at) in lacking {
        match groups.iter_mut().find(|(group, _)| need.can_join(group)) {
            Some((group, members)) => {
                group.blocks.end = group.blocks.end.max(need.blocks.end);
                group.addresses += need.addresses;
                members.push(at);
            }
            None => groups.push((need.clone(), vec![at])),
        }
    }
    groups.iter_mut().for_each(|(_, members)| members.sort_unstable());
    groups.into_iter().map(|(need, members)| (need.blocks, members)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(needs: &[(Range<u64>, usize)]) -> Vec<Vec<usize>> {
        let kind = Some((discriminant(&Emitters::Any), Vec::new()));
        let need = |(blocks, addresses)| Need { blocks, kind: kind.clone(), addresses };
        let needs: Vec<_> = needs.iter().cloned().map(need).collect();
        group(&needs).into_iter().map(|(_, members)| members).collect()
    }

    #[test]
    fn a_history_is_shared_and_holds_up_nobody_near_the_tip() {
        let needs = [500..1_000, 0..1_000, 999..1_000, 1_000..1_000, 501..1_000, 999..1_000];
        assert_eq!(members(&needs.map(|blocks| (blocks, 1))), [vec![0, 1], vec![4], vec![2, 5]]);
    }

    #[test]
    fn a_group_has_no_more_addresses_than_a_filter_takes() {
        let needs = [600, 5_000, 600, 400].map(|addresses| (0..10, addresses));
        assert_eq!(members(&needs), [vec![0, 3], vec![1], vec![2]]);
    }
}
