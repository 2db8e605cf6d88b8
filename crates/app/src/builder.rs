//! The library's entry point, and the one place that lists the built-in sinks.

use std::{collections::BTreeMap, path::Path, process::ExitCode, sync::Arc};

use prism_domain::ports::{ChainSource, ReorgCallback, SignalSource, Sink, SinkError};
use serde::de::DeserializeOwned;

use crate::{
    cli::Cli,
    commands,
    config::{Config, SinkContext, SinkTypes, suggest},
    error::Error,
    service::Service,
    storage::Storage,
    terminal::Terminal,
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

/// Why [`Prism::run`] ended early. The message says what to do.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Failure(Error);

impl Failure {
    /// 1 for a failure, 2 for a bad config, and 3 for a halt in a run with an end block.
    pub fn exit_code(&self) -> u8 {
        self.0.exit_code()
    }
}

impl Default for Prism {
    fn default() -> Self {
        Self::new()
    }
}

impl Prism {
    /// The stock program.
    pub fn new() -> Self {
        let prism = Self {
            sink_types: SinkTypes::default(),
            callbacks: Vec::new(),
            sources: BTreeMap::new(),
            signals: Vec::new(),
        };
        #[cfg(feature = "webhook")]
        let prism =
            prism.sink("webhook", |options, _| prism_infra_webhook::WebhookSink::new(options));
        #[cfg(feature = "kafka")]
        let prism = prism.sink("kafka", |options, _| prism_infra_kafka::KafkaSink::new(options));
        #[cfg(feature = "sns")]
        let prism = prism.sink("sns", |options, _| prism_infra_sns::SnsSink::new(options));
        #[cfg(feature = "redis")]
        let prism = prism.sink("redis", |options, _| prism_infra_redis::RedisSink::new(options));
        #[cfg(feature = "rabbitmq")]
        let prism =
            prism.sink("rabbitmq", |options, _| prism_infra_rabbitmq::RabbitmqSink::new(options));
        #[cfg(feature = "csv")]
        let prism = prism.sink("csv", |options, context| {
            Ok(prism_infra_csv::CsvSink::new(options, context.folder))
        });
        prism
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

    /// Acts as the `prism` command: it reads the arguments, sets up logging and handles signals.
    pub fn main(self) -> ExitCode {
        let cli = match Cli::read() {
            Ok(cli) => cli,
            Err(code) => return code,
        };
        let terminal = Terminal::install(&cli);
        let outcome = tokio::runtime::Runtime::new().map_err(Error::from).and_then(|runtime| {
            let outcome = runtime.block_on(commands::dispatch(cli, &self, &terminal));
            // A callback that blocks a thread must not keep the process from ending.
            runtime.shutdown_timeout(std::time::Duration::from_secs(1));
            outcome
        });
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                terminal.complain(&error);
                ExitCode::from(error.exit_code())
            }
        }
    }

    /// Acts as `prism run --config`, on your tokio runtime and with your `tracing` subscriber. It
    /// ends when `stop` does, or when every network's end block is stored and delivered.
    ///
    /// Metrics go to the global `metrics` recorder. With none, prism installs the one behind its
    /// `/metrics`; with yours, that route is empty.
    pub async fn run(
        self,
        config: impl AsRef<Path>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        let config = self.load(config.as_ref(), None).map_err(Failure)?;
        let mut stop = std::pin::pin!(stop);
        let storage = tokio::select! {
            biased;
            storage = Storage::prepare(&config) => storage.map_err(Failure)?,
            () = &mut stop => return Ok(()),
        };
        let service = Service::new(&self, &config, &storage).map_err(Failure)?;
        service.run(&Terminal::default(), stop).await.map_err(Failure)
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
