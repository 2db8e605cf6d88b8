//! The loops that a config calls for, each with its adapters.

use std::{collections::BTreeSet, sync::Arc};

use prism_domain::internal::Duty;
use prism_engine::{ChainClaims, ExportTask, Keeper, NetworkMetrics, NetworkTask, RelayTask};
use prism_infra_postgres::Database;

use crate::{
    Prism,
    config::{Config, Stream},
    error::Error,
};

#[derive(Default)]
pub(super) struct Tasks {
    /// In the config's order.
    pub networks: Vec<NetworkTask>,
    pub relays: Vec<RelayTask>,
    pub exports: Vec<ExportTask>,
    /// Those that are as they were in the earlier config.
    pub unchanged: BTreeSet<Duty>,
}

impl Tasks {
    /// It keeps what it can of the `earlier` ones: an endpoint's client has learnt its limits, and a
    /// sink has its connections.
    pub(super) fn new(
        prism: &Prism,
        config: &Config,
        database: &Database,
        keeper: &Keeper,
        earlier: Option<(&Config, &Self)>,
    ) -> Result<Self, Error> {
        let (store, claims) = (Arc::new(database.clone()), ChainClaims::default());
        let mut tasks = Self::default();
        config
            .streams
            .iter()
            .flat_map(Stream::warnings)
            .for_each(|warning| tracing::warn!("{warning}"));
        for network in &config.networks {
            let duty = |stream| Duty { network: network.name.clone(), stream };
            let was = earlier.and_then(|(config, tasks)| {
                config.networks.iter().zip(&tasks.networks).find(|(it, _)| it.name == network.name)
            });
            let source = match was.filter(|(was, _)| was.source_digest == network.source_digest) {
                Some((_, task)) => task.source.clone(),
                None => prism.source_for(network)?,
            };
            let (metrics, progress, committed) = match was {
                Some((_, it)) => (it.metrics.clone(), it.progress.clone(), it.committed.clone()),
                None => {
                    (Arc::new(NetworkMetrics::new(&network.name)), <_>::default(), <_>::default())
                }
            };
            if was.is_some_and(|(was, _)| {
                (was.digest, &was.contracts) == (network.digest, &network.contracts)
            }) && earlier.is_some_and(|(was, _)| was.on_reorg == config.on_reorg)
            {
                tasks.unchanged.insert(duty(None));
            }
            let task = NetworkTask {
                network: network.settings.clone(),
                source,
                signals: prism.signals_for(network),
                store: store.clone(),
                tenure: keeper.tenure(duty(None)),
                callbacks: prism.callbacks_for(config, database)?,
                metrics,
                claims: claims.clone(),
                progress,
                committed,
                readers: was.map(|(_, it)| it.readers.clone()).unwrap_or_default(),
            };

            // These always start again, since their keys are not in the config.
            for export in config.exports.iter().filter(|it| it.networks.contains(&network.name)) {
                tasks.exports.push(ExportTask {
                    name: export.name.clone(),
                    network: network.name.clone(),
                    target: export.target.clone(),
                    lake: export.lake.clone(),
                    store: store.clone(),
                    tenure: keeper.tenure(duty(Some(export.name.clone()))),
                    committed: task.committed.clone(),
                    refusal: <_>::default(),
                });
            }

            for stream in &config.streams {
                let Some((_, subscription)) =
                    stream.subscriptions.iter().find(|it| it.0 == network.name)
                else {
                    continue;
                };
                let (duty, awaited) =
                    (duty(Some(stream.name.clone())), network.end_block.is_some());
                let relays = earlier.iter().filter(|(was, _)| {
                    was.streams
                        .iter()
                        .any(|it| (&it.name, it.digest) == (&stream.name, stream.digest))
                });
                let mut relays = relays
                    .flat_map(|(_, tasks)| &tasks.relays)
                    .filter(|it| it.stream == stream.name);
                if relays.clone().any(|it| {
                    (&it.network, it.awaited, &it.subscription.tables)
                        == (&network.name, awaited, &subscription.tables)
                }) {
                    tasks.unchanged.insert(duty.clone());
                }
                tasks.relays.push(RelayTask {
                    stream: stream.name.clone(),
                    network: network.name.clone(),
                    subscription: subscription.clone(),
                    sink: relays.next().map_or(&stream.sink, |it| &it.sink).clone(),
                    store: store.clone(),
                    tenure: keeper.tenure(duty),
                    awaited,
                    committed: task.committed.clone(),
                    progress: task.progress.clone(),
                });
            }
            tasks.networks.push(task);
        }
        Ok(tasks)
    }
}
