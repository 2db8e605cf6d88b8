use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use alloy_dyn_abi::DynSolValue;
use async_trait::async_trait;
use prism_infra_csv::CsvSink;
use prism_testkit::{Destination, SimEvent, SimTx, check_sink};
use serde_json::{Value, json};

use super::options;
use crate::{
    project::{Project, node},
    support::TestDatabase,
};

fn rows(file: &Path) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(file)
        .map_or(Vec::new(), |mut reader| reader.deserialize().map(Result::unwrap).collect())
}

struct Folder(PathBuf);

#[async_trait(?Send)]
impl Destination for Folder {
    async fn set_down(&mut self, down: bool) {
        let (network, aside) = (self.0.join("test"), self.0.join("aside"));
        if down {
            fs::rename(&network, aside)
                .and_then(|()| fs::write(network, "a file is in the way"))
                .unwrap();
        } else {
            fs::remove_file(&network).and_then(|()| fs::rename(aside, network)).unwrap();
        }
    }

    /// Across files, a reorg comes before the events of its epoch.
    async fn received(&mut self) -> Vec<Value> {
        let mut all = [
            rows(&self.0.join("test/invalidations.csv")),
            rows(&self.0.join("test/transaction.csv")),
        ]
        .concat();
        all.sort_by_cached_key(|row| row["epoch"].clone());
        let message = |rows: &[HashMap<String, String>]| {
            let (events, retractions): (Vec<_>, Vec<_>) =
                rows.iter().partition(|row| row.contains_key("key"));
            let hashes: Vec<_> = retractions
                .iter()
                .map(|row| &row["tx_hash"])
                .filter(|hash| !hash.is_empty())
                .collect();
            json!({ "id": rows[0]["message_id"], "events": events, "invalidated_tx_hashes": hashes })
        };
        all.chunk_by(|a, b| a["message_id"] == b["message_id"]).map(message).collect()
    }
}

#[tokio::test]
async fn keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    check_sink(
        &CsvSink::new(options(json!({ "path": "out" })), folder.path()),
        &mut Folder(folder.path().join("out")),
    )
    .await;
}

#[tokio::test]
async fn text_from_the_chain_starts_no_cell_and_no_line() {
    let (db, node, text) = (TestDatabase::new().await, node(0).await, "=1+1\n=2+2;=3+3,\"=4+4\t@5");
    let (topics, data) = (
        vec![alloy_primitives::keccak256("Named(string)")],
        DynSolValue::from(text.to_owned()).abi_encode().into(),
    );
    node.update(|chain| {
        chain.mine_block(vec![SimTx {
            events: vec![SimEvent::Other { address: <_>::default(), topics, data }],
            ..<_>::default()
        }])
    });
    let project = Project::following(
        &db,
        &node,
        "end_block: 1",
        "contracts: { name: C, events: 'Named(string name)' }\nstreams: { type: csv, path: out }",
    );
    project.run("run", 0).await;

    let file = project.path().join("out/test/contract_event.csv");
    assert_eq!(rows(&file)[0]["args"].parse::<Value>().unwrap(), json!({ "name": text }));
    assert!(
        rows(&file)[0].values().all(
            |cell| !cell.starts_with(['=', '+', '-', '@']) && !cell.contains(['\n', '\t', ';'])
        )
    );
}

#[tokio::test]
async fn a_sender_is_kept_whichever_contract_comes_first() {
    let (db, node) = (TestDatabase::new().await, node(10).await);
    let event = "'Transfer(address indexed from, address indexed to, uint256 value)'";
    let sections = format!(
        "contracts: [{{ name: A, events: {event} }}, {{ name: B, events: {event}, with_sender: true }}]\n\
         streams: {{ type: csv, path: out }}"
    );
    let project = Project::following(&db, &node, "end_block: 10", &sections);
    project.run("run", 0).await;
    let rows = rows(&project.path().join("out/test/contract_event.csv"));
    assert!(rows.len() > 1 && rows[0]["contract"] == "A");
    assert!(rows.iter().all(|row| row["tx_from"].is_empty() == (row["contract"] == "A")));
}
