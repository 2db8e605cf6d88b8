//! Traces as real nodes returned them, from `traces` and `reth` beside `PRISM_RECORDED_CHAINS`.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use prism_domain::{B256, SecretUrl, U256, internal::BlockRequest, ports::ChainSource};
use prism_infra_rpc::{RpcConfig, RpcSource};
use prism_testkit::{Effect, Fault, SimChain, SimNode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{balances::TRACE_METHODS, project::Project, support::TestDatabase};

const FORMATS: [&str; 2] = ["call_tracer", "trace_block"];
const ROWS: &str = "SELECT string_agg(concat_ws(' ', tx_index, transfer_index, cause, '0x' || encode(from_address, 'hex'),
                    '0x' || encode(to_address, 'hex'), value), ',' ORDER BY tx_index, transfer_index) FROM native_transfers";

fn beside_the_chains(name: &str) -> PathBuf {
    let chains = std::env::var("PRISM_RECORDED_CHAINS");
    Path::new(&chains.expect("PRISM_RECORDED_CHAINS names the folder of cases"))
        .with_file_name(name)
}

fn parse(text: &str) -> Value {
    let mut input = serde_json::Deserializer::from_str(text);
    input.disable_recursion_limit();
    Value::deserialize(&mut input).unwrap()
}

fn lines(file: &Path) -> Option<Vec<Value>> {
    let lines = BufReader::new(GzDecoder::new(File::open(file).ok()?)).lines();
    Some(lines.map(|line| parse(&line.unwrap())).collect())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

async fn serve(chain_id: u64, line: &Value, method: &'static str, trace: &Value) -> SimNode {
    let chain = SimChain::recorded(chain_id, [(line["block"].clone(), line["receipts"].clone())]);
    let node = SimNode::start(chain).await.unwrap();
    node.inject(Fault::on(method, Effect::Result(trace.clone())));
    node
}

/// For a case that has only traces: a block whose transactions are their roots, with no outcomes.
fn block_around(trace: &Value, number: u64) -> Value {
    let hash = trace[0].get("blockHash").cloned().unwrap_or(json!(B256::repeat_byte(1)));
    let roots = list(trace).iter().filter_map(|item| match item.get("action") {
        None => Some((&item["result"], &item["txHash"])),
        Some(action) => (item["type"] != "reward" && list(&item["traceAddress"]).is_empty())
            .then_some((action, &item["transactionHash"])),
    });
    let (mut transactions, mut receipts) = (Vec::new(), Vec::new());
    for (at, (root, tx_hash)) in (0u64..).zip(roots) {
        let tx_hash =
            if tx_hash.is_null() { json!(B256::from(U256::from(at))) } else { tx_hash.clone() };
        let to = if root["type"] == "CREATE" { &Value::Null } else { &root["to"] };
        let index = format!("{at:#x}");
        transactions.push(json!({ "hash": tx_hash, "transactionIndex": index, "from": root["from"], "to": to, "value": root["value"] }));
        receipts.push(json!({ "transactionHash": tx_hash, "transactionIndex": index, "blockHash": hash, "logs": [] }));
    }
    let number = format!("{number:#x}");
    let block = json!({ "number": number, "hash": hash, "parentHash": B256::ZERO, "transactions": transactions });
    json!({ "block": block, "receipts": receipts })
}

/// As `ROWS` spells them.
fn rows(expected: &Value, transactions: usize) -> String {
    let mut by_transaction = BTreeMap::<_, Vec<_>>::new();
    for (group, cause) in [
        ("mints", Some("mint")),
        ("top_level", Some("transaction")),
        ("internal", None),
        ("withdrawals", Some("withdrawal")),
    ] {
        for row in list(&expected[group]) {
            let words = [
                cause.or(row["kind"].as_str()),
                row["from"].as_str(),
                row["to"].as_str(),
                row["value"].as_str(),
            ];
            let tx_index = row["tx_index"].as_u64().unwrap_or(transactions as u64);
            by_transaction
                .entry(tx_index)
                .or_default()
                .push(Vec::from_iter(words.into_iter().flatten()).join(" "));
        }
    }
    let numbered = by_transaction.iter().flat_map(|(tx_index, rows)| {
        rows.iter().enumerate().map(move |(at, row)| format!("{tx_index} {at} {row}"))
    });
    Vec::from_iter(numbered).join(",")
}

#[tokio::test]
#[ignore = "needs PRISM_RECORDED_CHAINS; `cargo xtask test` runs it"]
async fn every_case_gives_its_rows_or_is_rejected() {
    let (db, mut outcomes) = (TestDatabase::new().await, [0, 0]);
    for folder in fs::read_dir(beside_the_chains("traces")).unwrap().map(|it| it.unwrap().path()) {
        let read = |name: &str| {
            fs::read_to_string(folder.join(format!("{name}.json"))).ok().map(|it| parse(&it))
        };
        let Some((facts, expected)) = read("case").zip(read("expected_internal")) else { continue };
        let number = facts["first_block"].as_u64().unwrap();
        for (format, method) in FORMATS.into_iter().zip(TRACE_METHODS) {
            let Some(trace) = read(format) else { continue };
            let recorded = lines(&folder.join("blocks.jsonl.gz")).map(|mut lines| lines.remove(0));
            let line = recorded.unwrap_or_else(|| block_around(&trace, number));
            let node = serve(facts["chain_id"].as_u64().unwrap(), &line, method, &trace).await;
            db.execute("DROP SCHEMA IF EXISTS public, events CASCADE; CREATE SCHEMA public").await;
            let settings =
                format!("start_block: {number}, end_block: {number}, index: [native_transfers]");
            let (project, case) =
                (Project::following(&db, &node, &settings, ""), format!("{folder:?} {format}"));
            eprintln!("{case}");
            let is_bad = expected
                .get("must_reject")
                .or(expected["incomplete"].get(format!("{format}.json")))
                .is_some();
            if is_bad {
                project.start("run").await_log("the trace of").await;
                assert_eq!(db.text("SELECT count(*) FROM blocks").await, "0", "{case}");
            } else {
                project.run("run", 0).await;
                let transactions = list(&line["block"]["transactions"]).len();
                assert_eq!(db.text(ROWS).await, rows(&expected, transactions), "{case}");
            }
            outcomes[usize::from(is_bad)] += 1;
        }
    }
    assert!(outcomes[0] >= 24 && outcomes[1] >= 2, "only {outcomes:?} cases were found");
}

#[tokio::test]
#[ignore = "needs PRISM_RECORDED_CHAINS; `cargo xtask test` runs it"]
async fn anvils_and_reths_replies_give_the_measured_balances_in_both_formats() {
    let files = ["traces/anvil/replies-default", "traces/anvil/replies-shanghai", "reth/replies"];
    let replies = files.map(|file| lines(&beside_the_chains(&format!("{file}.jsonl.gz"))).unwrap());
    assert_eq!(replies.each_ref().map(Vec::len), [25, 24, 10]);
    for (file, line) in
        files.iter().zip(&replies).flat_map(|(file, all)| all.iter().map(move |it| (file, it)))
    {
        let (case, measured) =
            (format!("{file} {}", line["case"]), line["balance_changes"].as_object().unwrap());
        let measured = BTreeMap::from_iter(measured.iter().map(|(account, gain)| {
            (account.clone(), gain.as_str().unwrap().parse::<i64>().unwrap())
        }));
        let mut both = Vec::new();
        for (format, method) in FORMATS.into_iter().zip(TRACE_METHODS) {
            let node = serve(31337, line, method, &line[format]).await;
            let balance =
                |wei: i64| Fault::on("eth_getBalance", Effect::Result(json!(format!("{wei:#x}"))));
            for (account, gain) in &measured {
                let after = json!([account, { "blockHash": line["block"]["hash"] }]);
                node.inject(balance(1000 + gain).when(move |params| *params == after));
            }
            node.inject(balance(1000));
            let source = RpcSource::new(&RpcConfig::new(vec![
                node.url().parse::<SecretUrl>().unwrap().into(),
            ]));
            let request = BlockRequest {
                with_transfers: true,
                ..BlockRequest::plain(node.chain().head().number)
            };
            both.push(source.unwrap().requested_block(request).await.expect(&case).transfers);
        }
        assert_eq!(both[0], both[1], "{case}");

        let mut gains = BTreeMap::<String, i64>::new();
        for transfer in &both[0] {
            *gains.entry(format!("{:#x}", transfer.to)).or_default() += transfer.value.to::<i64>();
            if let Some(from) = transfer.from {
                *gains.entry(format!("{from:#x}")).or_default() -= transfer.value.to::<i64>();
            }
        }
        gains.retain(|account, gain| {
            *gain != 0 && line["block"]["transactions"][0]["from"] != **account
        });
        // What a contract holds when it is deleted is burnt, with no row. It ends with nothing.
        let is_burnt = ["burn", "payTheDead"].iter().any(|name| line["case"] == *name)
            || file.ends_with("shanghai") && case.to_lowercase().contains("toself");
        if is_burnt {
            let mortal = |frame: &&Value| frame["type"] == "suicide";
            let mortal =
                list(&line["trace_block"]).iter().find(mortal).unwrap()["action"]["address"]
                    .as_str()
                    .unwrap();
            gains.remove(mortal);
            gains.extend(measured.get(mortal).map(|gain| (mortal.to_owned(), *gain)));
        }
        // reth's recording has no measure of the contract that `create` makes.
        gains.retain(|account, _| {
            case != "reth/replies \"create\"" || measured.contains_key(account)
        });
        assert_eq!(gains, measured, "{case}");
    }
}
