//! From messages to cells.

use std::{collections::BTreeMap, path::PathBuf};

use prism_domain::{Message, MessageKind};
use serde_json::Value;

const SENDER: &str = "tx_from";

/// Cells by column, in the order that a new file gets them.
pub(crate) type Row = Vec<(String, String)>;

/// The rows for each file, by its path under the stream's folder.
pub(crate) fn by_file(messages: &[Message]) -> serde_json::Result<BTreeMap<PathBuf, Vec<Row>>> {
    let mut files = BTreeMap::<_, Vec<Row>>::new();
    for message in messages {
        let body: Value = serde_json::from_str(&message.body)?;
        let list = |name: &str| body[name].as_array().into_iter().flatten();
        let field = |column: &&'static str| (*column, &body[column]);
        // Readers may count columns, so these follow `message_id`.
        let trailing: &[&str] = match message.kind {
            MessageKind::Events => &["store", "store_from"],
            MessageKind::Reorg => &["store", "source"],
            _ => &["store", "store_from", "epoch"],
        };
        let mut add = |file: &str, shared: &[&'static str], mut own: Vec<(&str, &Value)>| {
            // All contracts share a file, and only some have senders.
            let sender = own.extract_if(.., |cell| cell.0 == SENDER).last();
            let sender =
                (file == "contract_event").then(|| sender.unwrap_or((SENDER, &Value::Null)));
            let cells = own.into_iter().chain([("message_id", &body["id"])]);
            let (shared, trailing) = (shared.iter().map(field), trailing.iter().map(field));
            let owned = |(column, value): (&str, &Value)| (column.to_owned(), cell(value));
            let row = shared.map(owned).chain(cells.map(owned)).chain(trailing.map(owned));
            let path = PathBuf::from(message.network.as_str()).join(format!("{file}.csv"));
            files.entry(path).or_default().push(row.chain(sender.map(owned)).collect());
        };
        match message.kind {
            MessageKind::Events => {
                for event in list("events") {
                    let shared = ["epoch", "chain_id", "block_number", "block_hash", "block_time"];
                    let own = event
                        .as_object()
                        .into_iter()
                        .flatten()
                        .map(|(column, value)| (column.as_str(), value));
                    let own = own.filter(|(column, _)| {
                        !shared.contains(column) && !matches!(*column, "kind" | "omitted")
                    });
                    add(event["kind"].as_str().unwrap_or_default(), &shared, own.collect());
                }
            }
            MessageKind::Reorg => {
                let blocks = list("orphaned_blocks")
                    .map(|block| [&block["block_number"], &block["block_hash"], &Value::Null]);
                let hashes =
                    list("invalidated_tx_hashes").map(|hash| [&Value::Null, &Value::Null, hash]);
                let mut lines: Vec<_> = blocks.chain(hashes).collect();
                if lines.is_empty() {
                    // A restore names no block, and retracts all the same.
                    lines.push([&Value::Null; 3]);
                }
                for cells in lines {
                    let own = ["block_number", "block_hash", "tx_hash"].into_iter().zip(cells);
                    add(
                        "invalidations",
                        &["epoch", "chain_id", "fork_block", "depth"],
                        own.collect(),
                    );
                }
            }
            _ => {
                add(message.kind.as_str(), &["chain_id", "block_number", "block_hash"], Vec::new())
            }
        }
    }
    Ok(files)
}

/// Text from the chain only ever stands inside the JSON of `args`. That starts with `{`, so no
/// spreadsheet takes it for a formula, and it has no line break. Its `;` is escaped for those
/// spreadsheets that split lines there.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        json => json.to_string().replace(';', r"\u003b"),
    }
}
