//! A reindex and a backup, beside a running instance.

use prism_domain::{Address, U256};
use prism_testkit::{SimEvent, SimNode, SimTx, Traffic};
use sqlx::{Connection, PgConnection, raw_sql};

use crate::{
    project::{Project, node},
    support::TestDatabase,
};

const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint256 value)";
const REINDEX: &str = "reindex --contract Coin --yes";
const ROWS: &str = "SELECT count(*) FROM events.coin_transfer";

fn mine(node: &SimNode, events: &[SimEvent]) {
    let transactions = vec![SimTx { events: events.to_vec(), ..SimTx::default() }];
    node.update(|chain| chain.mine_block(transactions));
}

fn paid_by(token: Address) -> SimEvent {
    SimEvent::Erc20 { token, from: token, to: token, amount: U256::from(1) }
}

/// A node with a transfer in each of blocks 1 to 3.
async fn three_transfers() -> SimNode {
    let node = node(0).await;
    (0..3).for_each(|_| mine(&node, &[paid_by(Traffic::token(0))]));
    node
}

fn defining(db: &TestDatabase, node: &SimNode, settings: &str, event: &str) -> Project {
    Project::following(
        db,
        node,
        settings,
        &format!("contracts: {{ name: Coin, events: '{event}' }}"),
    )
}

async fn await_contract(db: &TestDatabase, node: &SimNode) {
    let next = node.chain().head().number + 1;
    db.await_text("SELECT next_block FROM contracts", next).await;
}

/// A session with the snapshot and the lock that `pg_dump` holds while it runs.
async fn backup(db: &TestDatabase) -> PgConnection {
    let mut session = PgConnection::connect(&db.url).await.unwrap();
    let begin = "SET application_name = 'pg_dump'; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                 SELECT FROM networks; LOCK TABLE events.coin_transfer IN ACCESS SHARE MODE";
    raw_sql(begin).execute(&mut session).await.unwrap();
    session
}

#[tokio::test]
async fn a_reindexed_factory_keeps_the_new_events_of_children_that_it_had_missed() {
    for (settings, first_start) in [("", 2), ("", 0), ("index: []", 2), ("index: []", 0)] {
        let (db, node) = (TestDatabase::new().await, node(0).await);
        let children = [Traffic::token(8), Traffic::token(9)];
        for child in children {
            mine(&node, &[SimEvent::Created { factory: Traffic::FACTORY, child }]);
        }
        let from = |start: u64, settings: &str| {
            let contract = format!(
                "contracts: {{ name: Coin, events: '{TRANSFER}', start_block: {start}, factory:
                 {{ address: {}, event: 'Created(address indexed child)', parameter: child }} }}",
                Traffic::FACTORY
            );
            Project::following(&db, &node, settings, &contract)
        };
        from(first_start, &format!("end_block: 2, {settings}")).run("run", 0).await;
        // From the same start, the older child is one that a node had left out.
        db.execute("DELETE FROM factory_children WHERE block_number = 1").await;
        let project = from(first_start, settings);
        let _prism = project.start("run");
        mine(&node, &children.map(paid_by));
        await_contract(&db, &node).await;
        assert_eq!(db.text(ROWS).await, "1");

        from(0, settings).run(REINDEX, 0).await;
        await_contract(&db, &node).await;
        mine(&node, &children.map(paid_by));
        await_contract(&db, &node).await;
        assert_eq!(db.text(ROWS).await, "4", "from block {first_start} with `{settings}`");
    }
}

#[tokio::test]
async fn a_reindex_keeps_views_indexes_and_grants() {
    let (db, node) = (TestDatabase::new().await, three_transfers().await);
    let project = |event: &str| defining(&db, &node, "end_block: 3", event);
    project(TRANSFER).run("run", 0).await;
    db.execute(
        "CREATE VIEW paid AS SELECT sum(value) FROM events.coin_transfer;
         CREATE INDEX by_value ON events.coin_transfer (value);
         GRANT SELECT ON events.coin_transfer TO pg_monitor",
    )
    .await;
    let kept = "SELECT concat_ws(' ', (TABLE paid), to_regclass('events.by_value'),
                                 has_table_privilege('pg_monitor', 'events.coin_transfer', 'SELECT'))";
    for event in [TRANSFER, &TRANSFER.replace("from", "payer")] {
        project(event).run(REINDEX, 0).await;
        assert_eq!(db.text(ROWS).await, "0");
        project(event).run("run", 0).await;
        assert_eq!(db.text(kept).await, "3 events.by_value t");
        project(event).run("verify", 0).await;
    }
    assert_eq!(db.text("SELECT count(payer) FROM events.coin_transfer").await, "3");
}

