//! Seeded mixes of mining, reorgs, crashes, database errors, provider faults and failing
//! destinations. Every other seed adds contracts, and half of those index only events.
//!
//! `PRISM_SIM_SEEDS=300` runs that many seeds, and `PRISM_SIM_SEED=17` just that one. A seed fixes
//! the chain and the faults; where exactly a crash lands also depends on the machine's timing.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use fastrand::Rng;
use futures_util::FutureExt;
use prism_domain::{B256, BlockRef, RollbackCause, ports::Signal};
use prism_testkit::{BatchRefusal, Branch, Effect, Fault, SimBlock, SimChain, Tables, Traffic};
use serde_json::{Value, json};

use super::{
    expected_events::Kind,
    story::{Story, tables, until_wait},
    support::TestDatabase,
};

const QUICK_SEEDS: u64 = 20;
const MOVES: u32 = 36;
const WORKERS: usize = 3;

#[test]
fn the_tables_and_the_consumers_end_equal_to_the_chain() {
    for_each_seed(async |db, seed| Simulation::new(db, seed).await.run().await);
}

/// Runs `scenario` on an empty schema for each seed, and names the seed of a failure.
fn for_each_seed(scenario: impl AsyncFn(Arc<TestDatabase>, u64) + Sync) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("PRISM_SIM_SEED")
        .map_or(0..number("PRISM_SIM_SEEDS").unwrap_or(QUICK_SEEDS), |seed| seed..seed + 1);
    let work = async |offset| {
        let db = Arc::new(TestDatabase::new().await);
        for seed in seeds.clone().skip(offset).step_by(WORKERS) {
            db.cut_connections().await;
            db.execute("DROP SCHEMA IF EXISTS public, events CASCADE; CREATE SCHEMA public").await;
            let outcome = AssertUnwindSafe(scenario(db.clone(), seed)).catch_unwind().await;
            assert!(outcome.is_ok(), "replay this failure with PRISM_SIM_SEED={seed}");
        }
    };
    std::thread::scope(|scope| {
        for offset in 0..WORKERS {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let work = &work;
            scope.spawn(move || runtime.block_on(work(offset)));
        }
    });
}

struct Simulation {
    story: Story,
    rng: Rng,
    /// Every block that was ever canonical, and every state that the chain was in.
    mined: HashMap<B256, Arc<SimBlock>>,
    past: Vec<Arc<SimChain>>,
    orphans: Vec<Branch>,
    /// The built-in tables that are filled whole.
    tables: Vec<&'static str>,
    /// Each contract, with its start block and its safe distance.
    contracts: Vec<(Kind, u64, u64)>,
}

impl Simulation {
    async fn new(db: Arc<TestDatabase>, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        // Some chains cross from one partition into the next.
        let mut chain = SimChain::starting_at(seed, if rng.u8(..5) == 0 { 99_985 } else { 0 });
        let first = chain.head().number;
        let (has_contracts, events_only) = (seed % 2 == 1, seed % 4 == 3);
        chain.mine(rng.u64(3..12));
        chain.finalized = Some(first);
        if events_only && rng.bool() {
            // Enough final blocks for the follower to leave them out.
            chain.traffic = Traffic::Empty;
            chain.mine(140);
            (chain.traffic, chain.finalized) = (Traffic::Varied, Some(chain.head().number));
            chain.mine(3);
        }
        let integrity = if rng.bool() { "proof" } else { "standard" };
        let (start, window) = (first + rng.u64(0..4), rng.u64(2..12));
        let mut settings = format!(
            "start_block: {start}, integrity: {integrity}, finality: finalized, reorg_handling: {{ window_size: {window} }}"
        );
        settings += if events_only { ", index: []" } else { "" };

        let kinds = [Kind::Coin, Kind::Any, Kind::Pool].into_iter().filter(|_| has_contracts);
        let contracts: Vec<_> = kinds
            .map(|kind| (kind, first + rng.u64(0..7), rng.u64(0..7).saturating_sub(3)))
            .collect();
        let entries = contracts.iter().map(|(kind, start, distance)| {
            kind.config(&format!("start_block: {start}, reorg_safe_distance: {distance}"))
        });
        let tables = if events_only { Vec::new() } else { tables() };
        let included = tables
            .iter()
            .filter(|table| **table != "accounts")
            .chain(["Coin", "Any.Transfer", "Pool"].iter().filter(|_| has_contracts));
        let common = format!(
            "type: sim, include: {:?}, bytes: 2500, batch: {}",
            included.collect::<Vec<_>>(),
            rng.usize(1..5)
        );
        let sections = format!(
            "contracts: [{}]\nstreams: [{{ name: a, notify_finalized: true, {common} }}, {{ name: b, delivery: finalized, {common} }}]",
            entries.collect::<Vec<_>>().join(", ")
        );
        let story = Story::on(db, chain, &settings, &sections).await;
        (0..2).for_each(|stream| story.sink(stream).misbehave(rng.u64(..)));
        Self {
            story,
            rng,
            mined: HashMap::new(),
            past: Vec::new(),
            orphans: Vec::new(),
            tables,
            contracts,
        }
    }

