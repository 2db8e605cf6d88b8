//! From a new head to its webhook.

use std::time::{Duration, Instant};

use tokio::{
    net::TcpListener,
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    Error, Result,
    rig::{Rig, measure, quantile},
};

pub(crate) const SAMPLES: u64 = 300;
/// How many blocks are stored before their history is.
const STORED: u64 = 10;
/// How many samples pass between two looks at whether history still fills.
const LOOK_EVERY: usize = 5;
const ANY_TRANSFER: &str = "contracts: { name: Any, start_block: 1, events: 'Transfer(address indexed from, address indexed to, uint256 value)' }";

/// In milliseconds, for the blocks above `stored`. Those after `until`, a query, is true don't count.
async fn sample(
    rig: &mut Rig,
    stored: u64,
    (start_block, contracts): (u64, &str),
    until: Option<&str>,
) -> Result<Vec<f64>> {
    let (listener, (sender, mut arrivals)) =
        (TcpListener::bind("127.0.0.1:0").await?, mpsc::unbounded_channel());
    rig.write_config(&format!(
        "networks: {{ name: bench, rpc: {}, ws: {}, start_block: {start_block} }}\n{contracts}\n\
         streams: {{ type: webhook, endpoint: http://{}, secret: c2VjcmV0, start_block: {},
                     include: [token_transfers, large_transfers] }}",
        rig.node.url,
        rig.node.ws_url,
        listener.local_addr()?,
        stored + 1,
    ))?;
    let receive =
        async move |_body: String| sender.send(Instant::now()).map_err(|_| "the benchmark is over");
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    let _prism = rig.prism("run").spawn()?;

    let mut samples = Vec::new();
    for number in stored + 1..=stored + 1 + SAMPLES {
        let announced = Instant::now();
        rig.node.set_head(number).await?;
        let arrival = timeout(Duration::from_secs(30), arrivals.recv()).await.ok().flatten();
        let arrival = arrival.ok_or_else(|| Error::Failed("no webhook came".into()))?;
        // The first includes the start of the process.
        samples.extend((number > stored + 1).then(|| (arrival - announced).as_secs_f64() * 1e3));
        if let Some(query) = until.filter(|_| samples.len() % LOOK_EVERY == 0)
            && rig.query("prism", query).await? == "t"
        {
            samples.truncate(samples.len().saturating_sub(LOOK_EVERY));
            break;
        }
        // Blocks come apart from each other, and at no fixed phase of the poll.
        sleep(Duration::from_millis(40 + number % 7 * 10)).await;
    }
    Ok(samples)
}

fn print(what: &str, samples: Vec<f64>) -> Result {
    if samples.is_empty() {
        return Err(Error::Failed(
            "the history was filled before any sample; raise --blocks".into(),
        ));
    }
    let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|fraction| quantile(samples.clone(), fraction));
    println!("{what}, {} blocks: p50 {p50:.0} ms, p90 {p90:.0} ms, p99 {p99:.0} ms", samples.len());
    Ok(())
}

/// On a database that holds `stored` blocks.
pub(crate) async fn usual(rig: &mut Rig, stored: u64) -> Result {
    print("new head to webhook", sample(rig, stored, (1, ""), None).await?)
}

pub(crate) async fn beside_history(rig: &mut Rig, blocks: u64) -> Result {
    let late_start = blocks.saturating_sub(STORED).max(1);
    let is_filled = Some("SELECT max(first_block) = 1 FROM coverage");
    let is_contract_filled = Some("SELECT first_block = 1 FROM coverage WHERE name = 'Any'");
    let late_contract = ANY_TRANSFER.replace("start_block: 1,", &format!("start_block: {blocks},"));
    for (what, config, until) in [
        ("with no history to fill", (late_start, ""), None),
        ("while whole blocks fill", (1, ""), is_filled),
        ("with a contract that has no history", (late_start, &late_contract), None),
        ("while that contract fills", (late_start, ANY_TRANSFER), is_contract_filled),
    ] {
        rig.reset().await?;
        rig.node.set_head(blocks).await?;
        let url = &rig.node.url;
        rig.write_config(&format!(
            "networks: {{ name: bench, rpc: {url}, start_block: {late_start}, end_block: {blocks} }}"
        ))?;
        measure(rig.prism("run")).await?;
        print(&format!("new head to webhook {what}"), sample(rig, blocks, config, until).await?)?;
    }
    Ok(())
}
