//! `prism check` against the same providers.

use prism_testkit::{Effect, Fault, SimNode};
use serde_json::Value;

use super::{
    NO_METHOD,
    job::{Job, chain},
};
use crate::{
    project::Project,
    support::{
        TestDatabase,
        provider::{BLOCK_RECEIPTS, LOGS, ONE_RECEIPT, Plan, Provider, Refusal},
    },
};

const REFUSAL: Refusal = Refusal::Call(200, -32000, "no");

/// The number that stands before `words`.
fn number_before(report: &str, words: &str) -> u64 {
    let before = report.split_once(words).unwrap_or_else(|| panic!("no `{words}` in {report}")).0;
    before.split_whitespace().next_back().unwrap().replace(',', "").parse().unwrap()
}

#[tokio::test]
async fn it_names_the_limits_and_is_about_right_on_the_calls() {
    let limited = Plan {
        calls_in_a_batch: Some((3, REFUSAL)),
        blocks_in_a_range: Some((10, REFUSAL)),
        ..Plan::default()
    };
    let without = |method| Plan { missing: vec![(method, NO_METHOD)], ..Plan::default() };
    for (job, length, plan, limits) in [
        (Job::WholeBlocks, 100, Plan::default(), "none"),
        (Job::WholeBlocks, 100, without(BLOCK_RECEIPTS), "each receipt is a call"),
        (Job::Listed(1), 300, without(LOGS), "logs come from each block's receipts"),
        (Job::Anyone, 900, limited, "about 3 calls in a batch; about 10 blocks in a range of logs"),
    ] {
        let (db, node) =
            (TestDatabase::new().await, SimNode::start(chain(1, length)).await.unwrap());
        let (project, provider) = (Project::new(&db), Provider::start(node.url(), plan, 0).await);
        project.write("prism.yaml", job.config(&provider.url, ""));
        let report = project.run("check", 0).await.stdout();
        assert!(report.contains("limits met: ") && report.contains(limits), "{report}");
        // The chain has 7,200 blocks a day.
        assert!((20_000..60_000).contains(&number_before(&report, "a day")), "{report}");

        project.write("prism.yaml", job.config(&provider.url, &format!("end_block: {length}")));
        let before = provider.calls();
        project.run("run", 0).await;
        let (calls, said) = (provider.calls() - before, number_before(&report, "for the backfill"));
        assert!((calls / 2..calls * 2).contains(&said), "it took {calls} calls: {report}");
    }
}

#[tokio::test]
async fn it_fails_for_what_the_job_needs_and_only_for_that() {
    let node = SimNode::start(chain(1, 30)).await.unwrap();
    let project = Project::without_database();
    let check = async |job: Job, missing: &[&'static str], code| {
        let missing = missing.iter().map(|method| (*method, NO_METHOD)).collect();
        let provider = Provider::start(node.url(), Plan { missing, ..Plan::default() }, 0).await;
        project.write("prism.yaml", job.config(&provider.url, ""));
        project.run("check", code).await.stdout()
    };
    let no_receipts = [BLOCK_RECEIPTS, ONE_RECEIPT];
    check(Job::WholeBlocks, &[LOGS], 0).await;
    check(Job::Listed(1), &no_receipts, 0).await;
    let report = check(Job::WholeBlocks, &no_receipts, 1).await;
    assert!(report.contains("can't give block 30: eth_get"), "{report}");
    let report = check(Job::Listed(1), &[LOGS, BLOCK_RECEIPTS, ONE_RECEIPT], 1).await;
    // The genesis block is empty, and needs no receipts.
    assert!(report.contains("can't give the logs of `Coin` from block 1: eth_getLogs"), "{report}");
}

#[tokio::test]
async fn it_finds_a_rule_that_changed_after_the_start_block() {
    let mut chain = chain(1, 30);
    chain.chain_id = 1;
    let node = SimNode::start(chain).await.unwrap();
    let other_gas = Effect::edit(|block: &mut Value| block["gasUsed"] = "0x7".into());
    node.inject(Fault::on("eth_getBlockByNumber", other_gas).with_param("0x1e"));
    let project = Project::without_database();
    project.write("prism.yaml", Job::WholeBlocks.config(&node.url(), ""));
    let report = project.run("check", 1).await.stdout();
    let line = report.split('`').nth_back(1).unwrap();
    assert_eq!(line, "skip_checks: [gas]", "{report}");

    project.write("prism.yaml", Job::WholeBlocks.config(&node.url(), line));
    project.run("check", 0).await;
}
