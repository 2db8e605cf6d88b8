use std::sync::OnceLock;

use alloy_consensus::{
    EMPTY_OMMER_ROOT_HASH, Header, Receipt, ReceiptEnvelope, SignableTransaction, TxEip1559,
    TxEnvelope,
    proofs::{calculate_receipt_root, calculate_transaction_root},
};
use alloy_primitives::{Bloom, Signature, U64, keccak256};
use fastrand::Rng;
use prism_domain::{Address, B256, BlockNumber, U256};
use serde_json::{Value, json};

use super::{SimEvent, SimTx, Traffic};

/// 2026-01-01, the time of block 0.
const GENESIS_TIME: u64 = 1_767_225_600;

/// A sealed block, with the JSON that a node answers for it.
#[derive(Debug)]
#[non_exhaustive]
pub struct SimBlock {
    /// Its height.
    pub number: BlockNumber,
    /// Its hash.
    pub hash: B256,
    /// Its parent's hash.
    pub parent_hash: B256,
    /// Seconds since 1970.
    pub timestamp: u64,
    /// Who mined it.
    pub miner: Address,
    /// Its transactions' hashes.
    pub tx_hashes: Vec<B256>,
    /// Its transactions. A recorded block has only its JSON.
    pub transactions: Vec<SimTx>,
    pub(crate) header_json: String,
    pub(crate) full_json: String,
    pub(crate) receipts_json: String,
    pub(crate) logs: Vec<RenderedLog>,
    /// Rendered when it is first asked for.
    pub(super) trace_json: OnceLock<String>,
}

/// A log's JSON, and what a filter looks at.
#[derive(Debug)]
pub(crate) struct RenderedLog {
    pub address: Address,
    pub topics: Vec<B256>,
    pub json: String,
}

impl SimBlock {
    /// Every block's gas limit.
    pub const GAS_LIMIT: u64 = 60_000_000;
    /// Every block's base fee.
    pub const BASE_FEE: u64 = 7_000_000_000;
    /// What every transaction pays for gas.
    pub const GAS_PRICE: u64 = 8_000_000_000;

    pub(super) fn seal(
        number: BlockNumber,
        parent_hash: B256,
        transactions: Vec<SimTx>,
        rng: &mut Rng,
    ) -> Self {
        let signed: Vec<_> = transactions.iter().map(sign).collect();
        let mut gas_used = 0;
        let receipt = |tx: &SimTx| {
            gas_used += tx.gas_used();
            let logs = tx.events.iter().map(SimEvent::log).collect();
            ReceiptEnvelope::Eip1559(
                Receipt { status: (!tx.failed).into(), cumulative_gas_used: gas_used, logs }
                    .with_bloom(),
            )
        };
        let receipts: Vec<_> = transactions.iter().map(receipt).collect();
        let header = Header {
            parent_hash,
            number,
            ommers_hash: EMPTY_OMMER_ROOT_HASH,
            beneficiary: Traffic::account(rng.u64(100..104)),
            transactions_root: calculate_transaction_root(&signed),
            receipts_root: calculate_receipt_root(&receipts),
            logs_bloom: receipts
                .iter()
                .fold(Bloom::ZERO, |bloom, receipt| bloom | *receipt.logs_bloom()),
            gas_limit: Self::GAS_LIMIT,
            gas_used,
            timestamp: GENESIS_TIME + 12 * number + rng.u64(0..12),
            // Makes even empty siblings differ.
            mix_hash: keccak256(rng.u64(..).to_be_bytes()),
            base_fee_per_gas: Some(Self::BASE_FEE),
            ..Header::default()
        };
        let (block, receipts) = render(&header, &transactions, &signed, &receipts);
        Self { transactions, ..Self::recorded(block, &receipts) }
    }

    pub(super) fn recorded(mut block: Value, receipts: &Value) -> Self {
        fn field<T: std::str::FromStr>(value: &Value) -> Option<T> {
            value.as_str()?.parse().ok()
        }
        let items = |list: &'_ Value| list.as_array().cloned().unwrap_or_default();
        let full_json = block.to_string();
        let tx_hashes: Vec<B256> =
            items(&block["transactions"]).iter().filter_map(|tx| field(&tx["hash"])).collect();
        block["transactions"] = json!(tx_hashes);
        let logs = receipts
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|receipt| receipt["logs"].as_array())
            .flatten();
        let logs = logs.map(|log| RenderedLog {
            address: field(&log["address"]).unwrap_or_default(),
            topics: log["topics"].as_array().into_iter().flatten().filter_map(field).collect(),
            json: log.to_string(),
        });
        Self {
            number: field::<U64>(&block["number"]).expect("a block has a number").to(),
            hash: field(&block["hash"]).expect("a block has a hash"),
            parent_hash: field(&block["parentHash"]).expect("a block has a parent hash"),
            timestamp: field::<U64>(&block["timestamp"]).unwrap_or_default().to(),
            miner: field(&block["miner"]).unwrap_or_default(),
            tx_hashes,
            transactions: Vec::new(),
            header_json: block.to_string(),
            full_json,
            receipts_json: receipts.to_string(),
            logs: logs.collect(),
            trace_json: OnceLock::new(),
        }
    }
}

