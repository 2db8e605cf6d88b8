//! What the running service tells the API about itself.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{Arc, LazyLock},
};

use async_trait::async_trait;
use metrics::gauge;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use prism_domain::{
    Name,
    internal::{Activity, Duty, Monitor, NetworkRegistry},
    ports::{ChainSource, StoreError},
};
use prism_engine::{NetworkMetrics, NetworkTask, Progress, Tenure};
use prism_infra_postgres::Database;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{config::Config, status::Report};

const SECONDS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

const HELP: [(&str, &str); 22] = [
    (
        "reorg_handling_duration_seconds",
        "From looking for a fork to its rollback having committed.",
    ),
    ("reorg_events_deleted_total", "Rows that reorgs deleted, blocks not counted."),
    (
        "reorg_events_reindexed_total",
        "Rows written at heights that a reorg had emptied, blocks not counted.",
    ),
    ("reorg_detection_source_total", "Reorgs, by what revealed them."),
    ("reorg_cascade_total", "Reorgs found before the previous one's blocks were replaced."),
    ("head_block", "The node's newest block."),
    ("tip_block", "The newest stored block."),
    ("finalized_block", "The newest final block."),
    ("lag_blocks", "Blocks between the tip and the head."),
    ("seconds_since_progress", "Time since a block or a contract's range was last stored."),
    ("halted", "1 while the network is halted."),
    ("owner", "1 on the instance that follows the network."),
    ("rows_written_total", "Rows stored, by table."),
    ("rpc_calls_total", "JSON-RPC calls. Each call in a batch counts."),
    ("rpc_errors_total", "HTTP requests that failed or had a failed call."),
    ("rpc_request_duration_seconds", "The time that HTTP requests took."),
    ("stream_lag_blocks", "Blocks that a stream has yet to send."),
    ("stream_dead_letters", "Skipped messages that could still be sent."),
    ("stream_failures_total", "Failed attempts to deliver."),
    (
        "export_lag_blocks",
        "Final blocks that fill whole files, and that an export has yet to write.",
    ),
    ("export_files_total", "Files that an export has written."),
    ("export_failures_total", "Failed steps of an export."),
];

/// If the program around prism has a recorder already, the metrics go to that one.
pub(crate) static RECORDER: LazyLock<Option<PrometheusHandle>> = LazyLock::new(|| {
    let handle = PrometheusBuilder::new()
        .set_buckets(&SECONDS)
        .and_then(PrometheusBuilder::install_recorder)
        .ok();
    // The exporter keeps one description for a name, whatever its kind.
    HELP.into_iter()
        .for_each(|(name, help)| metrics::describe_gauge!(format!("prism_{name}"), help));
    handle
});

struct Watched {
    name: Name,
    end_block: Option<u64>,
    source: Arc<dyn ChainSource>,
    progress: watch::Receiver<Progress>,
    metrics: Arc<NetworkMetrics>,
    tenure: Tenure,
}

pub(crate) struct ServiceMonitor {
    database: Database,
    networks: Vec<Watched>,
    duties: BTreeSet<Duty>,
}

/// Folds samples into their histograms, which otherwise only a scrape would do. Never returns.
pub(crate) async fn upkeep() -> Infallible {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        RECORDER.iter().for_each(PrometheusHandle::run_upkeep);
    }
}

#[async_trait]
impl Monitor for ServiceMonitor {
    async fn networks(&self) -> Result<Vec<Value>, StoreError> {
        let Report { networks, streams, exports } =
            Report::read(&self.database, &self.duties).await?;
        let stats = networks.iter().map(|network| {
            let watched = self.networks.iter().find(|watched| watched.name.as_str() == network.name);
            let endpoints = watched.into_iter().flat_map(|watched| watched.source.health());
            let mut stats = json!(network);
            stats["end_block"] = json!(watched.and_then(|watched| watched.end_block));
            stats["streams"] = json!(streams.iter().filter(|stream| stream.network == network.name).collect::<Vec<_>>());
            stats["exports"] = json!(exports.iter().filter(|export| export.network == network.name).collect::<Vec<_>>());
            stats["endpoints"] = endpoints.map(|(endpoint, fault)| json!({ "endpoint": endpoint, "fault": fault.map(|it| it.to_string()) })).collect();
            stats
        });
        Ok(stats.collect())
    }

