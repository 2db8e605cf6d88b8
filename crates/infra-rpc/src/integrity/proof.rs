//! Recomputing a block's receipts root.

use alloy_rlp::{Encodable, Header as RlpHeader};
use prism_domain::{U256, ports::SourceFault};

use super::{Body, Quirks, bloom, inconsistent, is_gasless};
use crate::wire::WireReceipt;

/// Arbitrum's type for transactions from before Nitro, whose receipts are encoded as legacy ones.
const ARBITRUM_LEGACY: u32 = 0x78;

pub(super) fn check(
    body: &Body,
    receipts: &[Option<WireReceipt>],
    quirks: Quirks,
) -> Result<(), SourceFault> {
    let kinds = body.transactions().iter().map(|tx| tx.kind);
    let receipts: Vec<_> = receipts.iter().flatten().zip(kinds).collect();
    let hashes_to_root = |receipts: &[(&WireReceipt, Option<u32>)]| {
        let root =
            alloy_trie::root::ordered_trie_root_with_encoder(receipts, |(receipt, kind), out| {
                encode(receipt, receipt.kind.or(*kind).unwrap_or(0), out);
            });
        Some(root) == body.receipts_root
    };
    // Some Polygon nodes list the state-sync transaction, though the root leaves it out.
    let without_state_sync =
        receipts.split_last().filter(|((last, _), _)| quirks.state_sync && is_gasless(last));
    if hashes_to_root(&receipts) || without_state_sync.is_some_and(|(_, rest)| hashes_to_root(rest))
    {
        return Ok(());
    }
    inconsistent(format!(
        "block {}'s receipts don't hash to its receiptsRoot; if this chain encodes receipts in its \
         own way, set `integrity: standard`",
        body.number.0
    ))
}

fn encode(receipt: &WireReceipt, kind: u32, out: &mut Vec<u8>) {
    if !matches!(kind, 0 | ARBITRUM_LEGACY) {
        out.push(kind as u8);
    }
    list(out, |fields| {
        match receipt.root.as_ref().filter(|root| root.len() == 32 && receipt.status.is_none()) {
            Some(root) => root.encode(fields),
            None => receipt.status.unwrap_or_default().encode(fields),
        }
        receipt.cumulative_gas_used.map_or(U256::ZERO, |gas| gas.0).encode(fields);
        bloom(receipt.logs().iter().map(|log| (&log.address, &*log.topics))).encode(fields);
        list(fields, |logs| {
            for log in receipt.logs() {
                list(logs, |parts| {
                    log.address.encode(parts);
                    log.topics.encode(parts);
                    log.data.encode(parts);
                });
            }
        });
        // OP Stack deposits commit to their nonce only since they have had a version.
        if let (Some(nonce), Some(version)) =
            (receipt.deposit_nonce, receipt.deposit_receipt_version)
        {
            nonce.0.encode(fields);
            version.0.encode(fields);
        }
    });
}

fn list(out: &mut Vec<u8>, items: impl FnOnce(&mut Vec<u8>)) {
    let mut payload = Vec::new();
    items(&mut payload);
    RlpHeader { list: true, payload_length: payload.len() }.encode(out);
    out.extend(payload);
}
