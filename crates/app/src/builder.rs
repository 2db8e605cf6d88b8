//! The library's entry point, and the one place that lists the built-in sinks.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use prism_domain::{
    internal::suggest,
    ports::{ChainSource, ReorgCallback, SignalSource, Sink, SinkError},
};
use serde::de::DeserializeOwned;

use crate::{
    config::{Config, SinkContext, SinkTypes},
    error::Error,
};

/// prism, with the adapters that its features enable and any that you add.
#[must_use]
#[derive(Clone)]
pub struct Prism {
    pub(crate) sink_types: SinkTypes,
    pub(crate) callbacks: Vec<Arc<dyn ReorgCallback>>,
    pub(crate) sources: BTreeMap<String, Arc<dyn ChainSource>>,
    pub(crate) signals: Vec<(String, Arc<dyn SignalSource>)>,
}

impl Default for Prism {
    fn default() -> Self {
        Self::new()
    }
}

#[allow(unused_mut, reason = "every sink is a feature")]
fn built_in_sinks() -> SinkTypes {
    let mut types = SinkTypes::default();
    #[cfg(feature = "webhook")]
    types.add_described("webhook", |options, _| prism_infra_webhook::WebhookSink::new(options));
    #[cfg(feature = "kafka")]
    types.add_described("kafka", |options, _| prism_infra_kafka::KafkaSink::new(options));
    #[cfg(feature = "sns")]
    types.add_described("sns", |options, _| prism_infra_sns::SnsSink::new(options));
    #[cfg(feature = "redis")]
    types.add_described("redis", |options, _| prism_infra_redis::RedisSink::new(options));
    #[cfg(feature = "rabbitmq")]
    types.add_described("rabbitmq", |keys, _| prism_infra_rabbitmq::RabbitmqSink::new(keys));
    #[cfg(feature = "csv")]
    types.add_described("csv", |keys, it| Ok(prism_infra_csv::CsvSink::new(keys, it.folder)));
    types
}

impl Prism {
    /// The stock program.
    pub fn new() -> Self {
        let (callbacks, sources, signals) = <_>::default();
        Self { sink_types: built_in_sinks(), callbacks, sources, signals }
    }

    /// Adds a stream `type`. `make` gets the stream's keys that prism itself doesn't know.
    /// Its error is reported as a mistake in the config.
    pub fn sink<Options: DeserializeOwned, S: Sink + 'static>(
        mut self,
        name: &str,
        make: impl Fn(Options, SinkContext) -> Result<S, SinkError> + Send + Sync + 'static,
    ) -> Self {
        self.sink_types.add(name, make);
        self
    }

    /// Adds a callback for every network's reorgs. Callbacks run in the order that they were added,
    /// and before the config's command.
    pub fn on_reorg(mut self, callback: impl ReorgCallback + 'static) -> Self {
        self.callbacks.push(Arc::new(callback));
        self
    }

    /// Takes the blocks of the network named `network` from `source`. It then needs no `rpc`.
    pub fn chain_source(mut self, network: &str, source: impl ChainSource + 'static) -> Self {
        self.sources.insert(network.to_owned(), Arc::new(source));
        self
    }

    /// Lets `source` wake the follower of the network named `network`.
    pub fn signals(mut self, network: &str, source: impl SignalSource + 'static) -> Self {
        self.signals.push((network.to_owned(), Arc::new(source)));
        self
    }

    /// Reads a config, which has to have every network that an adapter was added for.
    pub(crate) fn load(&self, file: &Path, database_url: Option<&str>) -> Result<Config, Error> {
        let config = Config::load(file, database_url, &self.sink_types)?;
        let known: Vec<_> = config.networks.iter().map(|network| network.name.as_str()).collect();
        let mut named = self.sources.keys().chain(self.signals.iter().map(|(name, _)| name));
        match named.find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Error::Usage(format!(
                "this program has a source for network `{name}`, which {} lacks; {}",
                file.display(),
                suggest(name, &known)
            ))),
            None => Ok(config),
        }
    }
}
