use alloy_primitives::keccak256;
use fastrand::Rng;
use prism_domain::{Address, B256, U256};

use super::{SimEvent, SimTx};

const ETHER: u128 = 10u128.pow(18);

/// What random blocks hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Traffic {
    /// Nothing.
    Empty,
    /// Up to five transactions of every kind, with extreme values, among a few dozen accounts.
    Varied,
    /// About 170 transactions, 420 logs and 250 token transfers. Addresses are drawn with a skew
    /// from two million, and token 0 has a third of the transfers.
    Mainnet,
}

impl Traffic {
    /// The address that now and then announces a token, in varied traffic.
    pub const FACTORY: Address = Address::repeat_byte(0xfa);

    /// The `index`th account of every simulated chain.
    pub fn account(index: u64) -> Address {
        Address::from_word(keccak256(index.to_be_bytes()))
    }

    /// The `index`th token of every simulated chain.
    pub fn token(index: u64) -> Address {
        Self::account(u64::MAX - index)
    }

    pub(super) fn block(self, rng: &mut Rng) -> Vec<SimTx> {
        match self {
            Self::Empty => Vec::new(),
            Self::Varied => (0..rng.usize(0..=5)).map(|_| varied(rng)).collect(),
            Self::Mainnet => (0..rng.usize(120..=220)).map(|_| mainnet(rng)).collect(),
        }
    }
}

fn bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| rng.u8(..)).take(length).collect()
}

fn amount(rng: &mut Rng) -> U256 {
    match rng.u8(0..8) {
        0 => U256::ZERO,
        1 => U256::MAX,
        2 => U256::from(ETHER),
        3 => U256::from(ETHER + 1),
        _ => U256::from_be_slice(&bytes(rng, 32)) >> rng.usize(0..256),
    }
}

fn varied(rng: &mut Rng) -> SimTx {
    let account = |rng: &mut Rng| Traffic::account(rng.u64(0..40));
    let failed = rng.u8(0..6) == 0;
    let event = |rng: &mut Rng| {
        let (token, from, to) = (Traffic::token(rng.u64(0..4)), account(rng), account(rng));
        match rng.u8(0..8) {
            3 if rng.bool() => SimEvent::Created { factory: Traffic::FACTORY, child: token },
            0 => SimEvent::Erc721 { token, from, to, id: amount(rng) },
            1 => SimEvent::Erc1155 {
                token,
                from,
                to,
                items: (0..rng.u8(0..4)).map(|_| (amount(rng), amount(rng))).collect(),
            },
            2 => {
                let topics = (0..rng.u8(0..=4)).map(|_| keccak256([rng.u8(..)])).collect();
                SimEvent::Other { address: token, topics, data: bytes(rng, 7).into() }
            }
            _ => SimEvent::Erc20 { token, from, to, amount: amount(rng) },
        }
    };
    let input_length = rng.usize(0..40);
    SimTx {
        from: account(rng),
        to: (rng.u8(0..10) > 0).then(|| account(rng)),
        value: amount(rng),
        nonce: rng.u64(..),
        input: bytes(rng, input_length).into(),
        failed,
        events: (0..if failed { 0 } else { rng.u8(0..4) }).map(|_| event(rng)).collect(),
    }
}

fn mainnet(rng: &mut Rng) -> SimTx {
    let skewed = |rng: &mut Rng, count: f64| (rng.f64().powi(4) * count) as u64;
    let account = |rng: &mut Rng| Traffic::account(skewed(rng, 2e6));
    // ABI words are mostly leading zeros.
    let word = |rng: &mut Rng| {
        let length = [4, 8, 12, 20][rng.usize(..4)];
        B256::left_padding_from(&bytes(rng, length))
    };
    let words = |rng: &mut Rng, count: u8| (0..count).flat_map(|_| word(rng).0).collect::<Vec<_>>();
    let event = |rng: &mut Rng| {
        let (from, to) = (account(rng), account(rng));
        let token = Traffic::token(if rng.u8(0..3) == 0 { 0 } else { 1 + skewed(rng, 5e3) });
        if rng.u16(0..420) < 250 {
            return SimEvent::Erc20 { token, from, to, amount: word(rng).into() };
        }
        let topics = vec![keccak256([rng.u8(0..30)]), from.into_word(), to.into_word()];
        SimEvent::Other { address: token, topics, data: words(rng, 4).into() }
    };
    let (is_call, failed) = (rng.u8(0..10) < 7, rng.u8(0..50) == 0);
    let (arguments, logs) = if is_call { (rng.u8(2..30), rng.u8(0..=7)) } else { (0, 0) };
    SimTx {
        from: account(rng),
        to: Some(account(rng)),
        value: U256::from(if is_call { 0 } else { (rng.f64().powi(8) * 3e18) as u128 }),
        nonce: skewed(rng, 1e6),
        input: words(rng, arguments).into(),
        failed,
        events: (0..if failed { 0 } else { logs }).map(|_| event(rng)).collect(),
    }
}
