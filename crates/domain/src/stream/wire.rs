//! A message's JSON. The order of its fields is part of its bytes.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{BlockHash, BlockNumber};

#[derive(Serialize)]
pub(super) struct Envelope<'a> {
    pub r#type: &'a str,
    pub id: &'a str,
    pub network: &'a str,
    pub chain_id: u64,
    pub store: &'a str,
    #[serde(flatten)]
    pub content: Content<'a>,
}

/// The lists' items are serialized beforehand, since their sizes decide where a message is cut.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Content<'a> {
    Events {
        store_from: BlockNumber,
        epoch: u64,
        block_number: BlockNumber,
        block_hash: BlockHash,
        block_time: Option<String>,
        events: Vec<&'a RawValue>,
    },
    Reorg {
        epoch: u64,
        fork_block: BlockNumber,
        depth: u64,
        source: &'a str,
        orphaned_blocks: Vec<&'a RawValue>,
        invalidated_tx_hashes: Vec<&'a RawValue>,
    },
    Finalized {
        store_from: BlockNumber,
        epoch: u64,
        block_number: BlockNumber,
        block_hash: BlockHash,
    },
}

#[derive(Serialize)]
pub(super) struct Orphan {
    pub block_number: BlockNumber,
    pub block_hash: BlockHash,
}

#[derive(Deserialize)]
pub(super) struct Subject {
    pub block_number: BlockNumber,
    pub epoch: u64,
}
