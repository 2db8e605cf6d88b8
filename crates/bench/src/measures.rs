//! Each figure in docs/performance.md.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use prism_testkit::Traffic;
use tokio::{net::TcpListener, sync::mpsc, time::sleep};

use crate::{
    Arguments, Error, Result,
    rig::{Cost, Rig, measure, quantile},
};

const REORG_DEPTH: u64 = 64;
const LATENCY_SAMPLES: u64 = 300;
/// The most runs at ten times the size.
const LONG_RUNS: usize = 3;
const ADDED_DELAY_MS: u64 = 50;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Measure {
    /// Whole blocks against pg_restore, and the requests that they take
    Blocks,
    /// Whole blocks from a node that answers late
    Delay,
    /// One token's events against pg_restore
    Events,
    /// Rolling back full blocks against ingesting them
    Rollback,
    /// From a new head to its webhook
    Latency,
    /// The calls and the delay for a block every twelve seconds, and the calls while stuck
    Head,
    /// A block with 30 contracts, and with 300
    Contracts,
    /// A reorg with 10,000 children of a factory, and with 100,000
    Children,
    /// From the end of an owner to another instance's first block
    Takeover,
    /// Each route of the read API
    Api,
    /// Blocks, events and rollback at ten times the size; needs 16 GB of memory
    Scale,
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values.into_iter().collect(), 0.5)
}

