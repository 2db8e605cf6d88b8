//! Working out a block's movements of the chain's own coin, from its trace or from its logs.

mod logged;
mod repeats;
mod traced;

pub(crate) use logged::from_logs;
use prism_domain::{
    Address, U256,
    internal::{NativeTransfer, TransferCause},
    ports::SourceFault,
};
pub(crate) use repeats::{doubted_recipients, drop_unpaid};
pub(crate) use traced::from_traces;

use crate::{
    integrity::{Body, Rules, inconsistent},
    wire::WireTransaction,
};

const GWEI: u64 = 1_000_000_000;
const OP_DEPOSIT: u32 = 0x7e;
const NITRO_DEPOSIT: u32 = 0x64;
/// Its frames are written before it is known whether they can be paid.
pub(crate) const NITRO_RETRYABLE: u32 = 0x69;

/// What moved within one transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Movement {
    cause: TransferCause,
    from: Option<Address>,
    to: Address,
    value: U256,
}

impl Movement {
    /// `None` if nothing would move.
    fn new(cause: TransferCause, from: Option<Address>, to: Address, value: U256) -> Option<Self> {
        (!value.is_zero() && from != Some(to)).then_some(Self { cause, from, to, value })
    }

    /// A deposit credits its sender first, even if it then fails.
    fn mint(tx: &WireTransaction) -> Option<Self> {
        let minted = match tx.kind? {
            OP_DEPOSIT => tx.mint,
            NITRO_DEPOSIT => tx.value,
            _ => None,
        };
        Self::new(TransferCause::Mint, None, tx.from?, minted?.0)
    }
}

/// The movements of each of a block's transactions, in the order of execution.
pub(crate) type Movements = Vec<Vec<Movement>>;

/// The block's rows: those of its transactions, and then its withdrawals.
pub(crate) fn rows(
    body: &Body,
    mut movements: Movements,
    rules: Rules,
) -> Result<Vec<NativeTransfer>, SourceFault> {
    if !rules.quirks.token_withdrawals {
        let withdrawals = body.withdrawals().or_else(|error| {
            inconsistent(format!("the withdrawals of block {}: {error}", body.number.0))
        })?;
        let paid = withdrawals.into_iter().filter_map(|it| {
            let wei = U256::from(it.amount.0) * U256::from(GWEI);
            Movement::new(TransferCause::Withdrawal, None, it.address, wei)
        });
        movements.push(paid.collect());
    }
    let rows = (0..).zip(movements).flat_map(|(tx_index, movements)| {
        let tx_hash = body.transactions().get(tx_index as usize).map(|tx| tx.hash);
        (0..).zip(movements).map(move |(transfer_index, Movement { cause, from, to, value })| {
            NativeTransfer { tx_index, tx_hash, transfer_index, cause, from, to, value }
        })
    });
    Ok(rows.collect())
}
