use std::fs;

use prism_testkit::Tables;

use super::{EVERY_TABLE, EXPORT, contents, contracts, difference, expected, node, project};
use crate::{
    expected_events::Kind,
    project::Project,
    served::Served,
    support::{
        TestDatabase, eventually,
        lake::{files, ranges, rows_in},
    },
};

#[tokio::test]
async fn a_run_writes_the_final_rows_and_the_same_bytes_as_an_export_with_no_database() {
    let (db, node) = (TestDatabase::new().await, node(70, 55).await);
    let wide = "{ name: Token, with_sender: true, events: 'event TransferBatch(address indexed by, \
        address indexed from, address indexed to, uint256[] ids, uint256[] amounts) as Transfers' }";
    let sections = format!(
        "{}\n{EXPORT}",
        contracts().replace("contracts: [", &format!("contracts: [{wide}, "))
    );
    let project =
        Project::following(&db, &node, &format!("end_block: 54, {EVERY_TABLE}"), &sections);
    project.run("run", 0).await;

    let (mut lake, whole) = (contents(&project, "lake"), ranges(0, 49, 10));
    assert_eq!(lake.ranges.remove("events.coin_transfer").unwrap(), whole[1..]);
    assert_eq!(lake.ranges.len(), 11, "{:?}", lake.ranges.keys());
    assert!(lake.ranges.values().all(|it| *it == whole), "{:?}", lake.ranges);
    // An event's table has the name of a built-in one.
    let batches = lake.rows.0.remove("events.events.token_transfers").unwrap();
    let stored = "SELECT count(tx_from) FROM events.token_transfers WHERE block_number < 50";
    assert_eq!(batches.len().to_string(), db.text(stored).await);
    assert!(batches.iter().all(|row| row["ids"].starts_with('[') && row.contains_key("tx_from")));
    let raw = Tables([lake.rows.0.remove_entry("raw_logs").unwrap()].into());
    assert_eq!(raw.difference_from(&rows_in(db.dump(31337, &["raw_logs"]).await, ..50)), None);
    assert_eq!(lake.rows.difference_from(&expected(&node.chain(), 49)), None);

    let written = files(&project.path().join("lake"));
    project.run("export --from 0 --to 49 --out direct --blocks-per-file 10", 0).await;
    assert!(files(&project.path().join("direct")) == written);
    // These come from ranges of logs, and not from whole blocks.
    for table in ["pool_transfer", "raw_logs", "coin_transfer", "events.token_transfers"] {
        fs::remove_file(
            project.path().join(format!("direct/{table}/chain_id=31337/30-39.parquet")),
        )
        .unwrap();
    }
    let again = project.run("export --from 0 --to 49 --out direct --blocks-per-file 10", 0).await;
    assert_eq!(again.stdout(), "blocks 0 to 49: files written: 4, already there: 55\n");
    assert!(files(&project.path().join("direct")) == written);
}

#[tokio::test]
async fn files_follow_finality_rollbacks_and_additions() {
    let coin = Kind::Coin.config("start_block: 5");
    let served = Served::on(node(45, 0).await, "", &format!("contracts: {coin}\n{EXPORT}")).await;
    let (project, node) = (&served.project, &served.node);
    let await_lake = async |last: u64, is_widened| {
        let chain = node.chain();
        let mut rows = Tables::expected(chain.blocks());
        rows.0.retain(|table, _| table != "accounts" && table != "logs");
        Kind::Coin.expect_if_widened(is_widened, &chain, 5..=last, &mut rows);
        let rows = rows_in(rows, ..=last);
        eventually("the lake equalled the chain", async || {
            let whole = contents(project, "lake")
                .ranges
                .values()
                .filter(|it| **it == ranges(0, last, 10))
                .count();
            whole == 7 && difference(project, "lake", &rows).is_none()
        })
        .await;
    };
    await_lake(29, false).await;
    node.update(|chain| chain.mine(6));
    await_lake(39, false).await;
    let status = project.await_status("/exports/0/next_block", "40").await;
    assert_eq!(status["exports"][0]["lag"], 0);

    node.update(|chain| chain.reorg(36, 22));
    project.await_status("/networks/0/state", "halted").await;
    project.run("rollback --network test --to 15 --yes", 0).await;
    await_lake(19, false).await;
    node.update(|chain| chain.mine(20));
    await_lake(39, false).await;

    served.reconfigure(&coin, &Kind::Coin.widened_config("start_block: 5")).await;
    await_lake(39, true).await;
    project.run("verify --export lake", 0).await;
    assert!(served.metric("export_files_total").await >= 42.0);
}