/// The network's settings, and the config's other sections.
type Workload = (&'static str, String);

fn one_token() -> Workload {
    let event = "event Transfer(address indexed from, address indexed to, uint256 value)";
    (
        "index: []",
        format!("contracts: {{ name: Token, address: {}, events: '{event}' }}", Traffic::token(0)),
    )
}

struct Bench {
    rig: Rig,
    blocks: u64,
    runs: usize,
}

pub(crate) async fn take(arguments: &Arguments) -> Result {
    let wants = |measure| arguments.measures.is_empty() || arguments.measures.contains(&measure);
    let (blocks, runs, whole) = (arguments.blocks, arguments.runs.max(1), ("", String::new()));
    let length = if wants(Measure::Scale) { blocks * 10 } else { blocks } + LATENCY_SAMPLES + 1;
    eprintln!("rendering {length} blocks");
    let mut bench = Bench { rig: Rig::start(&arguments.prism, length).await?, blocks, runs };
    println!(
        "PostgreSQL {}; medians of {runs} runs",
        bench.rig.query("postgres", "SHOW server_version").await?
    );

    if wants(Measure::Blocks) || wants(Measure::Delay) || wants(Measure::Scale) {
        let seconds = bench.against_restore("whole blocks", &whole, "transactions").await?;
        if wants(Measure::Delay) {
            bench.delayed(seconds, &whole).await?;
        }
        if wants(Measure::Scale) {
            bench.at_scale("whole blocks", seconds, &whole).await?;
            bench.rollback(blocks * 10).await?;
        }
    }
    if wants(Measure::Events) || wants(Measure::Scale) {
        let seconds = bench
            .against_restore("one token's events", &one_token(), "events.token_transfer")
            .await?;
        if wants(Measure::Scale) {
            bench.at_scale("one token's events", seconds, &one_token()).await?;
        }
    }
    if wants(Measure::Rollback) {
        bench.fresh(blocks, &whole).await?;
        bench.rollback(blocks).await?;
    }
    if wants(Measure::Latency) {
        bench.fresh(blocks, &whole).await?;
        bench.latency().await?;
    }
    if wants(Measure::Head) {
        crate::head::measure(&bench.rig).await?;
    }
    if wants(Measure::Contracts) {
        crate::contracts::blocks(&bench.rig).await?;
    }
    if wants(Measure::Children) {
        crate::contracts::reorgs(&bench.rig).await?;
    }
    if wants(Measure::Takeover) {
        bench.fresh(blocks, &whole).await?;
        crate::takeover::measure(&mut bench.rig, blocks, runs).await?;
    }
    if wants(Measure::Api) {
        bench.fresh(blocks, &whole).await?;
        measure(bench.rig.prism(&format!(
            "rollback --network bench --to {} --yes",
            blocks.saturating_sub(REORG_DEPTH)
        )))
        .await?;
        crate::api::measure(&bench.rig, blocks, &one_token().1).await?;
    }
    bench.rig.finish();
    Ok(())
}

impl Bench {
    async fn fresh(&mut self, blocks: u64, (settings, sections): &Workload) -> Result<Cost> {
        self.rig.reset().await?;
        self.rig.index(blocks, settings, sections).await
    }

    /// Returns prism's median time.
    async fn against_restore(
        &mut self,
        name: &str,
        workload: &Workload,
        table: &str,
    ) -> Result<f64> {
        let (mut runs, requests_before) = (Vec::new(), self.rig.node.requests().await?);
        for _ in 0..self.runs {
            runs.push((self.fresh(self.blocks, workload).await?, self.rig.restore().await?));
        }
        let requests = (self.rig.node.requests().await? - requests_before) as f64
            / (self.runs as u64 * self.blocks) as f64;
        let (seconds, rows) = (
            median(runs.iter().map(|run| run.0.seconds)),
            self.rig.query("prism", &format!("SELECT count(*) FROM {table}")).await?,
        );
        let ratios: Vec<_> = runs.iter().map(|run| run.0.seconds / run.1).collect();
        let [lowest, ratio, highest] = [0.0, 0.5, 1.0].map(|at| quantile(ratios.clone(), at));
        println!(
            "{name}: {seconds:.2} s for {rows} rows of {table}, {:.0} blocks/s; restore {:.2} s; ratio {ratio:.2} ({lowest:.2} to {highest:.2}); peak {:.0} MB; {requests:.3} requests a block",
            self.blocks as f64 / seconds,
            median(runs.iter().map(|run| run.1)),
            median(runs.iter().map(|run| run.0.peak_megabytes)),
        );
        let size = format!("SELECT pg_database_size('prism') / 1000 / {}", self.blocks);
        println!("{name}: {} kB a block on disk", self.rig.query("prism", &size).await?);
        Ok(seconds)
    }

    async fn delayed(&mut self, undelayed: f64, workload: &Workload) -> Result {
        self.rig.node.set_delay(ADDED_DELAY_MS).await?;
        let mut times = Vec::new();
        for _ in 0..self.runs {
            times.push(self.fresh(self.blocks, workload).await?.seconds);
        }
        let seconds = median(times);
        println!(
            "with {ADDED_DELAY_MS} ms on each request: {seconds:.2} s, {:.0}% of the rate",
            100.0 * undelayed / seconds
        );
        self.rig.node.set_delay(0).await
    }

    async fn at_scale(&mut self, name: &str, small: f64, workload: &Workload) -> Result {
        let mut costs = Vec::new();
        for _ in 0..self.runs.min(LONG_RUNS) {
            costs.push(self.fresh(self.blocks * 10, workload).await?);
        }
        let seconds = median(costs.iter().map(|cost| cost.seconds));
        let peak_megabytes = median(costs.iter().map(|cost| cost.peak_megabytes));
        println!(
            "{name}, ten times as many, {} runs: {seconds:.2} s, {:.0}% of the rate; peak {peak_megabytes:.0} MB",
            costs.len(),
            1000.0 * small / seconds
        );
        Ok(())
    }

    /// On a database that holds `stored` blocks.
    async fn rollback(&mut self, stored: u64) -> Result {
        let mut runs = Vec::new();
        for _ in 0..self.runs {
            let ingest = self.rig.index(stored + REORG_DEPTH, "", "").await?.seconds;
            runs.push((
                ingest,
                measure(self.rig.prism(&format!("rollback --network bench --to {stored} --yes")))
                    .await?
                    .seconds,
            ));
        }
        let [ingest, rollback] =
            [median(runs.iter().map(|run| run.0)), median(runs.iter().map(|run| run.1))]
                .map(|seconds| seconds * 1e3);
        println!(
            "{REORG_DEPTH} blocks on top of {stored}: ingested in {ingest:.0} ms, rolled back in {rollback:.0} ms"
        );
        Ok(())
    }

    async fn latency(&mut self) -> Result {
        let (listener, (sender, mut arrivals)) =
            (TcpListener::bind("127.0.0.1:0").await?, mpsc::unbounded_channel());
        let first = self.blocks + 1;
        let stream = format!(
            "streams: {{ type: webhook, endpoint: http://{}, secret: c2VjcmV0, start_block: {first} }}",
            listener.local_addr()?
        );
        let receive = async move |_body: String| {
            sender.send(Instant::now()).map_err(|_| "the benchmark is over")
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        self.rig.configure(&format!("ws: {}", self.rig.node.ws_url), &stream)?;
        let _prism = self.rig.prism("run").spawn()?;

        let mut samples = Vec::new();
        for number in first..=first + LATENCY_SAMPLES {
            let announced = Instant::now();
            self.rig.node.set_head(number).await?;
            let arrival =
                tokio::time::timeout(Duration::from_secs(30), arrivals.recv()).await.ok().flatten();
            samples.push(
                (arrival.ok_or_else(|| Error::Failed("no webhook came".into()))? - announced)
                    .as_secs_f64()
                    * 1e3,
            );
            // Blocks come apart from each other, and at no fixed phase of the poll.
            sleep(Duration::from_millis(40 + number % 7 * 10)).await;
        }
        // The first includes the start of the process.
        samples.remove(0);
        println!(
            "new head to webhook, {LATENCY_SAMPLES} blocks: p50 {:.0} ms, p99 {:.0} ms",
            quantile(samples.clone(), 0.5),
            quantile(samples, 0.99)
        );
        Ok(())
    }
}
