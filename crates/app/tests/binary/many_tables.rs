//! More event tables than PostgreSQL has locks for.

use std::{fs::Permissions, ops::Range, os::unix::fs::PermissionsExt};

use prism_domain::{Address, U256};
use prism_private_postgres::PrivateServer;
use prism_testkit::{SimEvent, SimTx};

use crate::project::{Project, node};

const CONTRACTS: u64 = 100;
const EVENTS: u64 = 15;

fn address(contract: u64) -> Address {
    Address::from_word(U256::from(1_000 + contract).into())
}

/// A transaction with every event of these contracts.
fn events_of(contracts: Range<u64>) -> Vec<SimTx> {
    let event = |at: u64| SimEvent::Other {
        address: address(at / EVENTS),
        topics: vec![alloy_primitives::keccak256(format!("E{}()", at % EVENTS))],
        data: <_>::default(),
    };
    vec![SimTx {
        events: (contracts.start * EVENTS..contracts.end * EVENTS).map(event).collect(),
        ..SimTx::default()
    }]
}

#[tokio::test]
async fn a_reorg_locks_only_what_it_must_and_the_limit_that_remains_is_named() {
    let home =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
    let server = PrivateServer::start(home.path()).await.unwrap();
    let settings = server.data_dir().join("postgresql.auto.conf");
    drop(server);
    let few_locks = "max_locks_per_transaction = 10\nmax_connections = 40\nfsync = off\n";
    std::fs::write(settings, few_locks).unwrap();
    let (server, node) = (PrivateServer::start(home.path()).await.unwrap(), node(2).await);

    let mut project = Project::without_database();
    project.environment.push(("DATABASE_URL".into(), server.url().expose().into()));
    let events = Vec::from_iter((0..EVENTS).map(|at| format!("event E{at}()")));
    let contract = |at| format!("{{ name: C{at}, address: {}, events: {events:?} }}", address(at));
    let contracts = Vec::from_iter((0..CONTRACTS).map(contract)).join(", ");
    let run_to_the_head = async || {
        let (url, end) = (node.url(), node.chain().head().number);
        let network =
            format!("name: test, rpc: {url}, index: [], start_block: 0, end_block: {end}");
        project.write("prism.yaml", format!("networks: {{ {network} }}\ncontracts: [{contracts}]"));
        project.run("run", 0).await
    };
    for contracts in [0..CONTRACTS / 2, 0..1] {
        node.update(|chain| chain.mine_block(events_of(contracts)));
    }
    run_to_the_head().await;
    node.update(|chain| chain.reorg(1, 2));
    run_to_the_head().await.assert_logged("transactions=1");
    project.run("reindex --contract C0 --yes", 0).await;

    let advice = project.run("check", 0).await.stdout();
    assert!(advice.contains("raise its `max_locks_per_transaction` from 10 to 128"), "{advice}");
    for first in [0, CONTRACTS / 2] {
        node.update(|chain| chain.mine_block(events_of(first..first + CONTRACTS / 2)));
        run_to_the_head().await;
    }
    let rollback = project.run("rollback --network test --to 0 --yes", 1).await;
    rollback.assert_logged("raise PostgreSQL's `max_locks_per_transaction`");
    server.destroy();
}