#[tokio::test]
async fn a_reindex_replaces_a_contracts_files_and_its_last_is_whole_by_its_end_block() {
    let (db, node) = (TestDatabase::new().await, node(60, 55).await);
    let with = |settings| format!("contracts: {}\n{EXPORT}", Kind::Coin.config(settings));
    let project =
        Project::following(&db, &node, "end_block: 44, index: []", &with("start_block: 5"));
    project.run("run", 0).await;
    let config = fs::read_to_string(project.path().join("prism.yaml")).unwrap();
    project.write("prism.yaml", config.replace("start_block: 5", "start_block: 25, end_block: 42"));
    project.run("reindex --contract Coin --yes", 0).await;
    project.run("run", 0).await;

    let (lake, mut rows) = (contents(&project, "lake"), Tables::default());
    assert_eq!(Vec::from_iter(lake.ranges.keys()), ["events.coin_transfer", "raw_logs"]);
    assert_eq!(lake.ranges["events.coin_transfer"], ranges(20, 49, 10));
    Kind::Coin.expect(&node.chain(), 25..=42, &mut rows);
    assert_eq!(difference(&project, "lake", &rows), None);

    project.write("prism.yaml", config.replace("uint256 value)", "uint256 value) as Moved"));
    project.run("reindex --contract Coin --yes", 0).await;
    project.run("run", 0).await;
    assert_eq!(
        Vec::from_iter(contents(&project, "lake").ranges.keys()),
        ["events.coin_moved", "raw_logs"]
    );
    let config = fs::read_to_string(project.path().join("prism.yaml")).unwrap();
    project.write("prism.yaml", config.replace("blocks_per_file: 10", "blocks_per_file: 20"));
    project.run("run", 1).await.assert_logged("all is stored, but export `lake` failed");
}

#[tokio::test]
async fn pruning_cuts_no_file_by_itself_and_one_that_is_cut_is_kept() {
    let (db, node) = (TestDatabase::new().await, node(60, 55).await);
    let sections = format!("contracts: {}\n{EXPORT}", Kind::Any.config("start_block: 0"));
    let project = Project::following(&db, &node, "end_block: 49, retain: 25", &sections);
    project.run("run", 0).await;
    assert_eq!(db.text("SELECT pruned_before FROM networks").await, "20");
    let written = files(&project.path().join("lake"));

    project.run("prune --network test --before 27 --yes", 0).await;
    let refused = project.run("rollback --network test --to 28 --yes", 1).await;
    refused.assert_logged("the lowest block to roll back to is 29");
    let config = fs::read_to_string(project.path().join("prism.yaml")).unwrap();
    project.write("prism.yaml", config.replace("start_block: 0 }", "start_block: 27 }"));
    project.run("reindex --contract Any --yes", 0).await;
    project.run("run", 0).await;
    assert!(files(&project.path().join("lake")) == written);
}

#[tokio::test]
async fn verify_finds_what_is_missing_unlinked_different_or_damaged_and_a_start_fills_in() {
    let (db, node) = (TestDatabase::new().await, node(70, 65).await);
    let sections = format!("{}\n{EXPORT}", contracts());
    let stored = Project::following(&db, &node, "end_block: 59", &sections);
    stored.run("run", 0).await;
    let sound = stored.run("verify --export lake", 0).await;
    assert_eq!(sound.stdout(), "test: files read: 53, faults: 0\n");

    let rival = super::node(70, 65).await;
    rival.update(|chain| chain.reorg(47, 47));
    let (rival, alone) = (project(&rival, "", ""), project(&node, "", &sections));
    rival.run("export --from 20 --to 29 --out . --blocks-per-file 10", 0).await;
    alone.run("export --from 0 --to 59 --out lake", 0).await;
    let short = alone.run("verify --export lake --from 0 --to 79", 1).await.stdout();
    assert!(
        short.contains("blocks/chain_id=31337/60-69.parquet is missing, with the 1 after it"),
        "{short}"
    );
    let file = |table, range| format!("{table}/chain_id=31337/{range}.parquet");
    // With a database the files are compared with that, and otherwise with the chain.
    for project in [&stored, &alone] {
        let at = |table, range| project.path().join("lake").join(file(table, range));
        fs::remove_file(at("transactions", "50-59")).unwrap();
        fs::remove_file(at("pool_transfer", "10-19")).unwrap();
        fs::write(at("raw_logs", "0-9"), "PAR1").unwrap();
        fs::copy(at("blocks", "40-49"), at("coin_transfer", "40-49")).unwrap();
        fs::copy(rival.path().join(file("blocks", "20-29")), at("blocks", "20-29")).unwrap();
        let found = project.run("verify --export lake", 1).await.stdout();
        for line in [
            format!("{} is missing", file("transactions", "50-59")),
            format!("{} is missing", file("pool_transfer", "10-19")),
            format!("{} can't be read", file("raw_logs", "0-9")),
            format!("{} has other columns", file("coin_transfer", "40-49")),
            format!(
                "{} differs in the rows of block 24, 25, 26, 27, 28 and 1 more",
                file("blocks", "20-29")
            ),
            format!("{} has a broken link: block 30", file("blocks", "30-39")),
            "files read: 51, faults: 6".into(),
        ] {
            assert!(found.contains(&line), "{line}\n{found}");
        }
    }
    let held = stored.run("prune --network test --before 11 --yes", 1).await;
    held.assert_logged(&format!("export `lake` has lost {}", file("pool_transfer", "10-19")));
    stored.run("run", 0).await;
    assert!(
        stored.run("verify --export lake", 1).await.stdout().contains("files read: 53, faults: 4")
    );
}
