//! Messages, their ids, and cutting them to size.

use std::time::{Duration, UNIX_EPOCH};

use alloy_primitives::{hex, keccak256};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    StoreName, StoredBlock,
    wire::{Content, Envelope, Orphan, Subject},
};
use crate::{BlockNumber, BlockRef, ChainId, ColumnType, Epoch, Name, Reorg, Row};

/// What a message takes besides its lists, with the longest name and chain id, and other numbers of
/// 13 digits. It decides where parts are cut, and so their ids: it can't change.
const ENVELOPE_BYTES: usize = 400;
/// The year 10000, which RFC 3339 can't write.
const END_OF_TIME: u64 = 253_402_300_800;

/// A message's `type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageKind {
    /// Events of one block.
    Events,
    /// A retraction.
    Reorg,
    /// Blocks have become final.
    Finalized,
}

impl MessageKind {
    /// The value of `type`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Events => "events",
            Self::Reorg => "reorg",
            Self::Finalized => "finalized",
        }
    }
}

/// One webhook call, or one broker record.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The same whenever this message is sent again: 32 hex digits.
    pub id: String,
    /// Its `type`.
    pub kind: MessageKind,
    /// Its network, within which order matters.
    pub network: Name,
    /// The whole message, as JSON.
    pub body: String,
}

impl Message {
    /// A message to test a sink with. prism makes the real ones.
    pub fn new(
        id: impl Into<String>,
        kind: MessageKind,
        network: Name,
        body: impl Into<String>,
    ) -> Self {
        Self { id: id.into(), kind, network, body: body.into() }
    }

    /// The block that it is about, with that block's epoch. A reorg has none.
    #[doc(hidden)]
    pub fn block(&self) -> Option<(BlockNumber, Epoch)> {
        let Subject { block_number, epoch } = serde_json::from_str(&self.body).ok()?;
        Some((block_number, Epoch(epoch)))
    }
}

/// What an `on_reorg` callback is told.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ReorgNotice {
    /// The network.
    pub network: Name,
    /// Its chain.
    pub chain_id: ChainId,
    /// The rollback.
    pub reorg: Reorg,
    /// The reorg message, whole, as JSON.
    pub message: String,
}

impl ReorgNotice {
    /// A notice to test a callback with. prism makes the real ones.
    pub fn new(network: Name, chain_id: ChainId, reorg: Reorg) -> Self {
        Composer::new(network, chain_id).notice(reorg)
    }
}

/// Writes one stream's messages about one network.
#[derive(Debug, Clone)]
pub struct Composer {
    /// Whatever else sets these ids apart: the store, the stream and its replay count.
    pub scope: String,
    /// The store that the messages come from.
    pub store: StoreName,
    /// The first block that the stream sends in the name of that store.
    pub store_from: BlockNumber,
    /// The network.
    pub network: Name,
    /// Its chain.
    pub chain_id: ChainId,
    /// The size limit of a body.
    pub max_bytes: usize,
}

/// A time as RFC 3339, if it can be written so.
pub fn format_time(timestamp: Option<u64>) -> Option<String> {
    let seconds = timestamp.filter(|seconds| *seconds < END_OF_TIME)?;
    Some(humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds)).to_string())
}

impl Composer {
    /// One with no scope and no size limit, for the earliest store.
    pub fn new(network: Name, chain_id: ChainId) -> Self {
        let (scope, store) = <_>::default();
        Self { scope, store, store_from: 0, network, chain_id, max_bytes: usize::MAX }
    }

    /// The events of `block` that are `wanted`, in as many parts as it takes.
    ///
    /// Parts are cut before filtering, so a watchlist that changes between two attempts can't
    /// move an event into a part whose id the consumer has already seen.
    pub fn events(&self, block: &StoredBlock, wanted: impl Fn(&Row) -> bool) -> Vec<Message> {
        let StoredBlock { epoch, content: block } = block;
        if !block.rows.iter().any(&wanted) {
            return Vec::new();
        }
        let BlockRef { number: block_number, hash: block_hash } = block.id;
        let key = |row: &Row| row.key(self.chain_id, block_number);
        let rendered: Vec<_> = block.rows.iter().map(|it| (it, self.render(it, key(it)))).collect();
        let part = |part: &[(&Row, Box<RawValue>)]| {
            let (first, last) = (key(part.first()?.0), key(part.last()?.0));
            let subject = format!("{block_hash} {epoch} {first} {last} {}", part.len());
            let kept = part.iter().filter(|(row, _)| wanted(row)).map(|(_, json)| &**json);
            let content = Content::Events {
                store_from: self.store_from,
                epoch: epoch.0,
                block_number,
                block_hash,
                block_time: format_time(block.timestamp),
                events: Some(kept.collect::<Vec<_>>()).filter(|kept| !kept.is_empty())?,
            };
            Some(self.message(MessageKind::Events, &subject, content))
        };
        self.cut(&rendered).into_iter().filter_map(part).collect()
    }

