//! A world's chain, and the provider and backends that serve it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use fastrand::Rng;
use prism_domain::{
    B256, BlockRef,
    ports::{Signal, SignalError, SignalSource},
};
use prism_testkit::{Branch, Effect, Fault, SimBlock, SimChain, SimNode, Traffic};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::setup::Setup;
use crate::tests::support::provider::{BLOCK_RECEIPTS, LOGS, ONE_RECEIPT, Plan, Provider};

const BLOCK: &str = "eth_getBlockByNumber";
/// The most blocks that are not final, and so the longest dead branch.
pub(super) const REVERSIBLE: u64 = 14;
/// Enough for a skip, and few enough that every block is still checked as a recent one.
const SKIPPED: u64 = 175;

pub(super) struct Node {
    rng: Rng,
    pub node: SimNode,
    pub plan: Option<Plan>,
    provider: Option<Provider>,
    /// A second endpoint that is stuck at the start, and may claim a far head.
    spare: Option<SimNode>,
    pub rumours: Rumours,
    /// Whether `eth_getLogs` counts a transaction that no block lists.
    miscounts: bool,
    /// Whether the chain has yet to jump far ahead.
    will_jump: bool,
    /// Every block that was ever canonical, and the states that a backend may be stuck in.
    pub mined: HashMap<B256, Arc<SimBlock>>,
    past: Vec<Arc<SimChain>>,
    orphans: Vec<Branch>,
}

impl Node {
    pub(super) async fn start(setup: &mut Setup, mut rng: Rng) -> Self {
        let mut chain = SimChain::starting_at(rng.u64(..), setup.first);
        chain.mine(rng.u64(12..=REVERSIBLE));
        (chain.finalized, chain.has_traces) = (Some(setup.first), true);
        let node = SimNode::start(chain).await.unwrap();
        setup.socket = rng.bool().then(|| node.ws_url());
        let plan = (rng.u8(..3) == 0).then(|| any_plan(&mut rng, setup.skips));
        let provider = match &plan {
            Some(plan) => Some(Provider::start(node.url(), plan.clone(), rng.u64(..)).await),
            None => None,
        };
        let (miscounts, will_jump, jumps_first) = (rng.u8(..5) == 0, setup.skips, rng.bool());
        let (mined, past, orphans) = <_>::default();
        let mut spare = None;
        if rng.u8(..4) == 0 {
            let stuck = spare.insert(SimNode::start((*node.chain()).clone()).await.unwrap());
            stuck.inject(Fault::on(BLOCK, far()).with_param("latest").times(rng.u32(1..20)));
        }
        let rumours = Rumours(watch::Sender::new(Signal::NewHead));
        let mut node = Self {
            rng,
            node,
            plan,
            provider,
            spare,
            rumours,
            miscounts,
            will_jump,
            mined,
            past,
            orphans,
        };
        node.remember();
        node.heal();
        if will_jump && jumps_first {
            node.jump();
        }
        node
    }

    /// The config's `rpc`.
    pub(super) fn urls(&self) -> String {
        let first = self.provider.as_ref().map_or_else(|| self.node.url(), |it| it.url.clone());
        format!(
            "{:?}",
            Vec::from_iter([first].into_iter().chain(self.spare.as_ref().map(SimNode::url)))
        )
    }

    pub(super) fn chain(&self) -> Arc<SimChain> {
        self.node.chain()
    }

    /// A signal of a reorg that may never have been.
    pub(super) fn spread_rumour(&mut self) -> String {
        let head = self.chain().head().clone();
        let signal = match self.rng.bool() {
            true => {
                Signal::RethReorg { first_orphaned: head.number.saturating_sub(self.rng.u64(..6)) }
            }
            false => Signal::RemovedLog(BlockRef { number: head.number, hash: head.hash }),
        };
        self.rumours.0.send_replace(signal);
        format!("a socket says {signal:?}")
    }

    pub(super) fn mine(&mut self, blocks: u64) {
        self.change(|chain, _, _| chain.mine(blocks));
    }

    fn change(&mut self, change: impl FnOnce(&mut SimChain, &mut Rng, &mut Vec<Branch>)) {
        self.node.update(|chain| {
            change(chain, &mut self.rng, &mut self.orphans);
            chain.finalized = chain.finalized.max(chain.head().number.checked_sub(REVERSIBLE));
        });
        self.remember();
    }

    fn remember(&mut self) {
        let chain = self.chain();
        self.mined.extend(chain.blocks().iter().map(|block| (block.hash, block.clone())));
        self.past.push(chain);
    }

    pub(super) fn move_chain(&mut self) -> String {
        if self.will_jump && self.rng.u8(..4) == 0 {
            return self.jump();
        }
        self.change(|chain, rng, orphans| {
            let finalized = chain.finalized.unwrap();
            let reversible = chain.head().number - finalized;
            match rng.u8(..8) {
                0..2 => chain.mine(rng.u64(1..4)),
                2..5 => orphans.push(chain.reorg(rng.u64(0..=reversible), rng.u64(1..9))),
                5..7 => {
                    let is_alive = |it: &Branch| it.first().is_some_and(|it| it.number > finalized);
                    let returning = orphans.pop().filter(is_alive);
                    orphans.extend(returning.and_then(|branch| chain.restore(branch)));
                }
                _ => chain.finalized = Some(finalized + rng.u64(0..=reversible)),
            }
        });
        let chain = self.chain();
        let (head, finalized) = (chain.head(), chain.finalized.unwrap());
        format!("the head is {} {:#}, and {finalized} is final", head.number, head.hash)
    }

