//! A row, as messages and the read API spell it.

use serde_json::{Map, Value, json};

use super::StoredBlock;
use crate::{
    Address, ChainId, ContractEvent, Header, Log, Name, TokenTransfer, Transaction,
    TransactionSummary, U256,
};

/// A row of any table.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Of `blocks`.
    Block(&'a Header),
    /// Of `transactions`.
    Transaction(&'a Transaction),
    /// Of `failed_transactions`.
    FailedTransaction(&'a TransactionSummary),
    /// Of `large_transfers`.
    LargeTransfer(&'a TransactionSummary),
    /// Of `token_transfers`.
    TokenTransfer(&'a TokenTransfer),
    /// Of `logs`.
    Log(&'a Log),
    /// Of one of this contract's tables.
    Contract(&'a Name, &'a ContractEvent),
}

fn decimal(number: impl Into<Option<U256>>) -> Value {
    number.into().map(|number| number.to_string()).into()
}

impl<'a> Event<'a> {
    /// A block's events in the order that they happened.
    pub fn all_of(block: &'a StoredBlock) -> Vec<Self> {
        let rows = &block.rows;
        let mut events: Vec<_> =
            (block.has_header.then_some(Self::Block(&rows.header)).into_iter())
                .chain(rows.transactions.iter().map(Self::Transaction))
                .chain(rows.failed_transactions.iter().map(Self::FailedTransaction))
                .chain(rows.large_transfers.iter().map(Self::LargeTransfer))
                .chain(rows.logs.iter().map(Self::Log))
                .chain(rows.token_transfers.iter().map(Self::TokenTransfer))
                .chain(block.events.iter().map(|(contract, event)| Self::Contract(contract, event)))
                .collect();
        events.sort_by_key(Self::place);
        events
    }

    /// Its transaction's index and its log's, as far as it has them.
    fn place(&self) -> (Option<u32>, Option<u64>) {
        match self {
            Self::Block(_) => (None, None),
            Self::Transaction(tx) => (Some(tx.index), None),
            Self::FailedTransaction(tx) | Self::LargeTransfer(tx) => (Some(tx.tx_index), None),
            Self::TokenTransfer(transfer) => (Some(transfer.tx_index), Some(transfer.log_index)),
            Self::Log(log) => (Some(log.tx_index), Some(log.log_index)),
            Self::Contract(_, event) => (Some(event.tx_index), Some(event.log_index)),
        }
    }

    /// Its table's name in the singular, or `contract_event`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Block(_) => "block",
            Self::Transaction(_) => "transaction",
            Self::FailedTransaction(_) => "failed_transaction",
            Self::LargeTransfer(_) => "large_transfer",
            Self::TokenTransfer(_) => "token_transfer",
            Self::Log(_) => "log",
            Self::Contract(..) => "contract_event",
        }
    }

    /// Text that no other event on the canonical chain has.
    pub fn key(&self, chain_id: ChainId, block_number: u64) -> String {
        let (tx_index, log_index) = self.place();
        let last = match self {
            Self::TokenTransfer(transfer) => Some(transfer.batch_index.to_string()),
            Self::Contract(contract, _) => Some(contract.to_string()),
            _ => None,
        };
        let parts = [
            tx_index.map(|index| index.to_string()),
            log_index.map(|index| index.to_string()),
            last,
        ];
        parts
            .into_iter()
            .flatten()
            .fold(format!("{}:{chain_id}:{block_number}", self.kind()), |key, part| {
                key + ":" + &part
            })
    }

    /// Its sender and recipient, if it is of a kind that has them.
    pub(super) fn parties(&self) -> (Option<Address>, Option<Address>) {
        match self {
            Self::Transaction(tx) => (tx.from, tx.to),
            Self::FailedTransaction(tx) | Self::LargeTransfer(tx) => (tx.from, tx.to),
            Self::TokenTransfer(transfer) => (Some(transfer.from), Some(transfer.to)),
            _ => (None, None),
        }
    }

    pub(super) fn native_value(&self) -> Option<U256> {
        match self {
            Self::Transaction(tx) => tx.value,
            Self::FailedTransaction(tx) | Self::LargeTransfer(tx) => tx.value,
            _ => None,
        }
    }

    /// Its columns, without those that the whole block shares. What a chain omits is null.
    pub fn fields(&self) -> Map<String, Value> {
        let fields = match self {
            Self::Block(b) => json!({
                "block_hash": b.hash, "parent_hash": b.parent_hash, "miner": b.miner, "gas_used": b.gas_used,
                "gas_limit": decimal(b.gas_limit), "base_fee_per_gas": decimal(b.base_fee_per_gas),
                "transaction_count": b.transaction_count,
            }),
            Self::Transaction(t) => json!({
                "tx_index": t.index, "tx_hash": t.hash, "from_address": t.from, "to_address": t.to,
                "value": decimal(t.value), "nonce": decimal(t.nonce), "tx_type": t.tx_type, "input": t.input,
                "gas_limit": decimal(t.gas_limit), "gas_used": t.gas_used,
                "effective_gas_price": decimal(t.effective_gas_price),
                "contract_address": t.contract_address, "success": t.success,
            }),
            Self::FailedTransaction(t) => json!({
                "tx_index": t.tx_index, "tx_hash": t.tx_hash, "from_address": t.from, "to_address": t.to,
                "value": decimal(t.value), "gas_used": t.gas_used,
            }),
            Self::LargeTransfer(t) => json!({
                "tx_index": t.tx_index, "tx_hash": t.tx_hash, "from_address": t.from, "to_address": t.to,
                "value": decimal(t.value),
            }),
            Self::TokenTransfer(t) => json!({
                "tx_index": t.tx_index, "tx_hash": t.tx_hash, "log_index": t.log_index,
                "batch_index": t.batch_index, "standard": t.standard.as_str(), "token_address": t.token,
                "from_address": t.from, "to_address": t.to, "token_id": decimal(t.token_id),
                "amount": decimal(t.amount),
            }),
            Self::Log(l) => json!({
                "tx_index": l.tx_index, "tx_hash": l.tx_hash, "log_index": l.log_index, "address": l.address,
                "topic0": l.topics.first(), "topic1": l.topics.get(1), "topic2": l.topics.get(2),
                "topic3": l.topics.get(3), "data": l.data,
            }),
            Self::Contract(contract, e) => {
                let args = e
                    .event
                    .parameters()
                    .iter()
                    .zip(&e.values)
                    .map(|(p, value)| (p.name(), value.to_json()));
                json!({
                    "contract": contract.as_str(), "event": e.event.name(), "tx_index": e.tx_index,
                    "tx_hash": e.tx_hash, "log_index": e.log_index, "contract_address": e.address,
                    "args": args.collect::<Value>(),
                })
            }
        };
        if let Value::Object(fields) = fields { fields } else { Map::new() }
    }
}
