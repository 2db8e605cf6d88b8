//! What nodes send, reduced to the fields that prism uses.
//!
//! Only what identifies a thing is required. Unknown fields are skipped unparsed, and a
//! transaction's type is just a number.

mod reply;
mod scalar;
#[cfg(test)]
mod tests;
mod trace;

use alloy_primitives::Bloom;
use prism_domain::{Address, B256, Bytes, Header, U256};
pub(crate) use reply::{Reply, RpcError, decode_batch};
pub(crate) use scalar::{ListedHash, Quantity};
use scalar::{kind, maybe_hex, outcome, time, topics};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
pub(crate) use trace::{CallTraces, FlatItem, Frame, FrameKind, TxTrace};

/// A block's header, and its transactions as `T`.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WireBlock<T> {
    pub number: Quantity<u64>,
    pub hash: B256,
    pub parent_hash: B256,
    #[serde(default, deserialize_with = "time")]
    pub timestamp: Option<u64>,
    #[serde(default, deserialize_with = "maybe_hex")]
    pub miner: Option<Address>,
    pub gas_used: Option<Quantity<u64>>,
    pub gas_limit: Option<Quantity<U256>>,
    pub base_fee_per_gas: Option<Quantity<U256>>,
    #[serde(default, deserialize_with = "maybe_hex")]
    pub logs_bloom: Option<Bloom>,
    #[serde(default, deserialize_with = "maybe_hex")]
    pub receipts_root: Option<B256>,
    /// These three matter only by being there: each marks a change of rules.
    slot_number: Option<IgnoredAny>,
    block_access_list_hash: Option<IgnoredAny>,
    settled_height: Option<IgnoredAny>,
    pub transactions: Option<Vec<T>>,
    /// Read only if they are needed, so that a chain with another kind stalls nobody else.
    withdrawals: Option<Box<RawValue>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct WireWithdrawal {
    pub address: Address,
    /// In gwei.
    pub amount: Quantity<u64>,
}

pub(crate) type WireHeader = WireBlock<ListedHash>;

impl<T> WireBlock<T> {
    pub(crate) fn transactions(&self) -> &[T] {
        self.transactions.as_deref().unwrap_or_default()
    }

    /// Whether the header's bloom, root and gas are about this block's receipts. Avalanche runs a
    /// block after sealing it, so there they are about the earlier blocks that it settles.
    pub(crate) fn describes_own_receipts(&self) -> bool {
        self.settled_height.is_none()
    }

    /// Whether the header counts gas as receipts do. Since Glamsterdam it ignores refunds
    /// (EIP-7778), and meters state apart (EIP-8037).
    pub(crate) fn counts_gas_as_receipts_do(&self) -> bool {
        self.describes_own_receipts()
            && self.slot_number.is_none()
            && self.block_access_list_hash.is_none()
    }

    /// Whether it is under Glamsterdam's rules, by which every transfer is logged (EIP-7708).
    pub(crate) fn logs_its_transfers(&self) -> bool {
        self.slot_number.is_some() && self.block_access_list_hash.is_some()
    }

    pub(crate) fn withdrawals(&self) -> serde_json::Result<Vec<WireWithdrawal>> {
        self.withdrawals.as_ref().map_or(Ok(Vec::new()), |list| serde_json::from_str(list.get()))
    }

    pub(crate) fn header(&self) -> Header {
        let mut header = Header::new(self.number.0, self.hash, self.parent_hash);
        header.timestamp = self.timestamp;
        header.miner = self.miner;
        header.gas_used = self.gas_used.map(|gas| gas.0);
        header.gas_limit = self.gas_limit.map(|gas| gas.0);
        header.base_fee_per_gas = self.base_fee_per_gas.map(|fee| fee.0);
        header.transaction_count = self.transactions().len() as u32;
        header
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WireTransaction {
    pub hash: B256,
    pub block_hash: Option<B256>,
    #[serde(default, deserialize_with = "maybe_hex")]
    pub from: Option<Address>,
    #[serde(default, deserialize_with = "maybe_hex")]
    pub to: Option<Address>,
    pub value: Option<Quantity<U256>>,
    pub nonce: Option<Quantity<U256>>,
    #[serde(default, rename = "type", deserialize_with = "kind")]
    pub kind: Option<u32>,
    pub input: Option<Bytes>,
    pub gas: Option<Quantity<U256>>,
    /// What an OP Stack deposit creates.
    pub mint: Option<Quantity<U256>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WireReceipt {
    pub transaction_hash: B256,
    pub block_hash: Option<B256>,
    #[serde(default, rename = "type", deserialize_with = "kind")]
    pub kind: Option<u32>,
    #[serde(default, deserialize_with = "outcome")]
    pub status: Option<bool>,
    /// The state root, which took the place of the status before Byzantium.
    pub root: Option<Bytes>,
    pub gas_used: Option<Quantity<u64>>,
    pub cumulative_gas_used: Option<Quantity<U256>>,
    pub effective_gas_price: Option<Quantity<U256>>,
    #[serde(default, deserialize_with = "maybe_hex")]
    pub contract_address: Option<Address>,
    pub logs: Option<Vec<WireLog>>,
    pub deposit_nonce: Option<Quantity<U256>>,
    pub deposit_receipt_version: Option<Quantity<U256>>,
}

impl WireReceipt {
    pub(crate) fn logs(&self) -> &[WireLog] {
        self.logs.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WireLog {
    pub address: Address,
    #[serde(default, deserialize_with = "topics")]
    pub topics: Vec<B256>,
    #[serde(default)]
    pub data: Bytes,
    pub log_index: Option<Quantity<u64>>,
    pub block_hash: Option<B256>,
    pub transaction_hash: Option<B256>,
    pub removed: Option<bool>,
    /// These three are used only from `eth_getLogs`; a receipt's logs take them from their block.
    pub block_number: Option<Quantity<u64>>,
    pub transaction_index: Option<Quantity<u64>>,
    #[serde(default, deserialize_with = "time")]
    pub block_timestamp: Option<u64>,
}