    fn is_backfilling(&self, network: &Name) -> bool {
        let mut watched = self.networks.iter().filter(|watched| watched.name == *network);
        watched.any(|it| it.progress.borrow().follower.activity == Activity::Backfilling)
    }

    /// The networks' gauges need no database, so they still tell when that is down.
    async fn metrics(&self) -> String {
        for Watched { name, progress, metrics, tenure, .. } in &self.networks {
            let (position, condition) = {
                let progress = progress.borrow();
                (progress.position.unwrap_or_default(), progress.condition())
            };
            let set = |metric: &'static str, value: f64| {
                gauge!(metric, "network" => name.to_string()).set(value)
            };
            set("prism_head_block", position.head.unwrap_or(0) as f64);
            set("prism_tip_block", position.tip.map_or(0, |tip| tip.number) as f64);
            set("prism_finalized_block", position.finalized.unwrap_or(0) as f64);
            set("prism_lag_blocks", position.lag().unwrap_or(0) as f64);
            set("prism_seconds_since_progress", metrics.since_progress().as_secs_f64());
            set("prism_owner", f64::from(tenure.lease().is_some()));
            set("prism_halted", f64::from(condition.activity == Activity::Halted));
        }
        let readers = tokio::time::timeout(std::time::Duration::from_secs(1), async {
            Report::of_readers(&self.database, &self.database.roster().await?, &self.duties).await
        })
        .await;
        let (streams, exports) = readers
            .into_iter()
            .flatten()
            .next()
            .map(|it| (it.streams, it.exports))
            .unwrap_or_default();
        for status in exports {
            gauge!("prism_export_lag_blocks", "network" => status.network, "export" => status.name)
                .set(status.lag as f64);
        }
        for status in streams {
            gauge!("prism_stream_lag_blocks", "network" => status.network.clone(), "stream" => status.name.clone()).set(status.lag as f64);
            gauge!("prism_stream_dead_letters", "network" => status.network.clone(), "stream" => status.name.clone()).set(status.dead_letters as f64);
        }
        let derived =
            tokio::time::timeout(std::time::Duration::from_secs(1), self.derived_metrics()).await;
        RECORDER.iter().map(PrometheusHandle::render).chain(derived.into_iter().flatten()).collect()
    }
}

impl ServiceMonitor {
    pub(crate) fn new(config: &Config, database: Database, tasks: &[NetworkTask]) -> Self {
        let watched = |task: &NetworkTask| Watched {
            name: task.network.name.clone(),
            end_block: task.network.end_block,
            source: task.source.clone(),
            progress: task.progress.subscribe(),
            metrics: task.metrics.clone(),
            tenure: task.tenure.clone(),
        };
        Self { database, networks: tasks.iter().map(watched).collect(), duties: config.duties() }
    }

    /// From a recorder of their own, so that a message that no longer holds leaves no series behind.
    async fn derived_metrics(&self) -> Result<String, StoreError> {
        let recorder = PrometheusBuilder::new().build_recorder();
        for stored in self.database.networks().await? {
            for status in self.database.chain(stored.spec.chain_id).derived.statuses().await? {
                let labels = [("network", stored.spec.name.to_string()), ("table", status.name)];
                let (fails, message) =
                    (status.error.is_some(), ("message", status.error.unwrap_or_default()));
                metrics::with_local_recorder(&recorder, || {
                    metrics::describe_gauge!(
                        "prism_derived_lag_blocks",
                        "Blocks that a derived table has yet to take in."
                    );
                    metrics::describe_gauge!(
                        "prism_derived_failing",
                        "1 while a derived table fails, with PostgreSQL's message."
                    );
                    gauge!("prism_derived_lag_blocks", &labels).set(status.lag as f64);
                    gauge!("prism_derived_failing", &[&labels[..], &[message]].concat())
                        .set(f64::from(fails));
                });
            }
        }
        Ok(recorder.handle().render())
    }
}