    async fn run(mut self) {
        for _ in 0..MOVES {
            let chain = self.story.node.chain();
            self.mined.extend(chain.blocks().iter().map(|block| (block.hash, block.clone())));
            self.past.push(chain);
            match self.rng.u8(..25) {
                0..=6 => self.move_chain(),
                7..=8 => self.inject_fault(),
                9..=12 => self.story.steps(self.rng.u32(1..4)).await,
                13..=15 => drop(self.story.crash_at(self.rng.u32(..90)).await),
                16..=17 => self.break_database().await,
                18 => self.meddle().await,
                19..=22 => drop(self.story.work().await),
                23 => {
                    until_wait(self.story.work(), self.rng.u32(..150)).await;
                    self.story.restart().await;
                }
                _ => self.check_snapshot().await,
            }
        }
        self.story.node.heal();
        (0..2).for_each(|stream| self.story.sink(stream).behave());
        // A shortened chain is lag until it grows.
        self.story.node.update(|chain| chain.mine(7));
        self.story.settle().await;
        self.check_end().await;
    }

    /// The rows of every table, for the blocks up to `last`.
    fn expected(&self, last: u64) -> Tables {
        let (chain, start) =
            (self.story.node.chain(), self.story.follower.position().unwrap().start_block);
        let blocks: Vec<_> = chain
            .blocks()
            .iter()
            .filter(|block| (start..=last).contains(&block.number))
            .cloned()
            .collect();
        let mut expected = Tables::expected(&blocks).only(&self.tables);
        for (kind, start, distance) in &self.contracts {
            kind.expect(&chain, *start..=last.min(chain.head().number - distance), &mut expected);
        }
        expected
    }

    async fn check_end(&self) {
        let (chain, finalized) =
            (self.story.node.chain(), self.story.follower.position().unwrap().finalized);
        let all: Vec<_> = self
            .tables
            .iter()
            .copied()
            .chain(self.contracts.iter().map(|(kind, ..)| kind.table()))
            .collect();
        assert_eq!(
            self.story
                .db
                .dump(31337, &all)
                .await
                .difference_from(&self.expected(chain.head().number)),
            None
        );
        assert!(finalized <= chain.finalized);

        let ready = chain.head().number
            - self.contracts.iter().map(|(.., distance)| *distance).max().unwrap_or(0);
        let [instant, finalized_only] = [0, 1].map(|stream| self.story.sink(stream).consumer());
        for (consumer, last) in
            [(&instant, Some(ready)), (&finalized_only, finalized.min(Some(ready)))]
        {
            let mut expected = last.map(|last| self.expected(last)).unwrap_or_default();
            expected.0.remove("accounts");
            assert_eq!(consumer.tables().difference_from(&expected), None);
        }
        for message in [finalized_only.of_type("events"), instant.of_type("finalized")].concat() {
            let canonical = chain.block(message["block_number"].as_u64().unwrap()).unwrap();
            assert_eq!(message["block_hash"], json!(canonical.hash), "an orphan was called final");
        }
    }

