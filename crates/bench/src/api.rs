//! How quickly each route answers.

use std::time::{Duration, Instant};

use prism_testkit::Traffic;
use tokio::process::Child;

use crate::{
    Error, Result,
    rig::{Rig, quantile},
};

pub(crate) const REQUESTS: usize = 300;

/// Starts prism, and returns it with its API's URL once it is at the head.
pub(crate) async fn serve(rig: &Rig, settings: &str, sections: &str) -> Result<(Child, String)> {
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    rig.configure(settings, &format!("{sections}\napi: {{ listen: '{address}' }}"))?;
    let (prism, url) = (rig.prism("run").spawn()?, format!("http://{address}"));
    let ready = format!("{url}/ready?network=bench");
    while !reqwest::get(&ready).await.is_ok_and(|response| response.status().is_success()) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok((prism, url))
}

/// Drawn by row, so busy addresses come up as often as they do on the chain.
pub(crate) async fn sample(rig: &Rig, column: &str, table: &str) -> Result<Vec<String>> {
    let select = format!(
        "SELECT '0x' || encode({column}, 'hex') FROM {table} ORDER BY md5(tx_hash) LIMIT {REQUESTS}"
    );
    Ok(rig.query("prism", &select).await?.lines().map(str::to_owned).collect())
}

/// `contracts` must define `Token`, with a `Transfer` event.
pub(crate) async fn measure(rig: &Rig, blocks: u64, contracts: &str) -> Result {
    let (_prism, url) = serve(rig, "", contracts).await?;
    let client = reqwest::Client::new();
    let get = async |path: &str| {
        let response = client.get(format!("{url}{path}")).send().await.ok()?;
        let status = response.status();
        response.bytes().await.ok().map(|_| status.as_u16())
    };
    // Autovacuum does this within a minute of a backfill.
    rig.query("prism", "ANALYZE").await?;

    let sample = async |column: &str, table: &str| sample(rig, column, table).await;
    let (hashes, senders) =
        (sample("tx_hash", "transactions").await?, sample("from_address", "transactions").await?);
    let tokens = sample("token_address", "token_transfers").await?;
    let heights: Vec<_> =
        (0..REQUESTS as u64).map(|at| (1 + at * 37 % blocks).to_string()).collect();
    let unknown: Vec<_> =
        (0..REQUESTS as u64).map(|at| Traffic::account(at).into_word().to_string()).collect();
    let none = vec![String::new()];
    let under_network = [
        ("stats", &none),
        ("reorgs", &none),
        ("blocks?to_block=", &heights),
        ("blocks/", &heights),
        ("transactions?cursor=", &heights),
        ("transactions?from_address=", &senders),
        ("transactions?to_address=", &senders),
        ("transactions/", &hashes),
        ("transactions/", &unknown),
        ("failed-transactions?to_block=", &heights),
        ("large-transfers?from_address=", &senders),
        ("token-transfers?token_address=", &tokens),
        ("token-transfers?to_address=", &senders),
        ("accounts/", &senders),
        ("events/Token/Transfer?to_block=", &heights),
        ("events/Token/Transfer?to=", &senders),
    ];
    let others = ["/", "/health", "/ready", "/metrics", "/openapi.json", "/api/v1/networks"]
        .map(|path| (path.to_owned(), &none));

    for (route, values) in under_network
        .map(|(route, values)| (format!("/api/v1/bench/{route}"), values))
        .into_iter()
        .chain(others)
    {
        let mut times = Vec::new();
        for value in values.iter().cycle().take(REQUESTS) {
            let (path, started) = (format!("{route}{value}"), Instant::now());
            let expected = if *values == unknown { 404 } else { 200 };
            if get(&path).await != Some(expected) {
                return Err(Error::Failed(format!("{path} did not answer {expected}")));
            }
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        println!(
            "{route}: p50 {:.1} ms, p99 {:.1} ms",
            quantile(times.clone(), 0.5),
            quantile(times, 0.99)
        );
    }
    Ok(())
}