#[tokio::test]
async fn a_reindex_names_what_is_in_its_way_and_loses_nothing() {
    let (db, node) = (TestDatabase::new().await, three_transfers().await);
    let project = |event: &str| defining(&db, &node, "end_block: 3", event);
    project(TRANSFER).run("run", 0).await;
    db.execute("CREATE INDEX by_value ON events.coin_transfer (value)").await;
    let (renamed, retyped) =
        (TRANSFER.replace("value", "wad"), TRANSFER.replace("uint256", "bool"));
    for event in [&renamed, "Ping()"] {
        project(event).run(REINDEX, 1).await.assert_logged("index events.by_value depends on");
    }
    db.execute("CREATE VIEW paid AS SELECT sum(value) FROM events.coin_transfer").await;
    project(&retyped).run(REINDEX, 1).await.assert_logged("view paid depends on the column");
    assert_eq!(db.text("TABLE paid").await, "3");
    project(TRANSFER).run("verify", 0).await;

    db.execute("DROP VIEW paid").await;
    project(&retyped).run(REINDEX, 0).await;
    let indexed_type =
        "SELECT atttypid::regtype FROM pg_attribute WHERE attrelid = 'events.by_value'::regclass";
    assert_eq!(db.text(indexed_type).await, "boolean");
    db.execute("DROP INDEX events.by_value").await;
    project("Ping()").run(REINDEX, 0).await;
    let tables = "SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = 'events'";
    assert_eq!(db.text(tables).await, "coin_ping");
}

#[tokio::test]
async fn a_reindex_that_waits_for_a_reader_says_so_and_holds_up_no_block() {
    let (db, node) = (TestDatabase::new().await, three_transfers().await);
    let project = defining(&db, &node, "", TRANSFER);
    let _prism = project.start("run");
    await_contract(&db, &node).await;
    let reader = backup(&db).await;
    let mut reindex = project.start(REINDEX);
    reindex.await_log("(pg_dump)").await;
    for _ in 0..3 {
        mine(&node, &[paid_by(Traffic::token(0))]);
        await_contract(&db, &node).await;
    }
    assert_eq!((db.text(ROWS).await, reindex.stdout()), ("6".into(), String::new()));

    reader.close().await.unwrap();
    reindex.exits_with(0).await;
    await_contract(&db, &node).await;
    assert_eq!(db.text(ROWS).await, "6");
}

#[tokio::test]
async fn a_large_contract_goes_on_following_while_a_backup_holds_up_its_indexes() {
    let (db, node) = (TestDatabase::new().await, three_transfers().await);
    let finite = defining(&db, &node, "index: [], end_block: 3", TRANSFER);
    finite.run("run", 0).await;
    finite.run(REINDEX, 0).await;
    // Another chain's rows, one to a page, make the table large.
    db.execute(
        "ALTER TABLE events.coin_transfer SET (fillfactor = 10, autovacuum_enabled = false);
         INSERT INTO events.coin_transfer
         SELECT 0, n, NULL, 0, repeat('x', 500)::bytea, 0, '', '', '', 0 FROM generate_series(1, 26000) n",
    )
    .await;
    let dump = backup(&db).await;
    let project = defining(&db, &node, "index: []", TRANSFER);
    let prism = project.start("run");
    let waiting = "SELECT count(*) FROM pg_stat_progress_create_index
                   WHERE datname = current_database() AND phase = 'waiting for old snapshots'";
    db.await_text(waiting, 1).await;
    for _ in 0..3 {
        mine(&node, &[paid_by(Traffic::token(0))]);
        await_contract(&db, &node).await;
    }
    assert_eq!(db.text(&format!("{ROWS} WHERE chain_id > 0")).await, "6");
    prism.await_log("(pg_dump)").await;

    dump.close().await.unwrap();
    let lookups = "SELECT count(*) FROM pg_index
                   WHERE indrelid = 'events.coin_transfer'::regclass AND indisvalid AND NOT indisprimary";
    db.await_text(lookups, 3).await;
}
