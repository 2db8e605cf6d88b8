//! A database that the first release wrote, which every later one has to open and go on from.

mod additions;
mod chain;

use std::collections::BTreeSet;

use chain::{CHILD, COIN, CUSTOMER, LAST_CHILD, mine};
use prism_domain::Address;
use prism_testkit::{Row, SimNode, Tables};
use sqlx::{Connection, PgConnection, raw_sql};

use crate::{
    project::Project,
    servers::{Receiver, SECRET},
    support::{TestDatabase, eventually},
};

const BY_BLOCK: [&str; 6] =
    ["blocks", "transactions", "failed_transactions", "large_transfers", "token_transfers", "logs"];
const STREAMED: [&str; 3] = ["token_transfers", "events.coin_transfer", "events.pool_transfer"];

fn project(db: &TestDatabase, node: &SimNode, [transfers, deposits]: [&Receiver; 2]) -> Project {
    let project = Project::new(db);
    project.write("prism.yaml", include_str!("prism.yaml"));
    let variables = format!(
        "RPC_URL={}\nTRANSFERS_URL={}\nDEPOSITS_URL={}\nWEBHOOK_SECRET={SECRET}\n",
        node.url(),
        transfers.url,
        deposits.url
    );
    project.write(".env", variables);
    project
}

async fn receiver_that_had(messages: &str) -> Receiver {
    let receiver = Receiver::start().await;
    messages.lines().for_each(|message| receiver.inbox().consumer.receive(message));
    receiver
}

/// The rows of `tables` that are `wanted`.
fn only(tables: &Tables, wanted: impl Fn(&str, &Row) -> bool) -> Tables {
    let mut chosen = Tables::default();
    for (table, rows) in &tables.0 {
        let rows = rows.iter().filter(|row| wanted(table, row));
        rows.for_each(|row| chosen.insert(table, row.clone()));
    }
    chosen
}

fn height(row: &Row) -> u64 {
    row["block_number"].parse().unwrap()
}

/// The blocks whose message arrived more than once.
fn repeated(receiver: &Receiver) -> Vec<u64> {
    let (inbox, mut ids) = (receiver.inbox(), BTreeSet::new());
    let repeats = inbox.consumer.received.iter().filter(|it| !ids.insert(it["id"].to_string()));
    repeats.map(|message| message["block_number"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn its_database_opens_whole_and_goes_on() {
    let (db, node) = (TestDatabase::new().await, SimNode::start(chain::as_stored()).await.unwrap());
    // Apart from the pool, since a dump changes its session's settings.
    let mut connection = PgConnection::connect(&db.url).await.unwrap();
    raw_sql(include_str!("database.sql")).execute(&mut connection).await.unwrap();
    let transfers = receiver_that_had(include_str!("transfers.jsonl")).await;
    let deposits = receiver_that_had(include_str!("deposits.jsonl")).await;
    let project = project(&db, &node, [&transfers, &deposits]);
    let chain_id = node.chain().chain_id;
    let blocks_with_events_of = async |table: &str, emitter: Address| {
        let rows = db.dump(chain_id, &[table]).await;
        let rows = rows.rows(table).filter(|row| row["contract_address"].parse() == Ok(emitter));
        rows.map(height).collect::<BTreeSet<_>>()
    };

    project.run("migrate", 0).await;
    assert!(project.run("verify", 0).await.stdout().contains("blocks 0 to 12 equal"));
    assert_eq!(blocks_with_events_of(STREAMED[2], LAST_CHILD).await, [12].into());
    let covered = "SELECT count(*) || ' ' || min(last_block) FROM coverage WHERE first_block = 0";
    assert_eq!(db.text(covered).await, "9 12", "six tables, `accounts` and two contracts");

    // The chain forks while prism is away, and again while it runs.
    node.update(|chain| {
        chain.fork(2);
        mine(chain, 4, None);
    });
    let mut prism = project.start("run");
    db.await_head(&node.chain()).await;
    node.update(|chain| {
        chain.fork(1);
        mine(chain, 5, None);
        chain.finalized = Some(16);
    });
    db.await_head(&node.chain()).await;
    db.await_text("SELECT min(next_block) FROM contracts", 19).await;

    let new_rows = only(&db.dump(chain_id, &BY_BLOCK).await, |_, row| height(row) > 10);
    let expected = Tables::expected(&node.chain().blocks()[11..]).only(&BY_BLOCK);
    assert_eq!(new_rows.difference_from(&expected), None);
    assert_eq!(blocks_with_events_of(STREAMED[1], COIN).await, (1..=18).collect());
    assert_eq!(blocks_with_events_of(STREAMED[2], CHILD).await, (1..=18).collect());
    assert_eq!(blocks_with_events_of(STREAMED[2], LAST_CHILD).await, [].into());
    assert_eq!(db.reorgs().await, "parent_hash:5+2 parent_hash:10+1 startup:10+2 parent_hash:13+1");

    let streamed = db.dump(chain_id, &STREAMED).await;
    let final_deposits = only(&streamed, |table, row| {
        table == STREAMED[0] && row["to_address"].parse() == Ok(CUSTOMER) && height(row) <= 16
    });
    assert_eq!(final_deposits.rows(STREAMED[0]).count(), 8 * 3);
    for (receiver, expected) in [(&transfers, streamed), (&deposits, final_deposits)] {
        eventually("the consumer had the rows of the tables", async || {
            receiver.inbox().consumer.tables() == expected
        })
        .await;
    }
    prism.stop().await;
    assert_eq!(transfers.inbox().consumer.of_type("reorg").len(), 4);
    assert_eq!(
        repeated(&transfers),
        [9],
        "only the unacknowledged message came again, with its id"
    );
    assert_eq!(repeated(&deposits), [0; 0]);
    assert!(project.run("verify", 0).await.stdout().contains("blocks 0 to 18 equal"));
}