/// The signature is made up, but differs by sender, as a real one would.
fn sign(tx: &SimTx) -> TxEnvelope {
    let unsigned = TxEip1559 {
        chain_id: 31337,
        nonce: tx.nonce,
        gas_limit: SimTx::GAS_LIMIT,
        max_fee_per_gas: SimBlock::GAS_PRICE.into(),
        max_priority_fee_per_gas: (SimBlock::GAS_PRICE - SimBlock::BASE_FEE).into(),
        to: tx.to.into(),
        value: tx.value,
        input: tx.input.clone(),
        ..TxEip1559::default()
    };
    let r = keccak256(tx.from);
    unsigned
        .into_signed(Signature::new(r.into(), U256::from_be_bytes(keccak256(r).0) >> 2, false))
        .into()
}

/// The block with its transactions, and its receipts, in geth's shape.
fn render(
    header: &Header,
    transactions: &[SimTx],
    signed: &[TxEnvelope],
    receipts: &[ReceiptEnvelope],
) -> (Value, Value) {
    let quantity = |number: u64| format!("{number:#x}");
    let (hash, number) = (header.hash_slow(), quantity(header.number));
    let (mut tx_json, mut receipt_json, mut log_indexes) = (Vec::new(), Vec::new(), 0..);
    for (index, ((tx, signed), receipt)) in (0..).zip(transactions.iter().zip(signed).zip(receipts))
    {
        let (tx_hash, index, price) =
            (signed.tx_hash(), quantity(index), quantity(SimBlock::GAS_PRICE));
        tx_json.push(json!({
            "blockHash": hash, "blockNumber": number, "transactionIndex": index, "hash": tx_hash,
            "type": "0x2", "chainId": "0x7a69", "from": tx.from, "to": tx.to, "value": tx.value,
            "nonce": quantity(tx.nonce), "input": tx.input, "gas": quantity(SimTx::GAS_LIMIT),
            "gasPrice": price, "maxFeePerGas": price, "accessList": [],
            "maxPriorityFeePerGas": quantity(SimBlock::GAS_PRICE - SimBlock::BASE_FEE),
            "v": "0x0", "yParity": "0x0", "r": signed.signature().r(), "s": signed.signature().s(),
        }));
        let logs = receipt.logs().iter().zip(&mut log_indexes).map(|(log, log_index)| {
            json!({
                "address": log.address, "topics": log.topics(), "data": log.data.data,
                "blockHash": hash, "blockNumber": number, "blockTimestamp": quantity(header.timestamp),
                "transactionHash": tx_hash, "transactionIndex": index,
                "logIndex": quantity(log_index), "removed": false,
            })
        });
        receipt_json.push(json!({
            "blockHash": hash, "blockNumber": number, "transactionIndex": index, "transactionHash": tx_hash,
            "type": "0x2", "from": tx.from, "to": tx.to, "contractAddress": tx.created(),
            "status": quantity((!tx.failed).into()), "gasUsed": quantity(tx.gas_used()),
            "cumulativeGasUsed": quantity(receipt.cumulative_gas_used()), "effectiveGasPrice": price,
            "logsBloom": receipt.logs_bloom(), "logs": logs.collect::<Vec<_>>(),
        }));
    }
    let mut block = json!({
        "number": number, "hash": hash, "parentHash": header.parent_hash, "sha3Uncles": header.ommers_hash,
        "miner": header.beneficiary, "stateRoot": header.state_root, "receiptsRoot": header.receipts_root,
        "transactionsRoot": header.transactions_root, "logsBloom": header.logs_bloom, "difficulty": "0x0",
        "gasLimit": quantity(header.gas_limit), "gasUsed": quantity(header.gas_used),
        "timestamp": quantity(header.timestamp), "extraData": "0x", "mixHash": header.mix_hash,
        "nonce": header.nonce, "baseFeePerGas": quantity(SimBlock::BASE_FEE), "uncles": [],
    });
    block["transactions"] = tx_json.into();
    (block, receipt_json.into())
}
