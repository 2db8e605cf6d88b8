//! Messages, their ids, and cutting them to size.

use std::time::{Duration, UNIX_EPOCH};

use alloy_primitives::{hex, keccak256};
use serde_json::{Value, json};

use super::{Event, StoreName, StoredBlock};
use crate::{BlockNumber, BlockRef, ChainId, Epoch, Name, Reorg};

/// What a message takes besides its lists, with the longest name and chain id, and other numbers of
/// 13 digits. It decides where parts are cut, and so their ids: it can't change.
const ENVELOPE_BYTES: usize = 400;
/// The fields that can make a single event too large.
const UNBOUNDED_FIELDS: [&str; 3] = ["input", "data", "args"];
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

/// Which of a reorg's lists an item belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Retracted {
    Block,
    Transaction,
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
    pub fn events(
        &self,
        block: &StoredBlock,
        events: &[Event],
        wanted: impl Fn(&Event) -> bool,
    ) -> Vec<Message> {
        if !events.iter().any(&wanted) {
            return Vec::new();
        }
        let header = &block.rows.header;
        let key = |event: &Event| event.key(self.chain_id, header.number);
        let rendered: Vec<_> =
            events.iter().map(|event| (event, self.render(event, key(event)))).collect();
        let part = |part: &[(&Event, String)]| {
            let kept: Vec<_> = part
                .iter()
                .filter(|(event, _)| wanted(event))
                .map(|(_, json)| json.as_str())
                .collect();
            let subject = format!(
                "{} {} {} {} {}",
                header.hash,
                block.epoch,
                key(part.first()?.0),
                key(part.last()?.0),
                part.len()
            );
            let fields = format!(
                r#""store_from":{},"epoch":{},"block_number":{},"block_hash":"{}","block_time":{},"events":[{}]"#,
                self.store_from,
                block.epoch,
                header.number,
                header.hash,
                json!(format_time(header.timestamp)),
                kept.join(","),
            );
            (!kept.is_empty()).then(|| self.message(MessageKind::Events, &subject, &fields))
        };
        self.cut(&rendered).into_iter().filter_map(part).collect()
    }

    /// A reorg, in as many parts as it takes. Each part is enough to retract by.
    pub fn reorg(&self, reorg: &Reorg) -> Vec<Message> {
        let blocks = reorg.orphaned_blocks.iter().map(|block| {
            (
                Retracted::Block,
                format!(r#"{{"block_number":{},"block_hash":"{}"}}"#, block.number, block.hash),
            )
        });
        let items: Vec<_> = blocks
            .chain(
                reorg
                    .invalidated_tx_hashes
                    .iter()
                    .map(|hash| (Retracted::Transaction, format!("\"{hash}\""))),
            )
            .collect();
        let mut offset = 0;
        let part = |part: &[(Retracted, String)]| {
            let list = |kind| {
                part.iter()
                    .filter(|item| item.0 == kind)
                    .map(|item| item.1.as_str())
                    .collect::<Vec<_>>()
                    .join(",")
            };
            let subject = format!("{} {offset} {}", reorg.epoch, part.len());
            offset += part.len();
            let fields = format!(
                r#""epoch":{},"fork_block":{},"depth":{},"source":"{}","orphaned_blocks":[{}],"invalidated_tx_hashes":[{}]"#,
                reorg.epoch,
                reorg.fork_block,
                reorg.depth(),
                reorg.source,
                list(Retracted::Block),
                list(Retracted::Transaction),
            );
            self.message(MessageKind::Reorg, &subject, &fields)
        };
        self.cut(&items).into_iter().map(part).collect()
    }

    /// Says that `block`, stored in `epoch`, and all below it are final.
    pub fn finalized(&self, block: BlockRef, epoch: Epoch) -> Message {
        let fields = format!(
            r#""store_from":{},"epoch":{epoch},"block_number":{},"block_hash":"{}""#,
            self.store_from, block.number, block.hash
        );
        self.message(MessageKind::Finalized, &format!("{} {epoch}", block.hash), &fields)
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
    fn render(&self, event: &Event, key: String) -> String {
        let mut json = Value::Object(event.fields());
        (json["kind"], json["key"]) = (event.kind().into(), key.into());
        let whole = json.to_string();
        match UNBOUNDED_FIELDS.into_iter().find(|field| json.get(field).is_some()) {
            Some(field) if whole.len() > self.room() => {
                (json[field], json["omitted"]) = (Value::Null, json!([field]));
                json.to_string()
            }
            _ => whole,
        }
    }

    /// Runs of `items` that each fit a message; at least one run.
    fn cut<'a, T>(&self, items: &'a [(T, String)]) -> Vec<&'a [(T, String)]> {
        let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (at, (_, json)) in items.iter().enumerate() {
            if at > start && bytes + json.len() > self.room() {
                parts.push(&items[start..at]);
                (start, bytes) = (at, 0);
            }
            bytes += json.len() + 1;
        }
        parts.push(&items[start..]);
        parts
    }

    /// A name's alphabet needs no escaping in JSON.
    fn message(&self, kind: MessageKind, subject: &str, fields: &str) -> Message {
        let Self { scope, store, network, chain_id, .. } = self;
        let id = hex::encode(
            &keccak256(format!("{scope} {chain_id} {} {subject}", kind.as_str()))[..16],
        );
        let body = format!(
            r#"{{"type":"{}","id":"{id}","network":"{network}","chain_id":{chain_id},"store":"{store}",{fields}}}"#,
            kind.as_str()
        );
        Message { id, kind, network: network.clone(), body }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{B256, BlockRows, Header};

    #[test]
    fn the_longest_envelope_fits_its_room() {
        let (number, network) = (10u64.pow(13) - 1, "n".repeat(64).parse().unwrap());
        let composer =
            Composer { store_from: number, ..Composer::new(network, ChainId(i64::MAX as u64)) };
        let mut header = Header::new(number, B256::ZERO, B256::ZERO);
        header.timestamp = Some(1);
        let rows = BlockRows::new(header);
        let block = StoredBlock { epoch: Epoch(number), has_header: true, rows, events: vec![] };
        let body = composer.events(&block, &Event::all_of(&block), |_| true).remove(0).body;
        let envelope = body.find('[').unwrap() + "[]}".len();
        assert!(envelope <= ENVELOPE_BYTES, "{envelope}");
    }
}
