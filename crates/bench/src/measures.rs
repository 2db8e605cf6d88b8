//! Each figure in docs/performance.md.

use clap::ValueEnum;
use prism_testkit::Traffic;

use crate::{
    Arguments, Result, latency,
    node::REORG_DEPTH,
    rig::{Cost, Rig, measure, quantile},
};

/// The most runs at ten times the size.
const LONG_RUNS: usize = 3;
const ADDED_DELAY_MS: u64 = 50;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Measure {
    /// Whole blocks against pg_restore, and the requests that they take
    Blocks,
    /// Whole blocks from a node that answers late
    Delay,
    /// Whole blocks with `native_transfers` against the same without
    Traces,
    /// Derived balances: a backfill, a block and a reorg, the last two also on a tenth of the rows
    Derived,
    /// One token's events against pg_restore
    Events,
    /// Rolling back full blocks against ingesting them
    Rollback,
    /// A reorg under a running prism against ingesting its blocks
    Reorg,
    /// From a new head to its webhook
    Latency,
    /// The same while the history of tables fills, and that of a contract
    History,
    /// The calls and the delay for a block every twelve seconds, and the calls while stuck
    Head,
    /// The processor time of 50 networks with no new blocks
    Idle,
    /// A block with 30 contracts, and with 300
    Contracts,
    /// A reorg with 10,000 children of a factory, and with 100,000
    Children,
    /// From the end of an owner to another instance's first block
    Takeover,
    /// Each route of the read API
    Api,
    /// Indexed GraphQL pages with a relation
    Graphql,
    /// Ingestion with 1,000 live readers against the same with none
    Live,
    /// `prism export` against cryo
    Export,
    /// The size of the database over ten times the blocks that it keeps
    Retention,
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
    let length = if wants(Measure::Scale) { blocks * 10 } else { blocks } + latency::SAMPLES + 1;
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
    if wants(Measure::Traces) {
        bench.traced(&whole).await?;
    }
    if wants(Measure::Derived) {
        crate::derived::measure(&mut bench.rig, blocks, runs).await?;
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
    if wants(Measure::Reorg) {
        bench.fresh(blocks, &whole).await?;
        crate::reorg::measure(&mut bench.rig, blocks, runs).await?;
    }
    if wants(Measure::Latency) {
        bench.fresh(blocks, &whole).await?;
        latency::usual(&mut bench.rig, blocks).await?;
    }
    if wants(Measure::History) {
        latency::beside_history(&mut bench.rig, blocks).await?;
    }
    if wants(Measure::Head) {
        crate::head::measure(&bench.rig).await?;
    }
    if wants(Measure::Idle) {
        crate::idle::measure(&bench.rig).await?;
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
    if wants(Measure::Graphql) {
        crate::graphql::measure(&mut bench.rig, blocks).await?;
    }
    if wants(Measure::Live) {
        crate::live::measure(&mut bench.rig, blocks, runs).await?;
    }
    if wants(Measure::Export) {
        crate::lake::export(&mut bench.rig, &arguments.python, blocks, runs).await?;
    }
    if wants(Measure::Retention) {
        crate::lake::retention(&mut bench.rig, blocks).await?;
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

    async fn traced(&mut self, untraced: &Workload) -> Result {
        let traced =
            ("index: [transactions, token_transfers, accounts, native_transfers]", String::new());
        // The node renders its traces when they are first asked for.
        self.fresh(self.blocks, &traced).await?;
        let mut runs = Vec::new();
        for _ in 0..self.runs {
            runs.push((
                self.fresh(self.blocks, untraced).await?,
                self.fresh(self.blocks, &traced).await?,
            ));
        }
        println!(
            "with traces: {:.2} s for {} native transfers, {:.0}% of the rate without; peak {:.0} MB",
            median(runs.iter().map(|run| run.1.seconds)),
            self.rig.query("prism", "SELECT count(*) FROM native_transfers").await?,
            median(runs.iter().map(|run| 100.0 * run.0.seconds / run.1.seconds)),
            median(runs.iter().map(|run| run.1.peak_megabytes)),
        );
        Ok(())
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
}
