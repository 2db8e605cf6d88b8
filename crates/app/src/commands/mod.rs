//! What each command does.

mod demo;
mod rollback;
mod run;
mod status;
mod verify;

use std::path::Path;

use prism_domain::{Name, StoredNetwork, ports::NetworkRegistry};
use prism_infra_rpc::RpcConfig;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::{Cli, Command, Project},
    config::{Config, HttpUrl, suggest},
    error::Error,
    storage::Storage,
    terminal::Terminal,
};

const DEFAULT_CONFIG: &str = "prism.yaml";

pub(crate) async fn dispatch(cli: Cli, terminal: &Terminal) -> Result<(), Error> {
    let stop = stop_on_signal()?;
    let unfinished = || Err(Error::Failed("interrupted before it was done".into()));
    let brief = async |command: futures_util::future::LocalBoxFuture<'_, Result<(), Error>>| {
        stop.run_until_cancelled(command).await.unwrap_or_else(unfinished)
    };
    match cli.command {
        Command::Run(args) => run::run(args, terminal, &stop).await,
        Command::Demo(args) => demo::run(args, terminal, &stop).await,
        Command::Status(args) => brief(Box::pin(status::run(args, terminal))).await,
        Command::Verify(args) => brief(Box::pin(verify::run(args, terminal))).await,
        Command::Rollback(args) => brief(Box::pin(rollback::run(args, terminal))).await,
        Command::Migrate(project) => brief(Box::pin(migrate(project, terminal))).await,
    }
}

async fn migrate(project: Project, terminal: &Terminal) -> Result<(), Error> {
    let config = project.config_if_any()?;
    let _storage = Storage::prepare(&config).await?;
    terminal.say(format_args!("schema `{}` is up to date", config.schema));
    Ok(())
}

/// Cancelled by SIGTERM or Ctrl-C.
fn stop_on_signal() -> Result<CancellationToken, Error> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            stop.cancel();
        });
    }
    Ok(stop)
}

impl Project {
    /// The config file, which has to exist.
    fn config(&self) -> Result<Config, Error> {
        if !self.has_config() {
            return Err(Error::Usage(format!(
                "there is no {DEFAULT_CONFIG} here; write one with `prism init`, or give --config FILE or --rpc URL"
            )));
        }
        let file = self.config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG));
        Ok(Config::load(file, self.database_url.as_deref())?)
    }

    /// For a command that needs only the database.
    fn config_if_any(&self) -> Result<Config, Error> {
        if self.has_config() { self.config() } else { self.database_only() }
    }

    fn database_only(&self) -> Result<Config, Error> {
        Ok(Config::without_file(self.database_url.as_deref())?)
    }

    fn has_config(&self) -> bool {
        self.config.is_some() || Path::new(DEFAULT_CONFIG).exists()
    }
}

fn rpc_flag(urls: &[String]) -> Result<RpcConfig, Error> {
    let endpoints =
        urls.iter().map(|url| url.parse().map(|HttpUrl(url)| url.into())).collect::<Result<_, _>>();
    Ok(RpcConfig::new(endpoints.map_err(|error| Error::Usage(format!("--rpc: {error}")))?))
}

async fn stored_network(
    registry: &dyn NetworkRegistry,
    name: &Name,
) -> Result<StoredNetwork, Error> {
    let networks = registry.networks().await?;
    let names: Vec<_> = networks.iter().map(|network| network.spec.name.as_str()).collect();
    let unknown = || {
        Error::Usage(format!("no network `{name}` is stored; {}", suggest(name.as_str(), &names)))
    };
    networks.iter().find(|network| network.spec.name == *name).cloned().ok_or_else(unknown)
}
