//! What many contracts add to the cost of a block, and many children to that of a reorg.

use std::time::{Duration, Instant};

use axum::Json;
use prism_testkit::{SimChain, SimEvent, SimNode, SimTx, Traffic};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    process::Child,
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    Error, Result,
    rig::{Rig, quantile},
};

const TRANSFER: &str = "event Transfer(address indexed from, address indexed to, uint256 value)";
const SAMPLES: u32 = 30;
/// Each block has a transfer of this many tokens, however many are indexed.
const ACTIVE_TOKENS: u64 = 10;
const CHILDREN_IN_A_BLOCK: u64 = 5_000;

/// prism following a node, with a webhook for the first contract.
struct Following<'a> {
    rig: &'a Rig,
    node: SimNode,
    hashes: mpsc::UnboundedReceiver<String>,
    _prism: Child,
}

fn transfers() -> Vec<SimTx> {
    let transfer = |token| {
        let (from, amount) = (Traffic::account(1), <_>::default());
        SimEvent::Erc20 { token: Traffic::account(1_000 + token), from, to: from, amount }
    };
    vec![SimTx { events: (0..ACTIVE_TOKENS).map(transfer).collect(), ..SimTx::default() }]
}

impl<'a> Following<'a> {
    async fn start(
        rig: &'a Rig,
        mut chain: SimChain,
        index: &str,
        contracts: &str,
    ) -> Result<Self> {
        chain.mine_block(transfers());
        let (node, listener) =
            (SimNode::start(chain).await?, TcpListener::bind("127.0.0.1:0").await?);
        rig.reset().await?;
        rig.write_config(&format!(
            "networks: {{ name: bench, rpc: {}, ws: {}, start_block: 0, {index} }}\ncontracts: [{contracts}]\n\
             streams: {{ type: webhook, endpoint: http://{}, secret: c2VjcmV0, include: C0.Transfer }}",
            node.url(),
            node.ws_url(),
            listener.local_addr()?,
        ))?;
        let (sender, hashes) = mpsc::unbounded_channel();
        let receive = async move |Json(message): Json<Value>| {
            drop(sender.send(message["block_hash"].as_str().unwrap_or_default().to_owned()));
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        let _prism = rig.prism("run").env("RUST_LOG", "error").spawn()?;
        let mut following = Self { rig, node, hashes, _prism };
        following.await_head().await?;
        // The indexes are built afterwards.
        let (count, mut before) = ("SELECT count(*) FROM pg_index", String::new());
        while std::mem::replace(&mut before, rig.query("prism", count).await?) != before {
            sleep(Duration::from_secs(3)).await;
        }
        Ok(following)
    }

    async fn await_head(&mut self) -> Result {
        let head = self.node.chain().head().hash.to_string();
        while let Ok(Some(hash)) = timeout(Duration::from_secs(300), self.hashes.recv()).await {
            if hash == head {
                return Ok(());
            }
        }
        Err(Error::Failed("no webhook came".into()))
    }

    /// A session publishes its counters when it ends.
    async fn rows_read(&self) -> Result<f64> {
        let end =
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = 'prism'";
        self.rig.query("postgres", end).await?;
        let read = "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
                         + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)";
        self.rig.query("prism", read).await?.parse().map_err(|_| Error::Failed("no count".into()))
    }

    /// Replaces `depth` blocks with one more, again and again, and words what that costs.
    async fn cost(mut self, depth: u64) -> Result<String> {
        let (before, mut times) = (self.rows_read().await?, Vec::new());
        for _ in 0..SAMPLES {
            sleep(Duration::from_millis(300)).await;
            let started = Instant::now();
            self.node.update(|chain| {
                chain.fork(depth);
                (0..=depth).for_each(|_| chain.mine_block(transfers()));
            });
            self.await_head().await?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        let rows = (self.rows_read().await? - before) / f64::from(SAMPLES);
        Ok(format!("{rows:.0} rows read, {:.0} ms to the webhook", quantile(times, 0.5)))
    }
}

pub(crate) async fn blocks(rig: &Rig) -> Result {
    let others = (1..10).map(|at| format!("event E{at}()"));
    let events = Vec::from_iter(others.chain([TRANSFER.to_owned()]));
    let contract = |at: u64| {
        format!("{{ name: C{at}, address: {}, events: {events:?} }}", Traffic::account(1_000 + at))
    };
    for (name, index) in [("events only", "index: []"), ("whole blocks", "")] {
        for count in [30, 300] {
            let contracts = Vec::from_iter((0..count).map(contract)).join(", ");
            let following = Following::start(rig, SimChain::new(1), index, &contracts).await?;
            println!("a block with {count} contracts, {name}: {}", following.cost(0).await?);
        }
    }
    Ok(())
}

pub(crate) async fn reorgs(rig: &Rig) -> Result {
    let factory = Traffic::FACTORY;
    let contract = format!(
        "{{ name: C0, events: '{TRANSFER}',
            factory: {{ address: {factory}, event: 'Created(address indexed child)', parameter: child }} }}"
    );
    for (name, index) in [("events only", "index: []"), ("whole blocks", "")] {
        for children in [10_000, 100_000] {
            let mut chain = SimChain::new(1);
            for first in (0..children).step_by(CHILDREN_IN_A_BLOCK as usize) {
                let created =
                    |at| SimEvent::Created { factory, child: Traffic::account(1_000 + at) };
                let events = (first..first + CHILDREN_IN_A_BLOCK).map(created).collect();
                chain.mine_block(vec![SimTx { events, ..SimTx::default() }]);
            }
            let following = Following::start(rig, chain, index, &contract).await?;
            println!("a reorg with {children} children, {name}: {}", following.cost(1).await?);
        }
    }
    Ok(())
}
