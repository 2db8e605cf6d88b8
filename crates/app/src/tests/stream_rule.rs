//! The stream rule holds for real messages in any order, with repeats.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    process::Stdio,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use fastrand::Rng;
use prism_domain::RollbackCause;
use prism_testkit::{Consumer, SimChain, SimSink, Tables};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{backup::Backup, story::Story, support::TestDatabase};

const SEEDS: u64 = 6;
const ORDERS: u64 = 20;
const STREAMS: &str = "streams:
  - { name: a, type: sim, include: token_transfers, notify_finalized: true }
  - { name: b, type: sim, include: token_transfers, notify_finalized: true }";

/// What one stream sent, in order, through reorgs, a rollback and restores.
struct History {
    messages: Vec<Value>,
    chain: Arc<SimChain>,
    finalized: u64,
    /// The consumer of a stream like it, behind a broker that reorders.
    broker: SimSink,
}

impl History {
    /// With an odd seed, the database is also replaced by an empty one.
    async fn of(seed: u64) -> Self {
        let (mut rng, mut chain) = (Rng::with_seed(seed), SimChain::new(seed));
        chain.mine(6);
        chain.finalized = Some(1);
        let db = Arc::new(TestDatabase::new().await);
        let mut story = Story::on(db, chain, "finality: finalized", STREAMS).await;
        story.sink(1).reorder(seed);
        story.settle().await;
        story.store().deleter.delete_above_block(0, RollbackCause::Manual).await.unwrap();
        for round in 0..2 {
            churn(&mut story, &mut rng).await;
            let backup = Backup::take(&story.db).await;
            churn(&mut story, &mut rng).await;
            if round == 1 && seed % 2 == 1 {
                story.db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
                story.database.migrate().await.unwrap();
            } else {
                backup.restore(&story.db).await;
            }
            // A fork that the lost history never heard of.
            story.node.update(|chain| chain.reorg(2, 3));
            story.restart().await;
        }
        churn(&mut story, &mut rng).await;
        story.settle().await;
        Self {
            messages: story.sink(0).consumer().received,
            chain: story.node.chain(),
            finalized: story.finalized().await.parse().unwrap(),
            broker: story.sink(1),
        }
    }

    fn shuffled(&self, order: u64) -> Vec<&Value> {
        let mut rng = Rng::with_seed(order);
        let repeats = self.messages.iter().filter(|_| rng.u8(..4) == 0);
        let mut messages: Vec<_> = self.messages.iter().chain(repeats).collect();
        rng.shuffle(&mut messages);
        messages
    }

    /// The chain's transfers, up to block `last`.
    fn transfers(&self, last: u64) -> Tables {
        Tables::expected(&self.chain.blocks()[..=last as usize]).only(&["token_transfers"])
    }

    fn assert_ends_right(&self, consumer: &Consumer, case: &str) {
        let expected = self.transfers(self.chain.head().number);
        assert_eq!(consumer.tables().difference_from(&expected), None, "{case}");
        let held: BTreeSet<_> = consumer.final_blocks().iter().map(|it| it.number).collect();
        for row in self.transfers(self.finalized).rows("token_transfers") {
            assert!(held.contains(&row["block_number"].parse().unwrap()), "{case}: {row:?}");
        }
    }

    /// Each transfer as `block customer amount final`, sorted.
    fn deposits(&self) -> Vec<String> {
        let line = |row: &prism_testkit::Row| {
            let block: u64 = row["block_number"].parse().unwrap();
            let is_final = u8::from(block <= self.finalized);
            format!("{block} {} {} {is_final}", row["to_address"], row["amount"])
        };
        let transfers = self.transfers(self.chain.head().number);
        let mut lines: Vec<_> = transfers.rows("token_transfers").map(line).collect();
        lines.sort();
        lines
    }
}

/// A few reorgs above the finalized block, which the streams follow only part of the way.
async fn churn(story: &mut Story, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        story.node.update(|chain| {
            let finalized = chain.finalized.unwrap();
            let depth = rng.u64(1..=(chain.head().number - finalized).min(4));
            chain.reorg(depth, depth + rng.u64(1..3));
            chain.finalized = Some(rng.u64(finalized..=chain.head().number - 2));
        });
        story.catch_up().await;
        for _ in 0..rng.u8(..6) {
            story.work().await;
        }
    }
}

/// The keys and block hashes that a consumer holds if it knows of epochs, and not of stores.
fn by_epochs_alone(messages: &[Value]) -> BTreeMap<String, Value> {
    let (mut ids, mut reorgs, mut held) = (HashSet::new(), Vec::new(), BTreeMap::new());
    for message in messages.iter().filter(|it| ids.insert(&it["id"])) {
        reorgs.extend((message["type"] == "reorg").then_some(message));
        for event in message["events"].as_array().into_iter().flatten() {
            held.entry(event["key"].to_string()).or_insert(message);
        }
        held.retain(|_, block| {
            !reorgs.iter().any(|reorg| {
                block["block_number"].as_u64() > reorg["fork_block"].as_u64()
                    && block["epoch"].as_u64() < reorg["epoch"].as_u64()
            })
        });
    }
    held.into_iter().map(|(key, block)| (key, block["block_hash"].clone())).collect()
}

