//! Three kinds of contract on the simulated chain, and the rows that each must have.
#![allow(dead_code, reason = "the binary's tests use a part")]

use std::ops::RangeInclusive;

use prism_testkit::{SimChain, SimEvent, Tables, Traffic};

pub(super) const TRANSFER: &str =
    "'event Transfer(address indexed from, address indexed to, uint256 value)'";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Token 0.
    Coin,
    /// Every address.
    Any,
    /// The tokens that the factory announces.
    Pool,
}

/// ERC-721's, whose logs an ERC-20 `Transfer` keeps raw.
const NFT: &str =
    "'event Transfer(address indexed from, address indexed to, uint256 indexed id) as Nft'";
pub(super) const NFT_TABLE: &str = "events.any_nft";

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Coin, Self::Any, Self::Pool];

    pub(super) fn name(self) -> &'static str {
        ["Coin", "Any", "Pool"][self as usize]
    }

    /// Its entry under `contracts`, with further `settings`.
    pub(super) fn config(self, settings: &str) -> String {
        let emitters = match self {
            Self::Coin => format!("address: {},", Traffic::token(0)),
            Self::Any => String::new(),
            Self::Pool => format!(
                "factory: {{ address: {}, event: 'Created(address indexed child)', parameter: child }},",
                Traffic::FACTORY
            ),
        };
        format!("{{ name: {}, {emitters} events: {TRANSFER}, {settings} }}", self.name())
    }

    /// The same with an addition: token 1 for `Coin`, and the event `Nft` for `Any`.
    pub(super) fn widened_config(self, settings: &str) -> String {
        let (config, [one, other]) = (self.config(settings), [0, 1].map(Traffic::token));
        match self {
            Self::Any => config.replace(TRANSFER, &format!("[{TRANSFER}, {NFT}]")),
            _ => config.replace(&one.to_string(), &format!("[{one}, {other}]")),
        }
    }

    pub(super) fn table(self) -> &'static str {
        ["events.coin_transfer", "events.any_transfer", "events.pool_transfer"][self as usize]
    }

    /// Adds its rows for `range`, which begins at its start block.
    pub(super) fn expect(self, chain: &SimChain, range: RangeInclusive<u64>, tables: &mut Tables) {
        self.expect_if_widened(false, chain, range, tables);
    }

    pub(super) fn expect_if_widened(
        self,
        is_widened: bool,
        chain: &SimChain,
        range: RangeInclusive<u64>,
        tables: &mut Tables,
    ) {
        let tokens = if self == Self::Coin { 1 + u64::from(is_widened) } else { 0 };
        let mut emitters: Vec<_> = (0..tokens).map(Traffic::token).collect();
        for block in chain.blocks().iter().filter(|block| range.contains(&block.number)) {
            for event in block.transactions.iter().flat_map(|tx| &tx.events) {
                if let (Self::Pool, SimEvent::Created { child, .. }) = (self, event) {
                    emitters.push(*child);
                }
            }
            for transfer in Tables::expected(std::slice::from_ref(block)).rows("token_transfers") {
                let (table, last) = match &*transfer["standard"] {
                    "erc20" => (self.table(), ("value", "amount")),
                    "erc721" if is_widened && self == Self::Any => (NFT_TABLE, ("id", "token_id")),
                    _ => continue,
                };
                if self == Self::Any
                    || emitters.contains(&transfer["token_address"].parse().unwrap())
                {
                    let same = ["block_number", "block_time", "tx_index", "tx_hash", "log_index"];
                    let renamed = [
                        ("contract_address", "token_address"),
                        ("from", "from_address"),
                        ("to", "to_address"),
                        last,
                    ];
                    let columns = same.map(|column| (column, column)).into_iter().chain(renamed);
                    tables.insert(
                        table,
                        columns
                            .map(|(ours, theirs)| (ours.into(), transfer[theirs].clone()))
                            .collect(),
                    );
                }
            }
        }
    }
}
