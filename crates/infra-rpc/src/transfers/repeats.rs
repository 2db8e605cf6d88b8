//! Selfdestructs that may only repeat the payment before them.
//!
//! Where a contract leaves its balance to itself, revm (in reth and anvil) shows the last transfer
//! a second time. An honest trace can look the same, so the recipient's balance decides.

use std::collections::{BTreeMap, BTreeSet};

use prism_domain::{
    Address, Block, U256,
    internal::{NativeTransfer, TransferCause},
};

use super::{Movement, Movements};

/// Every choice among this many of one recipient's is tried.
const MOST_WEIGHED: usize = 10;

/// Each with its transaction's position, and its own.
fn doubted(movements: &Movements) -> impl Iterator<Item = ((usize, usize), &Movement)> {
    movements.iter().enumerate().flat_map(|(tx, moved)| {
        let is_repeat = |earlier: &Movement, it: &Movement| {
            *it == Movement { cause: TransferCause::Selfdestruct, ..*earlier }
        };
        let pairs = (1..).zip(moved.windows(2));
        pairs
            .filter(move |(_, it)| is_repeat(&it[0], &it[1]))
            .map(move |(at, it)| ((tx, at), &it[1]))
    })
}

/// Those whose balances are needed. For nearly every block there are none.
pub(crate) fn doubted_recipients(movements: &Movements) -> Vec<Address> {
    BTreeSet::from_iter(doubted(movements).map(|(_, it)| it.to)).into_iter().collect()
}

/// Drops those that their recipients did not get, and never so few that one is credited too much.
/// `rows` are the block's, with them all, and `balances` has recipients' before the block and after
/// it. Returns the recipients that may be credited too little.
pub(crate) fn drop_unpaid(
    movements: &mut Movements,
    block: &Block,
    rows: &[NativeTransfer],
    balances: &BTreeMap<Address, [U256; 2]>,
) -> BTreeSet<Address> {
    let mut accounts = Accounts(balances.clone());
    rows.iter().for_each(|row| accounts.pay(row.from, Some(row.to), row.value));
    for tx in &block.transactions {
        let (gas, price) = (
            U256::from(tx.gas_used.unwrap_or_default()),
            tx.effective_gas_price.unwrap_or_default(),
        );
        let tip = price.saturating_sub(block.header.base_fee_per_gas.unwrap_or_default());
        accounts.pay(tx.from, None, gas.saturating_mul(price));
        accounts.pay(None, block.header.miner, gas.saturating_mul(tip));
    }
    let mut doubts = BTreeMap::<Address, Vec<_>>::new();
    doubted(movements).for_each(|(place, it)| doubts.entry(it.to).or_default().push((place, *it)));
    let (mut unpaid, mut unsure) = (BTreeSet::new(), BTreeSet::new());
    // A payment that is dropped leaves its sender with more to account for.
    let mut open: Vec<_> = doubts.keys().copied().collect();
    while let Some(recipient) = open.pop() {
        let Some(left) = doubts.get_mut(&recipient) else { continue };
        let lacking = accounts.lacking(recipient);
        let chosen = least_that_covers(&Vec::from_iter(left.iter().map(|it| it.1.value)), lacking);
        let (mut places, mut total) = (0.., U256::ZERO);
        for (place, it) in left.extract_if(.., |_| places.next().is_some_and(&chosen)) {
            unpaid.insert(place);
            total = total.saturating_add(it.value);
            accounts.pay(Some(recipient), it.from, it.value);
            open.extend(it.from);
        }
        unsure.extend((total > U256::ZERO && total != lacking).then_some(recipient));
    }
    for (tx, moved) in movements.iter_mut().enumerate() {
        let mut places = (0..).map(|at| (tx, at));
        moved.retain(|_| places.next().is_some_and(|place| !unpaid.contains(&place)));
    }
    unsure
}

/// What each account claims to have had, and what it has or has spent.
struct Accounts(BTreeMap<Address, [U256; 2]>);