#[tokio::test]
async fn in_any_order_no_orphan_is_ever_final_and_the_consumer_ends_with_the_chain() {
    for seed in 0..SEEDS {
        let history = History::of(seed).await;
        history.assert_ends_right(&history.broker.consumer(), &format!("seed {seed}, broker"));
        for order in 0..ORDERS {
            let (mut consumer, case) = (Consumer::default(), format!("seed {seed}, order {order}"));
            for message in history.shuffled(order) {
                consumer.receive(&message.to_string());
                for block in consumer.final_blocks() {
                    assert_eq!(
                        history.chain.block(block.number).unwrap().hash,
                        block.hash,
                        "{case}"
                    );
                }
            }
            history.assert_ends_right(&consumer, &case);
        }
    }
}

#[tokio::test]
async fn a_consumer_that_knows_no_stores_ends_right_after_restores() {
    for seed in [0, 2] {
        let history = History::of(seed).await;
        let held = by_epochs_alone(&history.messages);
        let canonical = Vec::from_iter(history.chain.blocks().iter().map(|it| it.hash.to_string()));
        assert!(held.values().all(|hash| canonical.iter().any(|it| hash == it)), "seed {seed}");
        assert_eq!(held.len(), history.deposits().len(), "seed {seed}");
    }
}

const SECRET: &str = "whsec_c2VjcmV0";
/// Prints the ledger for each line of input.
const READER: &str = "import json, sqlite3, sys
for _ in sys.stdin:
    rows = sqlite3.connect(sys.argv[1]).execute('SELECT block, customer, amount, final FROM deposits')
    print(json.dumps(sorted(' '.join(map(str, row)) for row in rows)), flush=True)";

struct Python {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Python {
    fn start(arguments: &[&str]) -> Self {
        let mut command = Command::new("python3");
        command.args(arguments).env("WEBHOOK_SECRET", SECRET).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn line(&mut self) -> String {
        self.lines.next_line().await.unwrap().expect("python has exited")
    }
}

/// The guide's consumer, and a reader of its ledger.
struct Ledger {
    url: String,
    client: reqwest::Client,
    reader: Python,
    _server: Python,
}

impl Ledger {
    async fn open(file: &std::path::Path) -> Self {
        let file = file.to_str().unwrap();
        let mut server = Python::start(&["../../docs/examples/deposits.py", file, "0"]);
        let url = format!("http://127.0.0.1:{}/", server.line().await);
        let reader = Python::start(&["-c", READER, file]);
        Self { url, client: reqwest::Client::new(), reader, _server: server }
    }

    /// Returns the deposits after `message`.
    async fn post(&mut self, message: &Value) -> Vec<String> {
        let (id, body) = (message["id"].as_str().unwrap(), message.to_string());
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
        let signer = standardwebhooks::Webhook::new(SECRET).unwrap();
        let request = self
            .client
            .post(&self.url)
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", signer.sign(id, now, body.as_bytes()).unwrap());
        assert_eq!(request.body(body).send().await.unwrap().status(), 204);
        self.reader.child.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
        serde_json::from_str(&self.reader.line().await).unwrap()
    }
}

#[tokio::test]
#[ignore = "needs python3; `cargo xtask test` runs it"]
async fn in_any_order_the_guides_consumer_credits_no_orphan_and_misses_no_deposit() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..2 {
        let history = History::of(seed).await;
        let expected = history.deposits();
        for order in 0..2 {
            let mut ledger = Ledger::open(&folder.path().join(format!("{seed}-{order}"))).await;
            let (mut deposits, case) = (Vec::new(), format!("seed {seed}, order {order}"));
            for message in history.shuffled(order) {
                deposits = ledger.post(message).await;
                for credited in deposits.iter().filter(|line| line.ends_with(" 1")) {
                    assert!(expected.contains(credited), "{case}: credited {credited}");
                }
            }
            assert_eq!(deposits, expected, "{case}");
        }
    }
}

#[tokio::test]
#[ignore = "needs python3; `cargo xtask test` runs it"]
async fn the_guides_consumer_keeps_a_ledger_and_messages_that_name_no_store() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ledger.db");
    let fill = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript('''
        CREATE TABLE seen (id PRIMARY KEY); CREATE TABLE reorgs (chain, epoch, fork);
        CREATE TABLE deposits (key PRIMARY KEY, chain, block, epoch, customer, token, amount TEXT, final);
        INSERT INTO deposits VALUES ('a', 1, 1, 0, 'x', 't', '5', 1), ('b', 1, 2, 0, 'x', 't', '6', 0),
                                    ('c', 1, 3, 1, 'x', 't', '7', 0)''')";
    assert!(
        Command::new("python3").args(["-c", fill]).arg(&file).status().await.unwrap().success()
    );
    let mut ledger = Ledger::open(&file).await;
    let mut notice =
        serde_json::json!({ "type": "finalized", "id": "1", "chain_id": 1, "block_number": 2 });
    assert_eq!(ledger.post(&notice).await, ["1 x 5 1", "2 x 6 1", "3 x 7 0"]);
    (notice["store"], notice["store_from"]) = ("0".repeat(16).into(), 0.into());
    (notice["id"], notice["epoch"], notice["block_number"]) = ("2".into(), 1.into(), 3.into());
    assert_eq!(ledger.post(&notice).await, ["1 x 5 1", "2 x 6 1", "3 x 7 1"]);
}
