//! The whole service, with all its loops running at once, in a world that a seed draws: a config,
//! replicas, a provider with several backends, an operator, a failing database, unreliable brokers,
//! a lake and pruning.
//!
//! `PRISM_SIM_SEEDS=300` runs that many seeds, and `PRISM_SIM_SEED=17` just that one, or with
//! both, those from it on. A seed fixes the world and its moves; how they interleave with prism also
//! depends on the machine's timing.

mod clock;
mod derived;
mod fresh_index;
mod instance;
mod lake;
mod live;
mod node;
mod operator;
mod promises;
mod pruning;
mod setup;

use std::{
    collections::HashSet,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use fastrand::Rng;
use futures_util::FutureExt;
use live::LiveReader;
use node::Node;
use operator::Operator;
use prism_domain::BlockRef;
use setup::Setup;

use super::support::TestDatabase;

const QUICK_SEEDS: u64 = 20;
const MOVES: std::ops::Range<u32> = 4..18;
const WORKERS: u64 = 3;
const MOST_FAILURES: usize = 10;

#[test]
fn the_promises_hold_in_any_world() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = match (number("PRISM_SIM_SEED"), number("PRISM_SIM_SEEDS")) {
        (Some(first), count) => first..first + count.unwrap_or(1),
        (None, count) => 0..count.unwrap_or(QUICK_SEEDS),
    };
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = async || {
        let db = Arc::new(TestDatabase::new().await.with_cheap_logins().await);
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| seeds.contains(it));
        while let Some(seed) = take().filter(|_| failed.lock().unwrap().len() < MOST_FAILURES) {
            let started = std::time::Instant::now();
            let run = async { World::new(db.clone(), seed).await.run().await };
            match AssertUnwindSafe(run).catch_unwind().await {
                Ok(()) => eprintln!("seed {seed} passed in {:.1?}", started.elapsed()),
                Err(_) => failed.lock().unwrap().push(seed),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..WORKERS.min(seeds.end - seeds.start) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            scope.spawn(|| runtime.unwrap().block_on(work()));
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "replay one of {failed:?} with PRISM_SIM_SEED");
}

struct World {
    rng: Rng,
    /// For the lake and for pruning.
    archive_rng: Rng,
    db: Arc<TestDatabase>,
    node: Node,
    operator: Operator,
    live_reader: Option<LiveReader>,
    /// The blocks that each stream's consumer has held as final.
    once_final: [HashSet<BlockRef>; 3],
    /// What has happened, for the report of a failure.
    story: Vec<String>,
}

impl World {
    async fn new(db: Arc<TestDatabase>, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (mut setup, mut archive_rng) = (Setup::any(&mut rng), Rng::with_seed(!seed));
        setup.add_archive(&mut archive_rng);
        let mut node = Node::start(&mut setup, rng.fork()).await;
        let mut story = vec![format!("seed {seed}: {setup:?}, {:?}", node.plan)];
        // Some choices are made once, at the start, so that is when a lie matters most.
        story.extend((0..rng.u8(..3)).map(|_| node.misbehave()));
        let operator = Operator::start(db.clone(), setup, &node, rng.fork()).await;
        let reader = LiveReader::any(&operator.setup, operator.ports.subscribe(), rng.fork());
        // One that stays away for long is told that its blocks are gone.
        let live_reader = (rng.bool() && operator.setup.pruning.is_none()).then_some(reader);
        Self {
            rng,
            archive_rng,
            db,
            node,
            operator,
            live_reader,
            once_final: <_>::default(),
            story,
        }
    }

    async fn run(mut self) {
        self.take_turn().await;
        for _ in 0..self.rng.u32(MOVES) {
            let happened = match self.rng.u8(..44) {
                0..12 => self.node.move_chain(),
                12..18 => self.node.misbehave(),
                18..20 => self.node.heal(),
                20..23 => self.operator.kill_and_restart().await,
                23..25 => self.break_database().await,
                25..29 => self.operator.command(&self.node.chain()).await,
                29..31 => self.operator.back_up_or_restore().await,
                31 => self.node.spread_rumour(),
                32..38 => self.operator.add_to_config().await,
                38 => self.operator.reload_all(),
                39..41 => self.operator.redefine_tables().await,
                41 => self.check_derived_against_their_source().await,
                _ => self.check_that_readers_see_one_chain().await,
            };
            self.story.push(happened);
            self.move_archive().await;
            self.take_turn().await;
            self.check_finality().await;
        }
        if self.rng.u8(..8) == 0 {
            self.check_that_it_says_why_it_waits().await;
        }
        self.node.heal();
        self.operator.sinks.iter().for_each(|sink| sink.behave());
        self.operator.setup.lake.iter().for_each(|lake| lake.set_reachable(true));
        self.operator.reload_all();
        self.check_that_it_gets_there().await;
        self.check_finality().await;
        self.check_tables().await;
        self.check_derived_against_the_chain().await;
        self.check_consumers().await;
        self.check_the_live_reader().await;
        self.check_that_each_reorg_had_a_rival().await;
        self.check_the_lake().await;
        self.check_that_it_prunes().await;
        if self.operator.start_before_additions.is_some() && self.operator.setup.pruning.is_none() {
            self.check_against_a_fresh_index().await;
        }
    }

    async fn move_archive(&mut self) {
        let (mut rng, setup) = (self.archive_rng.fork(), &self.operator.setup);
        match (rng.u8(..8), &setup.lake) {
            (draw @ 0..2, Some(lake)) => {
                lake.set_reachable(draw == 0);
                self.story.push(format!("the lake is reachable: {}", draw == 0));
            }
            (2, _) => self.check_that_the_lake_is_final(),
            (3..6, _) if setup.pruning.is_some() => {
                // Few blocks would be final otherwise.
                self.node.mine(rng.u64(..6));
                self.take_turn().await;
                let happened = self.prune(&mut rng).await;
                self.story.push(happened);
            }
            _ => {}
        }
    }

    async fn break_database(&mut self) -> String {
        // While prism starts, a statement that the database refuses ends it, as it should.
        if self.rng.bool() || !self.operator.has_started().await {
            self.db.cut_connections().await;
            return "the connections are cut".to_owned();
        }
        let table = self.operator.refuse_writes().await;
        let happened = self.node.move_chain();
        self.take_turn().await;
        self.operator.accept_writes().await;
        format!("writes to {table} fail for a while; {happened}")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.story.join("\n"));
        }
    }
}
