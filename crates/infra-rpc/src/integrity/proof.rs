//! Recomputing a block's receipts root.

use alloy_rlp::{Encodable, Header as RlpHeader};
use prism_domain::U256;

use super::{Body, bloom, is_gasless};
use crate::wire::WireReceipt;

/// Arbitrum's type for transactions from before Nitro, whose receipts are encoded as legacy ones.
const ARBITRUM_LEGACY: u32 = 0x78;

/// Whether the receipts hash to the header's root. Chains differ on whether it covers a system
/// receipt, and nodes on whether they list one, so it may or may not.
pub(super) fn holds(body: &Body, listed: &[Option<WireReceipt>], system: &[WireReceipt]) -> bool {
    let kinds = body.transactions().iter().map(|tx| tx.kind).chain(std::iter::repeat(None));
    let receipts: Vec<_> = listed.iter().flatten().chain(system).zip(kinds).collect();
    let hash_to_root = |count: usize| {
        let root = alloy_trie::root::ordered_trie_root_with_encoder(
            &receipts[..count],
            |(receipt, kind), out| encode(receipt, receipt.kind.or(*kind).unwrap_or(0), out),
        );
        Some(root) == body.receipts_root
    };
    let count = receipts.len() - system.len();
    let ends_gasless = receipts[..count].last().is_some_and(|(last, _)| is_gasless(last));
    hash_to_root(count)
        || (!system.is_empty() && hash_to_root(receipts.len()))
        || (ends_gasless && hash_to_root(count - 1))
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