    fn move_chain(&mut self) {
        let (rng, orphans) = (&mut self.rng, &mut self.orphans);
        self.story.node.update(|chain| {
            let finalized = chain.finalized.unwrap();
            let reversible = chain.head().number - finalized;
            match rng.u8(..8) {
                0..=1 => chain.mine(rng.u64(1..6)),
                2..=4 => orphans.push(chain.reorg(rng.u64(0..=reversible.min(14)), rng.u64(1..9))),
                5..=6 => {
                    let returning = orphans.pop().filter(|branch| {
                        branch.first().is_some_and(|first| first.number > finalized)
                    });
                    orphans.extend(returning.and_then(|branch| chain.restore(branch)));
                }
                _ => chain.finalized = Some(finalized + rng.u64(0..=reversible)),
            }
        });
    }

    fn inject_fault(&mut self) {
        let (block, receipts) = ("eth_getBlockByNumber", "eth_getBlockReceipts");
        let edit_each = |edit: fn(&mut Value)| {
            Effect::edit(move |all| all.as_array_mut().unwrap().iter_mut().for_each(edit))
        };
        let refusal = [BatchRefusal::BareError, BatchRefusal::OneElement, BatchRefusal::PerItem]
            [self.rng.usize(..3)];
        let fault = match self.rng.u8(..13) {
            9 => Fault::on("eth_getLogs", Effect::Result(json!([]))),
            0 => Fault::on(block, Effect::Result(Value::Null)),
            1 => Fault::on(receipts, Effect::Result(json!([]))),
            2 => Fault::on(receipts, Effect::Result(Value::Null)),
            3 => Fault::on(receipts, edit_each(|receipt| receipt["logs"] = json!([]))),
            4 => Fault::on(receipts, edit_each(|receipt| receipt["blockHash"] = json!(B256::ZERO))),
            5 => Fault::on(receipts, Effect::error(-32601, "the method does not exist")),
            6 => Fault::always(Effect::Http(502, None, "Bad Gateway".into())),
            7 => {
                return self
                    .story
                    .node
                    .inject(Fault::always(Effect::Http(429, None, String::new())).times(1));
            }
            8 => {
                return self.story.node.inject(
                    Fault::always(Effect::BatchLimit(self.rng.usize(..4), refusal)).times(40),
                );
            }
            _ => {
                Fault::always(Effect::Backend(self.past[self.rng.usize(..self.past.len())].clone()))
            }
        };
        self.story.node.inject(fault.times(self.rng.u32(1..12)));
    }

    async fn break_database(&mut self) {
        let db = self.story.db.clone();
        if self.rng.bool() {
            let targets =
                [&tables()[..], &["networks", "reorgs", "contracts", "stream_cursors"]].concat();
            db.sabotage("INSERT OR UPDATE OR DELETE", targets[self.rng.usize(..targets.len())])
                .await;
            self.story.step().await;
            self.story.work().await;
            db.repair().await;
        } else {
            let mut step = Box::pin(self.story.follower.step());
            if until_wait(&mut step, self.rng.u32(..60)).await.is_none() {
                db.cut_connections().await;
                step.await;
            }
        }
    }

    /// A signal that may be false, or an operator's rollback.
    async fn meddle(&mut self) {
        let head = self.story.node.chain().head().clone();
        let start =
            self.story.follower.position().map_or(head.number, |position| position.start_block);
        let height = head.number.saturating_sub(self.rng.u64(..6)).max(start);
        match self.rng.u8(..3) {
            0 => self.story.inbox.push(Signal::RethReorg { first_orphaned: height }),
            1 => self
                .story
                .inbox
                .push(Signal::RemovedLog(BlockRef { number: head.number, hash: head.hash })),
            _ => drop(self.story.store().delete_above_block(height, RollbackCause::Manual).await),
        }
    }

    /// Whatever a reader sees is one linked chain of whole blocks.
    async fn check_snapshot(&self) {
        if self.tables.is_empty() {
            return;
        }
        let stored = self.story.db.dump(31337, &tables()).await;
        let block = |row: &prism_testkit::Row| {
            self.mined[&row["block_hash"].parse::<B256>().unwrap()].clone()
        };
        let mut blocks: Vec<_> = stored.rows("blocks").map(block).collect();
        blocks.sort_by_key(|block| block.number);
        assert!(
            blocks.windows(2).all(|pair| pair[1].parent_hash == pair[0].hash),
            "the stored blocks don't link"
        );
        assert_eq!(stored.difference_from(&Tables::expected(&blocks)), None);
    }
}
