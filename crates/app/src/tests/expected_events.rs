//! Three kinds of contract on the simulated chain, and the rows that each must have.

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

impl Kind {
    /// Its entry under `contracts`, with further `settings`.
    pub(super) fn config(self, settings: &str) -> String {
        let identity = match self {
            Self::Coin => format!("name: Coin, address: {}", Traffic::token(0)),
            Self::Any => "name: Any".to_owned(),
            Self::Pool => format!(
                "name: Pool, factory: {{ address: {}, event: 'Created(address indexed child)', parameter: child }}",
                Traffic::FACTORY
            ),
        };
        format!("{{ {identity}, events: {TRANSFER}, {settings} }}")
    }

    pub(super) fn table(self) -> &'static str {
        ["events.coin_transfer", "events.any_transfer", "events.pool_transfer"][self as usize]
    }

    /// Adds its rows for `range`, which begins at its start block.
    pub(super) fn expect(self, chain: &SimChain, range: RangeInclusive<u64>, tables: &mut Tables) {
        let mut emitters = if self == Self::Coin { vec![Traffic::token(0)] } else { Vec::new() };
        for block in chain.blocks().iter().filter(|block| range.contains(&block.number)) {
            for event in block.transactions.iter().flat_map(|tx| &tx.events) {
                if let (Self::Pool, SimEvent::Created { child, .. }) = (self, event) {
                    emitters.push(*child);
                }
            }
            for transfer in Tables::expected(std::slice::from_ref(block))
                .rows("token_transfers")
                .filter(|row| row["standard"] == "erc20")
            {
                if self == Self::Any
                    || emitters.contains(&transfer["token_address"].parse().unwrap())
                {
                    let same = ["block_number", "block_time", "tx_index", "tx_hash", "log_index"]
                        .map(|column| (column, column));
                    let renamed = [
                        ("contract_address", "token_address"),
                        ("from", "from_address"),
                        ("to", "to_address"),
                        ("value", "amount"),
                    ];
                    tables.insert(
                        self.table(),
                        same.into_iter()
                            .chain(renamed)
                            .map(|(ours, theirs)| (ours.into(), transfer[theirs].clone()))
                            .collect(),
                    );
                }
            }
        }
    }
}
