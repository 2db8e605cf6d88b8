//! The commands besides `run`.

use crate::{
    project::{Project, node},
    servers::free_port,
    support::{DEFAULT_TABLES, TestDatabase},
};

#[tokio::test]
async fn the_demo_shows_blocks_a_reorg_and_its_repair() {
    let (mut project, address) =
        (Project::without_database(), format!("127.0.0.1:{}", free_port()));
    project.environment.push(("PRISM_API_LISTEN".into(), address.clone()));
    let demo = project.run("demo --blocks 12", 0).await;
    for words in [
        "stored up to block 12",
        "reorg: rolled back",
        "reorg repaired",
        &format!("the status page and the API are at http://{address}/"),
    ] {
        demo.assert_logged(words);
    }
    assert!(!demo.log().contains("could not be read"), "{}", demo.log());
    assert_eq!(
        demo.stdout(),
        "blocks stored: 12; reorgs repaired: 1; the tables equal the chain\n"
    );
}

#[tokio::test]
async fn concurrent_starts_migrate_once_into_any_schema_and_a_newer_schema_is_refused() {
    let (db, node) = (TestDatabase::new().await, node(3).await);
    let project = Project::following(
        &db,
        &node,
        "end_block: 3",
        r#"database: { schema: 'My "odd"; schema' }"#,
    );
    project.run("status", 1).await.assert_logged("run `prism migrate`");
    for mut prism in [0; 4].map(|_| project.start("migrate")) {
        prism.exits_with(0).await;
    }
    project.run("run", 0).await;
    let schema = r#""My ""odd""; schema""#;
    assert_eq!(db.text(&format!("SELECT count(*) FROM {schema}.blocks")).await, "4");

    db.execute(&format!(
        "INSERT INTO {schema}.prism_migrations VALUES (999, '', now(), true, '', 0)"
    ))
    .await;
    project.run("run", 1).await.assert_logged("upgrade prism");
}

#[tokio::test]
async fn verify_names_each_block_whose_values_differ() {
    let (db, node) = (TestDatabase::new().await, node(150).await);
    let project = Project::following(&db, &node, "end_block: 150", "");
    project.run("run", 0).await;
    assert_eq!(project.run("verify", 0).await.stdout(), "test: blocks 0 to 150 equal the chain\n");

    let mut expected = String::new();
    for (from, table, change) in [
        (
            20,
            "token_transfers",
            "UPDATE token_transfers SET amount = amount + 1 - 2 * sign(amount)",
        ),
        (40, "failed_transactions", "DELETE FROM failed_transactions"),
        (70, "transactions", "UPDATE transactions SET success = NOT success"),
        (90, "large_transfers", "UPDATE large_transfers SET block_time = now()"),
        (130, "blocks", "DELETE FROM blocks"),
    ] {
        let block = db
            .text(&format!("SELECT min(block_number) FROM {table} WHERE block_number >= {from}"))
            .await;
        db.execute(&format!("{change} WHERE block_number = {block}")).await;
        expected += &format!("test: block {block} differs in {table}\n");
    }
    assert!(project.run("verify", 1).await.stdout().starts_with(&expected), "{expected}");
    project.run(&format!("verify --rpc {} --from 2 --to 19", node.url()), 0).await;

    db.execute("UPDATE accounts SET sent_count = sent_count + 1 WHERE first_block <= 5").await;
    assert!(project.run("verify --to 19", 1).await.stdout().contains("differs in accounts"));
    project.run("verify --to 19 --recount-accounts", 0).await;
}

#[tokio::test]
async fn verify_says_what_it_did_not_compare() {
    let (db, node) = (TestDatabase::new().await, node(5).await);
    let defining = |event| {
        Project::following(
            &db,
            &node,
            "end_block: 5",
            &format!("contracts: {{ name: T, events: {event} }}"),
        )
    };
    let project = defining("Ping()");
    project.run("run", 0).await;
    // As the first release kept it.
    db.execute("UPDATE contracts SET definition = E'any address\\nt_ping: event Ping()'").await;
    assert!(!project.run("verify", 0).await.stdout().contains("left out"));
    let without_config = project.run(&format!("verify --rpc {}", node.url()), 0).await;
    assert!(without_config.stdout().contains("contract `T` is left out"));
    project.run("verify --from 6", 2).await.assert_logged("nothing to compare");
    defining("Pong()").run("verify", 2).await.assert_logged("another definition");
}

