//! Blocks as real nodes returned them, from the folder that `PRISM_RECORDED_CHAINS` names.
//!
//! Each case is a folder with `case.json` and `blocks.jsonl.gz`; docs/testing.md has the format.

use std::{fs, io::BufRead, path::Path};

use flate2::read::GzDecoder;
use prism_domain::ports::{ChainSource, SourceFault};
use prism_infra_rpc::{Integrity, RpcConfig, RpcSource};
use prism_testkit::{SimChain, SimNode};
use serde_json::Value;

use crate::{project::Project, support::TestDatabase};

struct Case {
    name: String,
    facts: Value,
    node: SimNode,
}

async fn cases() -> Vec<Case> {
    let root = std::env::var("PRISM_RECORDED_CHAINS")
        .expect("PRISM_RECORDED_CHAINS names the folder of cases");
    let mut cases = Vec::new();
    for folder in
        fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
    {
        cases.push(load(&folder).await);
    }
    assert!(cases.len() >= 48, "only {} cases were found", cases.len());
    cases
}

async fn load(folder: &Path) -> Case {
    let facts: Value =
        serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
    let lines = std::io::BufReader::new(GzDecoder::new(
        fs::File::open(folder.join("blocks.jsonl.gz")).unwrap(),
    ))
    .lines();
    let blocks = lines.map(|line| {
        let mut line: Value = serde_json::from_str(&line.unwrap()).unwrap();
        (line["block"].take(), line["receipts"].take())
    });
    let node = SimNode::start(SimChain::recorded(facts["chain_id"].as_u64().unwrap(), blocks))
        .await
        .unwrap();
    Case { name: folder.file_name().unwrap().to_string_lossy().into(), facts, node }
}

#[tokio::test]
#[ignore = "needs PRISM_RECORDED_CHAINS; `cargo xtask test` runs it"]
async fn every_case_gives_its_totals() {
    let db = TestDatabase::new().await;
    for Case { name, facts, node } in cases().await {
        db.execute("DROP SCHEMA IF EXISTS public, events CASCADE; CREATE SCHEMA public").await;
        let (first, last) = (&facts["first_block"], &facts["last_block"]);
        let settings = format!(
            "start_block: {first}, end_block: {last}, index: [transactions, token_transfers, accounts, logs]"
        );
        let project = Project::following(&db, &node, &settings, "");
        project.run("run", 0).await;
        project.run("verify", 0).await;

        for (total, expected) in facts["expected"].as_object().unwrap() {
            let select = match total.as_str() {
                "transactions" | "logs" => format!("SELECT count(*) FROM {total}"),
                "failed" => "SELECT count(*) FROM failed_transactions".into(),
                "value_sum" => "SELECT coalesce(sum(value), 0) FROM transactions".into(),
                "erc20_sum" => {
                    "SELECT coalesce(sum(amount), 0) FROM token_transfers WHERE standard = 'erc20'"
                        .into()
                }
                "erc20" | "erc721" | "erc1155" => {
                    format!("SELECT count(*) FROM token_transfers WHERE standard = '{total}'")
                }
                other => panic!("{name} expects `{other}`, which this test doesn't know"),
            };
            assert_eq!(
                db.text(&select).await,
                expected.to_string().trim_matches('"'),
                "{name}: {total}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs PRISM_RECORDED_CHAINS; `cargo xtask test` runs it"]
async fn proof_holds_wherever_the_root_is_known_to_recompute() {
    for Case { name, facts, node } in cases().await {
        let mut config =
            RpcConfig::new(vec![node.url().parse::<prism_domain::SecretUrl>().unwrap().into()]);
        config.integrity = Some(Integrity::Proof);
        let source = RpcSource::new(&config).unwrap();
        let recomputes = facts["notes"].as_str().unwrap().contains("receiptsRoot recomputes");
        for block in node.chain().blocks() {
            match source.block(block.number).await.map_err(|error| error.fault) {
                Ok(_) => assert!(recomputes, "{name} was accepted"),
                Err(SourceFault::Inconsistent(why)) => {
                    assert!(!recomputes && why.contains("receiptsRoot"), "{name}: {why}")
                }
                Err(fault) => panic!("{name}: {fault}"),
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs PRISM_RECORDED_CHAINS; `cargo xtask test` runs it"]
async fn an_any_address_transfer_contract_equals_the_erc20_transfers_in_both_modes() {
    let db = TestDatabase::new().await;
    let contract = "contracts: { name: Erc20, events: 'event Transfer(address indexed from, address indexed to, uint256 value)' }";
    let rows = |columns: &str, source: &str| {
        format!(
            "SELECT string_agg((block_number, block_time, tx_index, tx_hash, log_index, {columns})::text, '' ORDER BY block_number, tx_index, log_index) FROM {source}"
        )
    };
    let mut compared = 0;
    for Case { name, facts, node } in cases().await {
        let mut transfers = None;
        for index in ["[token_transfers]", "[]"] {
            db.execute("DROP SCHEMA IF EXISTS public, events CASCADE; CREATE SCHEMA public").await;
            let settings = format!(
                "start_block: {}, end_block: {}, index: {index}",
                facts["first_block"], facts["last_block"]
            );
            Project::following(&db, &node, &settings, contract).run("run", 0).await;
            let built_in = db
                .text(&rows(
                    "token_address, from_address, to_address, amount",
                    "token_transfers WHERE standard = 'erc20'",
                ))
                .await;
            let events = db
                .text(&rows(r#"contract_address, "from", "to", value"#, "events.erc20_transfer"))
                .await;
            assert_eq!(events, *transfers.get_or_insert(built_in), "{name} with {index}");
            compared += events.len();
        }
    }
    assert!(compared > 100_000);
}
