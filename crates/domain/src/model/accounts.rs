use alloy_primitives::map::AddressHashMap;

use crate::{Address, BlockNumber, BlockRows};

/// What some blocks add to one row of `accounts`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AccountActivity {
    /// The account.
    pub address: Address,
    /// How many transactions it sent.
    pub sent: u64,
    /// How many transactions were addressed to it.
    pub received: u64,
    /// The first of the blocks in which it did either.
    pub first_block: BlockNumber,
}

/// Totals the transactions of `blocks`, given oldest first, into one entry for each address.
///
/// The entries are sorted, so that a store visits its index in order.
pub fn account_activity(blocks: &[BlockRows]) -> Vec<AccountActivity> {
    let mut accounts = AddressHashMap::<AccountActivity>::default();
    for block in blocks {
        let first_block = block.header.number;
        for tx in &block.transactions {
            for (party, sent, received) in [(tx.from, 1, 0), (tx.to, 0, 1)] {
                let Some(address) = party else { continue };
                let blank = AccountActivity { address, sent: 0, received: 0, first_block };
                let account = accounts.entry(address).or_insert(blank);
                account.sent += sent;
                account.received += received;
            }
        }
    }
    let mut accounts: Vec<_> = accounts.into_values().collect();
    accounts.sort_unstable_by_key(|account| account.address);
    accounts
}