    /// A reorg, in as many parts as it takes. Each part is enough to retract by.
    pub fn reorg(&self, reorg: &Reorg) -> Vec<Message> {
        let orphan = |it: &BlockRef| raw(&Orphan { block_number: it.number, block_hash: it.hash });
        let blocks = reorg.orphaned_blocks.iter().map(|block| (true, orphan(block)));
        let transactions = reorg.invalidated_tx_hashes.iter().map(|hash| (false, raw(hash)));
        let (items, mut offset) = (Vec::from_iter(blocks.chain(transactions)), 0);
        let part = |part: &[(bool, Box<RawValue>)]| {
            let list = |of_blocks| {
                part.iter().filter(|item| item.0 == of_blocks).map(|item| &*item.1).collect()
            };
            let subject = format!("{} {offset} {}", reorg.epoch, part.len());
            offset += part.len();
            let content = Content::Reorg {
                epoch: reorg.epoch.0,
                fork_block: reorg.fork_block,
                depth: reorg.depth(),
                source: reorg.source.as_str(),
                orphaned_blocks: list(true),
                invalidated_tx_hashes: list(false),
            };
            self.message(MessageKind::Reorg, &subject, content)
        };
        self.cut(&items).into_iter().map(part).collect()
    }

    /// Says that `block`, stored in `epoch`, and all below it are final.
    pub fn finalized(&self, block: BlockRef, Epoch(epoch): Epoch) -> Message {
        let (store_from, block_number, block_hash) = (self.store_from, block.number, block.hash);
        let content = Content::Finalized { store_from, epoch, block_number, block_hash };
        self.message(MessageKind::Finalized, &format!("{block_hash} {epoch}"), content)
    }

    /// A reorg for the callbacks, which have no size limit.
    pub fn notice(&self, reorg: Reorg) -> ReorgNotice {
        let message =
            Self { max_bytes: usize::MAX, ..self.clone() }.reorg(&reorg).swap_remove(0).body;
        ReorgNotice { network: self.network.clone(), chain_id: self.chain_id, reorg, message }
    }

    fn room(&self) -> usize {
        self.max_bytes.saturating_sub(ENVELOPE_BYTES)
    }

    /// Anyone can put a huge input on the chain, and that must not block a stream for ever.
    fn render(&self, row: &Row, key: String) -> Box<RawValue> {
        let mut json = Value::Object(row.fields());
        (json["kind"], json["key"]) = (row.kind().into(), key.into());
        let (whole, mut columns) = (raw(&json), row.table.columns.iter());
        let unbounded = match row.table.contract() {
            Some(_) => Some("args"),
            None => columns.find(|it| it.kind == ColumnType::Bytes).map(|it| it.name.as_str()),
        };
        let Some(field) = unbounded.filter(|_| whole.get().len() > self.room()) else {
            return whole;
        };
        (json[field], json["omitted"]) = (Value::Null, json!([field]));
        raw(&json)
    }

    /// Runs of `items` that each fit a message; at least one run.
    fn cut<'a, T>(&self, items: &'a [(T, Box<RawValue>)]) -> Vec<&'a [(T, Box<RawValue>)]> {
        let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (at, (_, json)) in items.iter().enumerate() {
            if at > start && bytes + json.get().len() > self.room() {
                parts.push(&items[start..at]);
                (start, bytes) = (at, 0);
            }
            bytes += json.get().len() + 1;
        }
        parts.push(&items[start..]);
        parts
    }

    fn message(&self, kind: MessageKind, subject: &str, content: Content) -> Message {
        let Self { scope, store, network, chain_id: ChainId(chain_id), .. } = self;
        let identity = format!("{scope} {chain_id} {} {subject}", kind.as_str());
        let id = hex::encode(&keccak256(identity)[..16]);
        let envelope = Envelope {
            r#type: kind.as_str(),
            id: &id,
            network: network.as_str(),
            chain_id: *chain_id,
            store: &store.0,
            content,
        };
        let body = Box::<str>::from(raw(&envelope)).into();
        Message { id, kind, network: network.clone(), body }
    }
}

fn raw(value: &impl serde::Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("every key is text")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{B256, RAW_LOGS, TableBlock};

    #[test]
    fn the_longest_envelope_fits_its_room() {
        let (number, network) = (10u64.pow(13) - 1, "n".repeat(64).parse().unwrap());
        let composer =
            Composer { store_from: number, ..Composer::new(network, ChainId(i64::MAX as u64)) };
        let rows = vec![Row { table: RAW_LOGS.clone(), cells: Vec::new() }];
        let block =
            TableBlock { id: BlockRef { number, hash: B256::ZERO }, timestamp: Some(1), rows };
        let body =
            composer.events(&StoredBlock::new(Epoch(number), block), |_| true).remove(0).body;
        let envelope = body.find('[').unwrap() + "[]}".len();
        assert!(envelope <= ENVELOPE_BYTES, "{envelope}");
    }
}
