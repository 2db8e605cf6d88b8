use std::io::{IsTerminal, stderr};

use futures_util::{StreamExt, stream};
use prism_domain::{ChainId, Name, internal::NetworkRegistry, ports::ChainSource};
use prism_engine::{Backoff, Complaints};
use prism_infra_rpc::{RpcConfig, RpcSource};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::rpc_flag;
use crate::{
    Prism,
    cli::RunArgs,
    config::{Config, Network},
    error::Error,
    service::Service,
    storage::Storage,
    terminal::Terminal,
};

pub(super) async fn run(
    args: RunArgs,
    prism: &Prism,
    terminal: &Terminal,
    stop: &CancellationToken,
) -> Result<(), Error> {
    // From the start, since by default the signal would end the process.
    let hangups = args.rpc.is_empty().then(|| signal(SignalKind::hangup())).transpose()?;
    let (project, had_terminal) = (args.project.clone(), stderr().is_terminal());
    let Some(prepared) = stop.run_until_cancelled(prepare(args, prism)).await else {
        return Ok(());
    };
    let (config, storage) = prepared?;
    let hangups = stream::unfold(hangups, async |mut hangups| {
        hangups.as_mut()?.recv().await.map(|()| ((), hangups))
    });
    let reloads = hangups.filter_map(async |()| {
        if had_terminal && !stderr().is_terminal() {
            stop.cancel();
            return None;
        }
        Some(project.config_with_rpc_hint(prism))
    });
    Service::new(prism, config, &storage, terminal)?.run(stop.cancelled(), reloads).await
}

async fn prepare(args: RunArgs, prism: &Prism) -> Result<(Config, Storage), Error> {
    if args.rpc.is_empty() {
        let config = args.project.config_with_rpc_hint(prism)?;
        return Storage::prepare(&config).await.map(|storage| (config, storage));
    }
    let mut config = args.project.database_only()?;
    let mut network = Network::new(name_for(ChainId(0))?, rpc_flag(&args.rpc)?);
    network.rpc.skip_checks.extend(args.skip_checks);
    network.start_block = args.from.map(|from| from.0).unwrap_or_default();
    network.end_block = args.to.map(|to| to.0);
    network.check().map_err(|invalid| Error::Usage(invalid.message))?;

    let storage = Storage::prepare(&config).await?;
    let chain_id = identify(&network.rpc).await?;
    let stored = storage
        .retry_while_down(|| storage.database.networks())
        .await?
        .into_iter()
        .find(|stored| stored.spec.chain_id == chain_id);
    // With no config, nobody has asked for other tables.
    network.index = stored.as_ref().map(|stored| stored.spec.index.clone()).unwrap_or_default();
    network.name = stored.map_or_else(|| name_for(chain_id), |stored| Ok(stored.spec.name))?;
    network.chain_id = Some(chain_id);
    config.networks.push(network);
    Ok((config, storage))
}

pub(super) fn name_for(chain_id: ChainId) -> Result<Name, Error> {
    let name = chain_id.usual_name().map_or(format!("chain-{chain_id}"), str::to_owned);
    name.parse().map_err(|error| Error::Usage(format!("{error}")))
}

/// With no config, the chain has to be known before the network can have a name.
pub(super) async fn identify(rpc: &RpcConfig) -> Result<ChainId, Error> {
    let source = RpcSource::new(rpc).map_err(|error| Error::Usage(error.to_string()))?;
    let (mut backoff, mut complaints) = (Backoff::default(), Complaints::default());
    loop {
        match source.identify(None).await {
            Ok(chain_id) => return Ok(chain_id),
            Err(error) if complaints.is_due(&error.to_string()) => {
                tracing::warn!(endpoint = %error.endpoint, "waiting for the chain id: {}", error.fault);
            }
            Err(_) => {}
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}
