//! The Prometheus recorder, and what each metric means.

use std::{convert::Infallible, sync::LazyLock};

use metrics::gauge;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use prism_domain::{internal::NetworkRegistry, ports::StoreError};
use prism_infra_postgres::Database;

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

/// Folds samples into their histograms, which otherwise only a scrape would do. Never returns.
pub(crate) async fn upkeep() -> Infallible {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        RECORDER.iter().for_each(PrometheusHandle::run_upkeep);
    }
}

/// From a recorder of their own, so that a message that no longer holds leaves no series behind.
pub(crate) async fn derived_metrics(database: &Database) -> Result<String, StoreError> {
    let recorder = PrometheusBuilder::new().build_recorder();
    for stored in database.networks().await? {
        for status in database.chain(stored.spec.chain_id).derived.statuses().await? {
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