#[tokio::test]
async fn check_tries_the_callback_and_only_the_blocks_that_are_still_needed() {
    let (db, node) = (TestDatabase::new().await, node(5).await);
    Project::following(&db, &node, "end_block: 5", "").run("run", 0).await;
    let pruned = prism_testkit::Effect::Result(().into());
    node.inject(prism_testkit::Fault::on("eth_getBlockByNumber", pruned).with_param("0x0"));
    let project = Project::following(&db, &node, "", "on_reorg: { command: ./hook.sh }");
    project.write("hook.sh", "#!/bin/sh\n");
    let report = project.run("check", 1).await.stdout();
    assert!(report.contains("hook.sh is missing, or not executable"), "{report}");
    assert!(report.contains("serves block 5 whole"), "{report}");
}

/// Fails unless `check` and `run` both exit with 2, and with one message, which has `words`.
async fn assert_refused_alike(project: &Project, words: &str) {
    let error = async |command| {
        let log = project.run(command, 2).await.log();
        log.lines().find(|line| line.starts_with("error: ")).unwrap().to_owned()
    };
    let message = error("check").await;
    assert!(message.contains(words), "{message}");
    assert_eq!(message, error("run").await);
}

#[tokio::test]
async fn check_refuses_what_run_refuses_and_changes_nothing() {
    let (db, node) = (TestDatabase::new().await, node(5).await);
    let project = |settings: &str, contract: &str| {
        let (settings, contracts) =
            (format!("end_block: 5, {settings}"), format!("contracts: {{ {contract} }}"));
        Project::following(&db, &node, &settings, &contracts)
    };
    let ping = "name: T, events: Ping()";
    db.execute("CREATE SCHEMA events; CREATE TABLE events.u_ping (mine text)").await;
    project("", "name: U, events: Ping()").run("check", 2).await.assert_logged("which exists");
    project("", ping).run("run", 0).await;

    for (settings, contract, words) in [
        ("", "name: T, events: Pong()", "`prism reindex --contract T`"),
        ("", "name: T, events: Ping(), start_block: 2", "`prism reindex --contract T`"),
        ("", "name: U, events: Ping()", "which exists"),
        ("index: [logs]", ping, "was indexed with"),
        ("index: [logs], name: renamed", ping, "was indexed with"),
        ("chain_id: 5", ping, "is stored as chain 31337"),
        ("chain_id: 5, name: other", ping, "31337"),
    ] {
        assert_refused_alike(&project(settings, contract), words).await;
    }

    let stored =
        "SELECT (SELECT json_agg(n) FROM networks n)::text || (SELECT json_agg(c) FROM contracts c)
                         || (SELECT count(*) FROM pg_class)";
    let before = db.text(stored).await;
    project("name: renamed", "name: New, events: Ping()").run("check", 0).await;
    assert_eq!(db.text(stored).await, before);

    // Before an upgrade's migration, too.
    db.execute("DELETE FROM prism_migrations WHERE version > 3").await;
    project("index: [logs]", ping).run("check", 2).await.assert_logged("was indexed with");
}

#[tokio::test]
async fn check_refuses_two_networks_on_one_chain_and_a_start_above_the_end() {
    let (db, node) = (TestDatabase::new().await, node(5).await);
    let (project, url) = (Project::new(&db), node.url());
    project.write(
        "prism.yaml",
        format!("networks: [{{ name: a, rpc: {url} }}, {{ name: b, rpc: {url} }}]"),
    );
    // Which of them `run` names first is a race.
    for command in ["check", "run"] {
        project.run(command, 2).await.assert_logged("are both chain 31337");
    }
    let db = TestDatabase::new().await;
    let project = Project::following(&db, &node, "start_block: latest, end_block: 2", "");
    assert_refused_alike(&project, "above its end block 2").await;
}

