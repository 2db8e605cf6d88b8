use alloy_primitives::{Log, keccak256};
use prism_domain::{Address, B256, Bytes, U256};

/// A transaction and its outcome. The hash covers only what a sender would sign, so the same
/// transaction can be included again with another outcome.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SimTx {
    /// The sender.
    pub from: Address,
    /// The recipient; `None` creates a contract.
    pub to: Option<Address>,
    /// The native value, in wei.
    pub value: U256,
    /// The sender's nonce.
    pub nonce: u64,
    /// The call data.
    pub input: Bytes,
    /// Whether it reverted.
    pub failed: bool,
    /// What it emitted.
    pub events: Vec<SimEvent>,
}

impl SimTx {
    /// The gas that every transaction allows.
    pub const GAS_LIMIT: u64 = 500_000;

    /// The gas that it used.
    pub fn gas_used(&self) -> u64 {
        21_000 + 16 * self.input.len() as u64 + 5_000 * self.events.len() as u64
    }

    /// The contract that it created.
    pub fn created(&self) -> Option<Address> {
        self.to.is_none().then(|| self.from.create(self.nonce))
    }
}

/// What a log means. Expectations are computed from this, and never from the encoded log.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the standards' own")]
#[non_exhaustive]
pub enum SimEvent {
    /// An ERC-20 `Transfer`.
    Erc20 { token: Address, from: Address, to: Address, amount: U256 },
    /// An ERC-721 `Transfer`.
    Erc721 { token: Address, from: Address, to: Address, id: U256 },
    /// `TransferSingle` for one pair of id and amount, and otherwise `TransferBatch`.
    Erc1155 { token: Address, from: Address, to: Address, items: Vec<(U256, U256)> },
    /// `Created(address indexed child)`, by which a factory announces a contract.
    Created { factory: Address, child: Address },
    /// A log that is no token transfer.
    Other { address: Address, topics: Vec<B256>, data: Bytes },
}

impl SimEvent {
    /// The log that a contract would emit for it.
    pub fn log(&self) -> Log {
        let transfer = || keccak256("Transfer(address,address,uint256)");
        let words = |words: &[U256]| words.iter().flat_map(U256::to_be_bytes::<32>).collect();
        let (address, topics, data) = match self {
            Self::Erc20 { token, from, to, amount } => {
                (token, vec![transfer(), from.into_word(), to.into_word()], words(&[*amount]))
            }
            Self::Erc721 { token, from, to, id } => (
                token,
                vec![transfer(), from.into_word(), to.into_word(), (*id).into()],
                Bytes::new(),
            ),
            Self::Erc1155 { token, from, to, items } => {
                let (ids, amounts): (Vec<_>, Vec<_>) = items.iter().copied().unzip();
                let (signature, data) = if items.len() == 1 {
                    (
                        "TransferSingle(address,address,address,uint256,uint256)",
                        [ids, amounts].concat(),
                    )
                } else {
                    let offsets = vec![U256::from(64), U256::from(96 + 32 * items.len())];
                    let length = vec![U256::from(items.len())];
                    let data = [offsets, length.clone(), ids, length, amounts].concat();
                    ("TransferBatch(address,address,address,uint256[],uint256[])", data)
                };
                let operator = Address::repeat_byte(0x0e).into_word();
                (
                    token,
                    vec![keccak256(signature), operator, from.into_word(), to.into_word()],
                    words(&data),
                )
            }
            Self::Created { factory, child } => {
                (factory, vec![keccak256("Created(address)"), child.into_word()], Bytes::new())
            }
            Self::Other { address, topics, data } => (address, topics.clone(), data.clone()),
        };
        Log::new_unchecked(*address, topics, data)
    }
}
