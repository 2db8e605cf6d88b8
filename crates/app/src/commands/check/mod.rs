mod estimate;
mod trial;

use std::{collections::BTreeMap, path::Path};

use estimate::Workload;
use prism_domain::{ChainId, Name, ports::NetworkRegistry};
use prism_infra_postgres::Database;
use prism_infra_rpc::{Findings, RpcSource};
use trial::{Stored, Trial};

use crate::{
    Prism,
    adapters::rpc_source,
    config::{Config, Network},
    error::Error,
    follow::CommandCallback,
    storage::PRIVATE_HOME,
    terminal::Terminal,
};

type StoredNetworks = BTreeMap<Name, (ChainId, Stored)>;

/// Tries the database and each endpoint, and changes nothing.
pub(super) async fn run(config: Config, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let mut problems = 0;
    let mut report = |subject: &str, outcome: Result<String, Error>| {
        problems += u32::from(outcome.is_err());
        terminal.say(outcome.map_or_else(
            |error| format!("FAILED  {subject}: {error}"),
            |finding| format!("ok      {subject}: {finding}"),
        ));
    };
    let contracts = config.networks.iter().flat_map(|network| &network.contracts).count();
    report(
        "config",
        Ok(format!(
            "networks: {}, contracts: {contracts}, streams: {}",
            config.networks.len(),
            config.streams.len()
        )),
    );

    if let Some(command) = CommandCallback::configured(&config)? {
        report("on_reorg", executable(&command.program));
    }
    let mut stored = StoredNetworks::new();
    report("database", database(&config, &mut stored).await);
    for network in &config.networks {
        let name = network.name.as_str();
        let (chain_id, stored) = stored.remove(&network.name).unzip();
        let (mut chain_id, stored) = (network.chain_id.or(chain_id), stored.unwrap_or_default());
        if let Some(source) = prism.sources.get(name) {
            let trial =
                Trial { network, stored: &stored, source: &**source, findings: &Findings::default };
            report(name, serves(&trial, &mut chain_id).await.map(|(served, _)| served));
            continue;
        }
        // One at a time, or failover would hide a broken one.
        let endpoints = &network.rpc.endpoints;
        for endpoints in endpoints.chunks(1).chain(endpoints.is_empty().then_some(&[][..])) {
            let mut alone = network.clone();
            alone.rpc.endpoints = endpoints.to_vec();
            let source = rpc_source(&alone)?;
            report(name, endpoint(network, &stored, &source, &mut chain_id).await);
        }
    }
    if problems == 0 {
        Ok(())
    } else {
        Err(Error::Failed(format!("checks that failed: {problems}")))
    }
}

fn executable(program: &Path) -> Result<String, Error> {
    match which::which(program) {
        Ok(path) => Ok(format!("{} can be run", path.display())),
        Err(_) => {
            Err(Error::Failed(format!("{} is missing, or not executable", program.display())))
        }
    }
}

async fn database(config: &Config, stored: &mut StoredNetworks) -> Result<String, Error> {
    let Some(url) = &config.database_url else {
        return Ok(format!(
            "none is configured, so `prism run` uses a private one in {}",
            config.folder.join(PRIVATE_HOME).display()
        ));
    };
    let database = Database::connect(url, &config.schema).await?;
    if !database.is_migrated().await? {
        return Ok(format!("{url} answers, and `prism run` will migrate it"));
    }
    for network in database.networks().await? {
        let chain_id = network.spec.chain_id;
        let (position, checkpoints) = database.chain(chain_id).checkpoints().await?;
        let progress = Stored { position: Some(position), checkpoints };
        stored.insert(network.spec.name, (chain_id, progress));
    }
    Ok(format!("{url} is up to date"))
}

async fn serves(
    trial: &Trial<'_>,
    chain_id: &mut Option<ChainId>,
) -> Result<(String, Workload), Error> {
    let chain_id = *chain_id.insert(trial.source.identify(*chain_id).await?);
    let (served, workload) = trial.run(chain_id).await?;
    Ok((format!("{} is chain {chain_id} {served}", trial.source.endpoint()), workload))
}

async fn endpoint(
    network: &Network,
    stored: &Stored,
    source: &RpcSource,
    chain_id: &mut Option<ChainId>,
) -> Result<String, Error> {
    let findings = || source.findings().pop().unwrap_or_default();
    let (served, workload) =
        serves(&Trial { network, stored, source, findings: &findings }, chain_id).await?;
    let (limits, calls) = (findings(), workload.describe(network));
    Ok(format!("{served}\n        limits met: {limits}\n        calls: {calls}"))
}
