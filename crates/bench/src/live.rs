//! What live readers cost ingestion, and how soon they hear of a block.

use std::time::{Duration, Instant};

use prism_testkit::Traffic;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Error, Result,
    api::serve,
    rig::{Rig, quantile},
};

const READERS: u64 = 1_000;
/// Those that take every transfer. Each of the others follows one account.
const UNFILTERED: u64 = 10;
const SAMPLES: u64 = 30;

/// Connects, and then keeps `newest` at the last block that it has had a message of.
async fn connect(url: &str, readers: &mut JoinSet<()>) -> Result<watch::Receiver<u64>> {
    let mut response = reqwest::Client::new().get(url).send().await?.error_for_status()?;
    let (newest, receiver) = watch::channel(0);
    readers.spawn(async move {
        // A message may be cut anywhere, so its block counts once its end has come.
        let mut next_block = 0;
        while let Ok(Some(chunk)) = response.chunk().await {
            let text = String::from_utf8_lossy(&chunk);
            let id = text.rsplit_once("id: ").and_then(|(_, rest)| rest.split_once('\n'));
            next_block =
                id.and_then(|(id, _)| id.rsplit('-').next()?.parse().ok()).unwrap_or(next_block);
            if text.ends_with("\n\n") {
                newest.send_replace(u64::saturating_sub(next_block, 1));
            }
        }
    });
    Ok(receiver)
}

async fn all_reach(readers: &mut [watch::Receiver<u64>], block: u64) -> Result {
    for reader in readers {
        let reached = timeout(Duration::from_secs(120), reader.wait_for(|newest| *newest >= block));
        if !reached.await.is_ok_and(|outcome| outcome.is_ok()) {
            return Err(Error::Failed(format!("a live reader did not get block {block}")));
        }
    }
    Ok(())
}

/// The seconds from the head's jump to `blocks` until that is stored, and until the readers have it.
async fn catch_up(rig: &mut Rig, blocks: u64, readers: u64) -> Result<(f64, f64)> {
    rig.reset().await?;
    rig.node.set_head(1).await?;
    let (_prism, url) =
        serve(rig, &format!("ws: {}, read_tokens: false", rig.node.ws_url), "").await?;
    let (mut tasks, mut unfiltered) = (JoinSet::new(), Vec::new());
    for reader in 0..readers {
        let url = format!("{url}/api/v1/bench/live?include=token_transfers");
        match reader < UNFILTERED {
            true => unfiltered.push(connect(&url, &mut tasks).await?),
            false => drop(
                connect(&format!("{url}&to_address={}", Traffic::account(reader)), &mut tasks)
                    .await?,
            ),
        }
    }
    let (started, last) = (Instant::now(), format!("{url}/api/v1/bench/blocks/{blocks}"));
    rig.node.set_head(blocks).await?;
    let client = reqwest::Client::new();
    while !client.get(&last).send().await?.status().is_success() {
        sleep(Duration::from_millis(50)).await;
    }
    let stored = started.elapsed().as_secs_f64();
    all_reach(&mut unfiltered, blocks).await?;
    match tasks.try_join_next() {
        None => Ok((stored, started.elapsed().as_secs_f64())),
        Some(_) => Err(Error::Failed("a live reader was dropped".into())),
    }
}

/// In milliseconds, from each new head until the last of the readers has its every transfer.
async fn at_the_head(rig: &mut Rig, stored: u64) -> Result<Vec<f64>> {
    let (_prism, url) =
        serve(rig, &format!("ws: {}, read_tokens: false", rig.node.ws_url), "").await?;
    let (mut tasks, mut readers, mut delays) = (JoinSet::new(), Vec::new(), Vec::new());
    for _ in 0..READERS {
        readers.push(
            connect(&format!("{url}/api/v1/bench/live?include=token_transfers"), &mut tasks)
                .await?,
        );
    }
    for number in stored + 1..=stored + SAMPLES {
        let announced = Instant::now();
        rig.node.set_head(number).await?;
        all_reach(&mut readers, number).await?;
        delays.push(announced.elapsed().as_secs_f64() * 1e3);
    }
    Ok(delays)
}

pub(crate) async fn measure(rig: &mut Rig, blocks: u64, runs: usize) -> Result {
    let (mut shares, mut times) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let (alone, _) = catch_up(rig, blocks, 0).await?;
        let (stored, delivered) = catch_up(rig, blocks, READERS).await?;
        shares.push(100.0 * alone / stored);
        times.push(delivered);
    }
    let [lowest, share, highest] = [0.0, 0.5, 1.0].map(|at| quantile(shares.clone(), at));
    println!(
        "with {READERS} live readers: {share:.0}% of the rate without ({lowest:.0} to {highest:.0}); they have all {blocks} blocks after {:.1} s",
        quantile(times, 0.5)
    );
    let delays = at_the_head(rig, blocks).await?;
    let [p50, p99] = [0.5, 0.99].map(|at| quantile(delays.clone(), at));
    println!(
        "new head to the last of {READERS} unfiltered readers: p50 {p50:.0} ms, p99 {p99:.0} ms"
    );
    Ok(())
}
