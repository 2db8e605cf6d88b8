//! Each kind of addition, on what the first release wrote.

use prism_testkit::SimNode;
use sqlx::{Connection, PgConnection, raw_sql};

use super::chain::{self, CHILD, COIN};
use crate::{project::Project, support::TestDatabase};

const TRANSFER: &str =
    "events: event Transfer(address indexed from, address indexed to, uint256 value)";
const COMPARED: [&str; 11] = [
    "blocks",
    "transactions",
    "failed_transactions",
    "large_transfers",
    "token_transfers",
    "logs",
    "accounts",
    "events.coin_transfer",
    "events.pool_transfer",
    "factory_children",
    "coverage",
];

/// What the first release would have stored with `start_block: 5`, and without `logs` and `accounts`.
const NARROWED: &str = "
    UPDATE public.networks SET start_block = 5, indexed_tables = '{transactions,token_transfers}';
    UPDATE public.contracts SET start_block = 5;
    TRUNCATE public.logs, public.accounts;
    DELETE FROM public.blocks WHERE block_number < 5;
    DELETE FROM public.transactions WHERE block_number < 5;
    DELETE FROM public.failed_transactions WHERE block_number < 5;
    DELETE FROM public.large_transfers WHERE block_number < 5;
    DELETE FROM public.token_transfers WHERE block_number < 5;
    DELETE FROM events.coin_transfer WHERE block_number < 5;
    DELETE FROM public.factory_children WHERE block_number < 5;
    DELETE FROM events.pool_transfer WHERE contract_address NOT IN (SELECT address FROM public.factory_children);";

async fn as_released(changes: &'static str) -> TestDatabase {
    let db = TestDatabase::new().await;
    let mut connection = PgConnection::connect(&db.url).await.unwrap();
    for statements in [include_str!("database.sql"), changes] {
        raw_sql(statements).execute(&mut connection).await.unwrap();
    }
    db
}

/// The kept config without its streams, up to the last stored block.
fn config(node: &SimNode) -> String {
    let (config, _) = include_str!("prism.yaml").split_once("streams:").unwrap();
    config.replace("${RPC_URL}", &format!("{}\n    end_block: 12", node.url()))
}

async fn run(db: &TestDatabase, config: &str) -> String {
    let project = Project::new(db);
    project.write("prism.yaml", config);
    project.run("check", 0).await;
    project.run("run", 0).await.log()
}

async fn assert_as_if_fresh(db: &TestDatabase, config: &str, new_tables: &[&str]) {
    let (fresh, tables) = (TestDatabase::new().await, [&COMPARED, new_tables].concat());
    run(&fresh, config).await;
    let expected = fresh.dump(31337, &tables).await;
    assert_eq!(expected.0.len(), tables.len(), "a table has no rows");
    assert_eq!(db.dump(31337, &tables).await.difference_from(&expected), None);
}

#[tokio::test]
async fn contracts_and_the_threshold_may_grow_with_the_upgrade_itself() {
    let (db, node) = (as_released("").await, SimNode::start(chain::as_stored()).await.unwrap());
    let (mut other, factory) = (chain::as_stored(), "0x2222222222222222222222222222222222222222");
    other.chain_id = 7;
    let other = SimNode::start(other).await.unwrap();
    let more_events =
        format!("{}, 'Created(address indexed child)']", TRANSFER.replace(": ", ": ['") + "'");
    let config = config(&node)
        .replace(&format!("address: {COIN}"), &format!("address: [{COIN}, {CHILD}, {factory}]\n    networks: {{ test: , other: }}"))
        .replace(&format!("      address: {factory}"), &format!("      address: [{factory}, {COIN}]"))
        .replace("name: Pool", "name: Pool\n    network: test")
        .replacen(TRANSFER, &more_events, 1)
        .replace("contracts:", &format!(
            "    large_transfer_threshold: 0.25 ether
  - {{ name: other, rpc: {}, start_block: 0, end_block: 12 }}
contracts:
  - {{ name: All, network: test, events: 'Transfer(address indexed a, address indexed b, uint c)' }}",
            other.url()
        ));
    run(&db, &config).await;
    assert_as_if_fresh(&db, &config, &["events.coin_created", "events.all_transfer"]).await;
    let by_chain = "SELECT count(DISTINCT rows) || ' ' || count(*) FROM (SELECT count(*) AS rows FROM events.coin_transfer GROUP BY chain_id) t";
    assert_eq!(db.text(by_chain).await, "1 2");
}

#[tokio::test]
async fn an_address_that_has_rows_may_not_go_with_the_upgrade() {
    let (db, node) = (as_released("").await, SimNode::start(chain::as_stored()).await.unwrap());
    let project = Project::new(&db);
    project.write("prism.yaml", config(&node).replace(&COIN.to_string(), &CHILD.to_string()));
    project.run("run", 2).await.assert_logged(&format!("the address {COIN} is gone"));
}

#[tokio::test]
async fn a_start_that_was_ignored_fills_nothing_until_it_changes() {
    let (db, node) =
        (as_released(NARROWED).await, SimNode::start(chain::as_stored()).await.unwrap());
    let ignored = config(&node).replace("start_block: 0", "start_block: 1");
    for _ in 0..2 {
        assert!(run(&db, &ignored).await.contains("unchanged since the upgrade"));
        assert_eq!(db.text("SELECT count(*) FROM coverage WHERE first_block = 5").await, "9");
    }
    run(&db, &config(&node)).await;
    assert_as_if_fresh(&db, &config(&node), &[]).await;
}
