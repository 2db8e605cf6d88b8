//! What following the head costs on default settings, and how late a block's webhook is.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use axum::Json;
use prism_testkit::{Effect, Fault, SimChain, SimNode, Traffic};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep_until},
};

use crate::{
    Error, Result,
    rig::{Rig, quantile},
};

const SLOT_SECONDS: u64 = 12;
/// The blocks that exist at the start, of which half are final, and those that are measured.
const HISTORY: u64 = 128;
const BLOCKS: u64 = 20;
const BLOCK: &str = "eth_getBlockByNumber";
const METHODS: [&str; 5] =
    [BLOCK, "eth_getBlockReceipts", "eth_getTransactionReceipt", "eth_getLogs", "eth_chainId"];

/// Each network's name, and whether it has a socket and indexes only events.
const NETWORKS: [(&str, bool, bool); 4] = [
    ("blocks_polled", false, false),
    ("blocks_socket", true, false),
    ("events_polled", false, true),
    ("events_socket", true, true),
];

type Arrivals = Arc<Mutex<HashMap<(String, u64), Instant>>>;

/// A node whose block `HISTORY` is stamped `now`, with a block for every slot.
async fn node(chain: &SimChain, chain_id: u64, now: u64) -> Result<SimNode> {
    let mut chain = chain.clone();
    chain.chain_id = chain_id;
    let node = SimNode::start(chain).await?;
    let stamp = move |block: &mut Value| {
        let number =
            block["number"].as_str().and_then(|hex| u64::from_str_radix(&hex[2..], 16).ok());
        block["timestamp"] =
            (now + number.unwrap_or(0) * SLOT_SECONDS - HISTORY * SLOT_SECONDS).into();
    };
    node.inject(Fault::on(BLOCK, Effect::edit(stamp)));
    Ok(node)
}

fn calls(node: &SimNode) -> usize {
    METHODS.iter().map(|method| node.calls(method).len()).sum()
}

fn polls(node: &SimNode) -> usize {
    node.calls(BLOCK).iter().filter(|params| params[0] == "latest").count()
}

async fn webhook(arrivals: Arrivals) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let stream = format!(
        "streams: {{ type: webhook, endpoint: http://{}, secret: c2VjcmV0 }}",
        listener.local_addr()?
    );
    let receive = async move |Json(message): Json<Value>| {
        let network = message["network"].as_str().unwrap_or_default().to_owned();
        let mut arrivals = arrivals.lock().unwrap_or_else(PoisonError::into_inner);
        let block = message["block_number"].as_u64().unwrap_or_default();
        arrivals.entry((network, block)).or_insert_with(Instant::now);
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    Ok(stream)
}

pub(crate) async fn measure(rig: &Rig) -> Result {
    let mut chain = SimChain::new(1);
    chain.mine(HISTORY);
    chain.traffic = Traffic::Mainnet;
    chain.mine(BLOCKS);
    chain.finalized = Some(HISTORY / 2);
    let future = chain.fork(BLOCKS);
    rig.reset().await?;

    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let start = Instant::now() - Duration::from_nanos(since_1970.subsec_nanos().into());
    let (mut nodes, mut networks, mut contracts) = (Vec::new(), Vec::new(), Vec::new());
    for (chain_id, (name, has_socket, events_only)) in (1_000..).zip(NETWORKS) {
        let node = node(&chain, chain_id, since_1970.as_secs()).await?;
        let ws = if has_socket { format!("ws: {},", node.ws_url()) } else { String::new() };
        let index = if events_only { "index: []" } else { "" };
        networks.push(format!("{{ name: {name}, rpc: {}, {ws} {index} }}", node.url()));
        contracts.extend(events_only.then(|| {
            let event = "event Transfer(address indexed from, address indexed to, uint256 value)";
            let token = Traffic::token(0);
            format!(
                "{{ name: Token{chain_id}, network: {name}, address: {token}, events: '{event}' }}"
            )
        }));
        nodes.push(node);
    }
    // On Ethereum, no block of this node passes the check of its gas.
    let stuck = node(&chain, 1, since_1970.as_secs()).await?;
    let spoil = Effect::edit(|receipts| {
        receipts.as_array_mut().into_iter().flatten().for_each(|it| it["gasUsed"] = "0x1".into());
    });
    stuck.inject(Fault::on(METHODS[1], spoil));
    networks.push(format!("{{ name: stuck, rpc: {}, start_block: 1 }}", stuck.url()));
    nodes.push(stuck);

    let arrivals = Arrivals::default();
    let (networks, contracts) = (networks.join(", "), contracts.join(", "));
    let stream = webhook(arrivals.clone()).await?;
    rig.write_config(&format!("networks: [{networks}]\ncontracts: [{contracts}]\n{stream}"))?;
    let _prism = rig.prism("run").env("RUST_LOG", "error").spawn()?;

    // From late in one slot to late in another, so that only the start-up is left out.
    let at = |seconds: f64| start + Duration::from_secs_f64(seconds);
    let late_in = |slot: u64| at((slot * SLOT_SECONDS) as f64 + SLOT_SECONDS as f64 * 0.75);
    sleep_until(late_in(0)).await;
    let before: Vec<_> = nodes.iter().map(|node| (calls(node), polls(node))).collect();
    let (mut rng, mut published) = (fastrand::Rng::with_seed(1), Vec::new());
    for (slot, block) in (1..).zip(future) {
        // A block reaches a node one to three seconds into its slot.
        sleep_until(at((slot * SLOT_SECONDS + 1) as f64 + 2.0 * rng.f64())).await;
        published.push((block.number, Instant::now()));
        for node in &nodes {
            node.update(|chain| {
                chain.restore(vec![block.clone()]);
                chain.finalized = Some(HISTORY / 2 + slot);
            });
        }
    }
    sleep_until(late_in(BLOCKS)).await;

    let spent =
        nodes.iter().zip(before).map(|(it, before)| (calls(it) - before.0, polls(it) - before.1));
    let (mut spent, arrivals) = (spent, arrivals.lock().unwrap_or_else(PoisonError::into_inner));
    for ((name, ..), (calls, polls)) in NETWORKS.into_iter().zip(spent.by_ref()) {
        let delay = |(block, at): &(u64, Instant)| {
            Some((*arrivals.get(&(name.to_owned(), *block))? - *at).as_secs_f64())
        };
        let delays: Option<Vec<_>> = published.iter().map(delay).collect();
        let delays = delays.ok_or_else(|| Error::Failed(format!("{name} missed a block")))?;
        println!(
            "{name}, {BLOCKS} blocks: {:.2} calls a block, {:.2} of them polls; delay p50 {:.2} s, most {:.2} s",
            calls as f64 / BLOCKS as f64,
            polls as f64 / BLOCKS as f64,
            quantile(delays.clone(), 0.5),
            quantile(delays, 1.0),
        );
    }
    for (calls, polls) in spent {
        let [beyond, polls] =
            [calls - polls, polls].map(|it| it as f64 / (BLOCKS * SLOT_SECONDS) as f64);
        println!("stuck at a failed check: {beyond:.2} calls a second, and {polls:.2} polls");
    }
    Ok(())
}
