//! What the running service tells the API about itself.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;
use prism_domain::{
    Name,
    internal::{Activity, Duty, Monitor},
    ports::{ChainSource, StoreError},
};
use prism_engine::{NetworkMetrics, NetworkTask, Progress, Tenure};
use prism_infra_postgres::Database;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    config::Config,
    metrics::{RECORDER, derived_metrics},
    status::Report,
};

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
        let derived = tokio::time::timeout(
            std::time::Duration::from_secs(1),
            derived_metrics(&self.database),
        )
        .await;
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
}
