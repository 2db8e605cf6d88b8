//! Parquet files: from a running prism, from `prism export`, and in the hands of other programs.

mod engines;
mod running;
mod s3;
mod standalone;

use prism_testkit::{SimChain, SimNode, Tables};

use crate::{
    expected_events::Kind,
    project::Project,
    support::lake::{Contents, rows_in},
};

const EXPORT: &str = "exports: { name: lake, url: lake, blocks_per_file: 10 }";
const EVERY_TABLE: &str =
    "index: [transactions, token_transfers, accounts, logs, native_transfers]";

/// A node with traces.
async fn node(head: u64, finalized: u64) -> SimNode {
    let mut chain = SimChain::new(1);
    chain.mine(head);
    (chain.finalized, chain.has_traces) = (Some(finalized), true);
    SimNode::start(chain).await.unwrap()
}

/// One of each kind. `Coin` starts at block 15.
fn contracts() -> String {
    let [coin, any, pool] =
        [Kind::Coin.config("start_block: 15"), Kind::Any.config(""), Kind::Pool.config("")];
    format!("contracts: [{coin}, {any}, {pool}]")
}

/// With no database.
fn project(node: &SimNode, settings: &str, sections: &str) -> Project {
    let project = Project::without_database();
    let network = format!("name: test, rpc: {}, start_block: 0, {settings}", node.url());
    project.write("prism.yaml", format!("networks: {{ {network} }}\n{sections}"));
    project
}

fn contents(project: &Project, folder: &str) -> Contents {
    Contents::read(&project.path().join(folder))
}

/// Every built-in table and those of [`contracts`], up to block `last`.
fn expected(chain: &SimChain, last: u64) -> Tables {
    let mut tables = Tables::traced(chain.blocks());
    tables.0.remove("accounts");
    for (kind, start) in Kind::ALL.into_iter().zip([15, 0, 0]) {
        kind.expect(chain, start..=last, &mut tables);
    }
    rows_in(tables, ..=last)
}

/// How the lake's rows differ from `expected`. What is kept raw is compared with the database.
fn difference(project: &Project, folder: &str, expected: &Tables) -> Option<String> {
    let mut rows = contents(project, folder).rows;
    rows.0.remove("raw_logs");
    rows.difference_from(expected)
}