impl Accounts {
    fn pay(&mut self, from: Option<Address>, to: Option<Address>, value: U256) {
        for (side, address) in [to, from].into_iter().enumerate() {
            if let Some(sums) = address.and_then(|address| self.0.get_mut(&address)) {
                sums[side] = sums[side].saturating_add(value);
            }
        }
    }

    /// With no balance to go by, nothing is borne out.
    fn lacking(&self, address: Address) -> U256 {
        self.0.get(&address).map_or(U256::MAX, |[claimed, found]| claimed.saturating_sub(*found))
    }
}

/// Says which of `values` to take for the least sum that reaches `target`: all, if there is none.
fn least_that_covers(values: &[U256], target: U256) -> impl Fn(usize) -> bool + use<> {
    let sum = |set: u32| {
        let members = values.iter().enumerate().filter(|(at, _)| set >> at & 1 == 1);
        members.fold(U256::ZERO, |sum, (_, value)| sum.saturating_add(*value))
    };
    let sets = if values.len() <= MOST_WEIGHED { 0..1 << values.len() } else { 0..0 };
    let best = sets.filter(|set| sum(*set) >= target).min_by_key(|set| sum(*set));
    move |at| !target.is_zero() && best.is_none_or(|set| set >> at & 1 == 1)
}

#[cfg(test)]
mod tests {
    use prism_domain::{B256, Header};

    use super::*;

    /// Each payment is a transaction of its own, with a selfdestruct that repeats it. `gains` are
    /// the true ones. Returns the selfdestructs that stay, and the recipients in doubt.
    fn settle(payments: &[(u8, u8, u64)], gains: &[(u8, u64)]) -> (Vec<u64>, usize) {
        let (account, mut rows) = (Address::with_last_byte, Vec::new());
        let twice = |&(from, to, value): &(u8, u8, u64)| {
            let (from, to, value) = (Some(account(from)), account(to), U256::from(value));
            let both = [TransferCause::Call, TransferCause::Selfdestruct];
            rows.extend(both.map(|cause| NativeTransfer {
                tx_index: 0,
                tx_hash: None,
                transfer_index: 0,
                cause,
                from,
                to,
                value,
            }));
            both.map(|cause| Movement { cause, from, to, value }).to_vec()
        };
        let mut movements: Movements = payments.iter().map(twice).collect();
        let balances =
            gains.iter().map(|(at, gain)| (account(*at), [100, 100 + gain].map(U256::from)));
        let block = Block::new(Header::new(1, B256::ZERO, B256::ZERO), Vec::new(), Vec::new());
        let unsure = drop_unpaid(&mut movements, &block, &rows, &balances.collect());
        (
            movements.iter().filter_map(|moved| Some(moved.get(1)?.value.to())).collect(),
            unsure.len(),
        )
    }

    #[test]
    fn the_balances_decide_which_selfdestructs_are_real() {
        assert_eq!(settle(&[(1, 9, 5)], &[(9, 10)]), (vec![5], 0));
        assert_eq!(settle(&[(1, 9, 5)], &[(9, 5)]), (vec![], 0));
        assert_eq!(settle(&[(1, 9, 3), (2, 9, 2), (3, 9, 2)], &[(9, 10)]), (vec![3], 0));
        // The second hides the first, until it is dropped.
        assert_eq!(settle(&[(1, 8, 5), (8, 2, 5)], &[(8, 0), (2, 5)]), (vec![], 0));
        assert_eq!(settle(&[(1, 9, 5)], &[(9, 9)]), (vec![], 1));
        assert_eq!(settle(&[(1, 9, 5)], &[]), (vec![], 1));
        assert_eq!(settle(&[(1, 9, 1); 40], &[(9, 80)]), (vec![1; 40], 0));
        assert_eq!(settle(&[(1, 9, 1); 40], &[(9, 79)]), (vec![], 1));
    }
}