#[tokio::test]
async fn check_compares_the_config_with_a_private_database_and_creates_none() {
    let (project, node) = (Project::without_database(), node(3).await);
    let configure = |index| {
        let network = format!("name: a, rpc: {}, start_block: 0, end_block: 3", node.url());
        project.write("prism.yaml", format!("networks: [{{ {network}, index: {index} }}]"));
    };
    configure("[transactions]");
    project.run("check", 0).await;
    assert!(!project.path().join(".prism").exists());
    project.run("run", 0).await;
    configure("[logs]");
    project.run("check", 2).await.assert_logged("was indexed with");
}

#[tokio::test]
async fn rollback_is_safe_beside_a_running_instance() {
    let (db, node) = (TestDatabase::new().await, node(30).await);
    let project = Project::following(&db, &node, "finality: 2", "");
    let _prism = project.start("run");
    db.await_head(&node.chain()).await;
    project.run("rollback --network test --to 10", 2).await.assert_logged("Add --yes");
    project
        .run("rollback --network tset --to 10 --yes", 2)
        .await
        .assert_logged("did you mean `test`?");
    assert_eq!(db.reorgs().await, "");

    for to in [25, 20, 15, 10] {
        node.update(|chain| chain.mine(10));
        project.run(&format!("rollback --network test --to {to} --yes"), 0).await;
    }
    db.await_head(&node.chain()).await;
    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
    assert_eq!(db.text("SELECT count(*) FROM reorgs WHERE source = 'manual'").await, "4");
}

#[tokio::test]
async fn bad_usage_exits_with_2() {
    let project = Project::without_database();
    project.run("run", 2).await.assert_logged("there is no prism.yaml here");
    project
        .run("run --rpc http://127.0.0.1:1 --from 9 --to 3", 2)
        .await
        .assert_logged("is below the first");
    project.run("status", 2).await.assert_logged("there is no database here");
    project.write("prism.yaml", "networks:\n  - name: a\n    rcp: http://127.0.0.1:1\n");
    project.run("run", 2).await.assert_logged("prism.yaml:3: networks[0].rcp: unknown key");
}

#[tokio::test]
async fn only_a_command_that_takes_rpc_suggests_it() {
    let project = Project::without_database();
    for (command, takes_rpc) in
        [("run", true), ("verify", true), ("check", false), ("verify --export lake", false)]
    {
        for flags in ["", " --config http://127.0.0.1:1"] {
            let prism = project.run(&format!("{command}{flags}"), 2).await;
            prism.assert_logged(if flags.is_empty() {
                "give --config FILE"
            } else {
                "takes a file"
            });
            assert_eq!(prism.log().contains("--rpc"), takes_rpc, "{command}{flags}");
        }
    }
}

#[cfg(feature = "csv")]
#[tokio::test]
async fn init_writes_a_config_whose_examples_pass_the_check() {
    let (db, node) = (TestDatabase::new().await, node(3).await);
    let mut project = Project::new(&db);
    project.environment.push(("RPC_URL".into(), node.url()));
    project.run("init", 0).await;
    project.run("init", 2).await.assert_logged("was left as it is");
    assert!(project.run("check", 0).await.stdout().contains("is chain 31337 at block 3"));

    let written = std::fs::read_to_string(project.path().join("prism.yaml")).unwrap();
    let is_prose = |line: &&str| line.starts_with("# ") && !line.starts_with("#  ");
    let uncommented = written
        .lines()
        .filter(|line| !is_prose(line))
        .map(|line| format!("{}\n", line.trim_start_matches('#')));
    project.write("prism.yaml", uncommented.collect::<String>());
    node.inject(prism_testkit::Fault::always(prism_testkit::Effect::Http(
        401,
        None,
        String::new(),
    )));
    let report = project.run("check", 1).await.stdout();
    assert!(
        report.contains("contracts: 1, streams: 1")
            && report.contains("FAILED  mainnet")
            && report.contains("HTTP 401"),
        "{report}"
    );
}