    /// Leaves prism far behind, and a backend on a branch that died near the new finalized block.
    /// One that died more than a window below it could not be told from the chain.
    fn jump(&mut self) -> String {
        (self.will_jump, self.orphans) = (false, Vec::new());
        self.heal();
        self.change(|chain, _, _| {
            chain.traffic = Traffic::Empty;
            chain.mine(SKIPPED);
            chain.traffic = Traffic::Varied;
            chain.mine(6);
        });
        self.past.drain(..self.past.len() - 1);
        let dead = self.past[0].clone();
        self.change(|chain, rng, _| {
            chain.reorg(4, 8);
            chain.finalized = Some(chain.head().number - rng.u64(0..8));
        });
        let backend = if self.rng.bool() { self.add_backend(dead) } else { String::new() };
        format!("the chain jumps to {}; {backend}", self.chain().head().number)
    }

    /// One that answers some of the next calls, or all but those for the finalized block.
    fn add_backend(&mut self, chain: Arc<SimChain>) -> String {
        let (head, share) = (chain.head().clone(), self.rng.choice([0.3, 0.6, 1.0]).unwrap());
        let (has_tag, calls) = (self.rng.bool(), self.rng.u32(1..40));
        let rng = Mutex::new(self.rng.fork());
        let is_its_turn = move |params: &Value| {
            (has_tag || params[0] != "finalized") && rng.lock().unwrap().f64() < share
        };
        self.node.inject(Fault::always(Effect::Backend(chain)).when(is_its_turn).times(calls));
        format!(
            "a backend at {} {:#} answers {share} of calls, {calls} in all",
            head.number, head.hash
        )
    }

    pub(super) fn misbehave(&mut self) -> String {
        let each = |edit: fn(&mut Value)| {
            Effect::edit(move |all| all.as_array_mut().unwrap().iter_mut().for_each(edit))
        };
        let receipts = |effect| Fault::on(BLOCK_RECEIPTS, effect);
        let (what, fault) = match self.rng.u8(..16) {
            0 => ("null blocks", Fault::on(BLOCK, Effect::Result(Value::Null))),
            1 => ("no receipts", receipts(Effect::Result(json!([])))),
            2 => ("null receipts", receipts(Effect::Result(Value::Null))),
            3 => ("receipts with no logs", receipts(each(|it| it["logs"] = json!([])))),
            4 => ("foreign receipts", receipts(each(|it| it["blockHash"] = json!(B256::ZERO)))),
            5 => ("no logs", Fault::on(LOGS, Effect::Result(json!([])))),
            6 => ("HTTP 502", Fault::always(Effect::Http(502, None, "Bad Gateway".into()))),
            7 => ("HTTP 429", Fault::always(Effect::Http(429, None, String::new()))),
            8 | 9 => ("a far head", Fault::on(BLOCK, far()).with_param("latest")),
            10 => ("a far finalized block", Fault::on(BLOCK, far()).with_param("finalized")),
            11 => ("no traces", Fault::on("debug_traceBlockByHash", Effect::Result(json!([])))),
            _ => {
                let chain = self.rng.choice(&self.past).unwrap().clone();
                return self.add_backend(chain);
            }
        };
        let times = self.rng.u32(1..6);
        self.node.inject(fault.times(times));
        format!("{what}, {times} times")
    }

    /// Until it is healed.
    pub(super) fn go_down(&self) {
        for node in self.spare.iter().chain([&self.node]) {
            node.inject(Fault::always(Effect::Http(502, None, String::new())));
        }
    }

    pub(super) fn heal(&mut self) -> String {
        self.node.heal();
        if self.miscounts {
            let one_more = Effect::edit(|logs| {
                for log in logs.as_array_mut().unwrap() {
                    let index = log["transactionIndex"].as_str().unwrap();
                    log["transactionIndex"] =
                        json!(u64::from_str_radix(&index[2..], 16).unwrap() + 1);
                }
            });
            self.node.inject(Fault::on(LOGS, one_more));
        }
        "the node is well".to_owned()
    }
}

#[derive(Clone)]
pub(super) struct Rumours(watch::Sender<Signal>);

#[async_trait]
impl SignalSource for Rumours {
    fn label(&self) -> String {
        "rumours".to_owned()
    }

    async fn listen(&self, emit: &(dyn Fn(Signal) + Send + Sync)) -> SignalError {
        let mut signals = self.0.subscribe();
        while signals.changed().await.is_ok() {
            emit(*signals.borrow());
        }
        SignalError::new("the world has ended")
    }
}

fn far() -> Effect {
    Effect::edit(|block| block["number"] = 1_000_000_000.into())
}

/// A provider that can yield the data, with limits small enough for so short a chain to meet.
fn any_plan(rng: &mut Rng, is_long: bool) -> Plan {
    let has_receipts = |plan: &Plan| plan.has(BLOCK_RECEIPTS) || plan.has(ONE_RECEIPT);
    let mut plan = std::iter::repeat_with(|| Plan::any(rng)).find(has_receipts).unwrap();
    // Each skip of the clock lets only one paced request through, and a long chain takes hundreds.
    plan.calls_a_second.take_if(|_| is_long);
    plan.cuts_off_logs_at = rng.bool().then(|| rng.usize(2..12));
    plan
}
