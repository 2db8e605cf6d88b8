//! The chain that the kept database followed, and how it grows.

use std::io::BufRead;

use flate2::read::GzDecoder;
use prism_domain::{Address, U256};
use prism_testkit::{SimChain, SimEvent, SimTx};
use serde_json::Value;

pub(super) const COIN: Address = Address::repeat_byte(0x11);
const FACTORY: Address = Address::repeat_byte(0x22);
/// The one address on the watchlist.
pub(super) const CUSTOMER: Address = Address::repeat_byte(0x33);
/// Announced in block 1.
pub(super) const CHILD: Address = Address::repeat_byte(0x41);
/// Announced in the newest stored block, which the test orphans.
pub(super) const LAST_CHILD: Address = Address::repeat_byte(0x43);

/// Blocks 0 to 12, as the node served them.
pub(super) fn as_stored() -> SimChain {
    let lines = std::io::BufReader::new(GzDecoder::new(&include_bytes!("blocks.jsonl.gz")[..]));
    let blocks = lines.lines().map(|line| {
        let mut line: Value = line.unwrap().parse().unwrap();
        (line["block"].take(), line["receipts"].take())
    });
    let mut chain = SimChain::recorded(31337, blocks);
    chain.finalized = Some(4);
    chain
}

/// Adds blocks that have a row for every table, and a transfer of each of the tokens above.
pub(super) fn mine(chain: &mut SimChain, count: u64, announced: Option<Address>) {
    for _ in 0..count {
        let (nonce, from) = (chain.head().number + 1, Address::repeat_byte(0x55));
        let to = if nonce % 2 == 0 { CUSTOMER } else { Address::repeat_byte(0x66) };
        let transfer = |token| SimEvent::Erc20 { token, from, to, amount: U256::from(nonce) };
        let announcement = announced.map(|child| SimEvent::Created { factory: FACTORY, child });
        let transfers = [COIN, CHILD, LAST_CHILD].map(transfer);
        let events = announcement.into_iter().chain(transfers).collect();
        let value = U256::from(nonce * 10u64.pow(17));
        chain.mine_block(vec![
            SimTx { from, to: Some(to), value, nonce, events, ..SimTx::default() },
            SimTx { from: to, to: Some(from), nonce, failed: true, ..SimTx::default() },
        ]);
    }
}
