mod estimate;
mod start;
mod trial;

use std::{cell::Cell, collections::BTreeSet, path::Path};

use estimate::Workload;
use prism_domain::{
    ChainId,
    internal::{ExportError, ExportTarget, LakeFolder, table_ranges},
};
use prism_infra_postgres::Layout;
use prism_infra_rpc::{Findings, RpcSource};
use start::Start;
use trial::{Stored, Trial};

use crate::{
    Prism,
    adapters::rpc_source,
    config::{Config, Export, Network, Stream},
    error::Error,
    on_reorg::CommandCallback,
    terminal::Terminal,
};

/// Tries the database and each endpoint, and changes nothing. What `prism run` would refuse at its
/// start, it refuses with the same error.
pub(super) async fn run(config: Config, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let (problems, mut refusal) = (Cell::new(0), None);
    let report = |subject: &str, outcome: Result<String, Error>| {
        problems.set(problems.get() + u32::from(outcome.is_err()));
        terminal.say(outcome.map_or_else(
            |error| format!("FAILED  {subject}: {error}"),
            |finding| format!("ok      {subject}: {finding}"),
        ));
    };
    let contracts = config.networks.iter().flat_map(|network| &network.contracts);
    let contracts = BTreeSet::from_iter(contracts.map(|it| &it.name)).len();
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
    let mut start = Start::default();
    report("database", start.open(&config).await);
    for outcome in start.prepare_tables(&config).await? {
        let warning = outcome.as_ref().ok().and_then(Layout::warning);
        let outcome = outcome.map(|layout| layout.to_string()).map_err(Error::of_config);
        if let Err(Error::Usage(message)) = &outcome {
            refusal.get_or_insert(Error::Usage(message.clone()));
        }
        report("tables", outcome);
        warning.iter().for_each(|it| terminal.say(format_args!("warning tables: {it}")));
    }
    for warning in config.streams.iter().flat_map(Stream::warnings) {
        terminal.say(format_args!("warning streams: {warning}"));
    }
    for network in &config.networks {
        let name = network.name.as_str();
        let (chain_id, stored) = start.progress.remove(&network.name).unzip();
        let earlier_problems = problems.get();
        let (mut chain_id, stored) = (network.chain_id.or(chain_id), stored.unwrap_or_default());
        if let Some(source) = prism.sources.get(name) {
            let trial =
                Trial { network, stored: &stored, source: &**source, findings: &Findings::default };
            report(name, serves(&trial, &mut chain_id).await.map(|(served, _)| served));
        } else {
            // One at a time, or failover would hide a broken one.
            let endpoints = &network.rpc.endpoints;
            for endpoints in endpoints.chunks(1).chain(endpoints.is_empty().then_some(&[][..])) {
                let mut alone = network.clone();
                alone.rpc.endpoints = endpoints.to_vec();
                let source = rpc_source(&alone)?;
                report(name, endpoint(network, &stored, &source, &mut chain_id).await);
            }
        }
        let missed = chain_id.and_then(ChainId::untraced_value);
        if let Some(missed) = missed.filter(|_| network.index.needs_transfers()) {
            terminal.say(format_args!(
                "warning {name}: on this chain, `native_transfers` misses {missed}"
            ));
        }
        for export in config.exports.iter().filter(|it| it.networks.contains(&network.name)) {
            if let Some(chain_id) = chain_id {
                report(export.name.as_str(), lake(export, network, chain_id).await);
            }
        }
        if let Some(shortage) = start.lock_shortage(network).await {
            terminal.say(format_args!("warning {name}: {shortage}"));
        }
        match start.rehearse(network, &*prism.source_for(network)?).await {
            Ok(()) => {}
            Err(error) if error.exit_code() == 2 => {
                report(name, Err(Error::Usage(error.to_string())));
                refusal.get_or_insert(error);
            }
            // An endpoint that is down has had its line.
            Err(Error::Source(_)) if problems.get() > earlier_problems => {}
            Err(error) => report(name, Err(error)),
        }
    }
    match (refusal, problems.get()) {
        (Some(refusal), _) => Err(refusal),
        (None, 0) => Ok(()),
        (None, problems) => Err(Error::Failed(format!("checks that failed: {problems}"))),
    }
}

async fn lake(export: &Export, network: &Network, chain_id: ChainId) -> Result<String, Error> {
    let (ExportTarget { url, blocks_per_file: size }, mut files) = (&export.target, 0);
    for (table, _) in table_ranges(&network.index, &network.contracts, 0, *size) {
        let listed = export.lake.list(&LakeFolder::new(&table, chain_id), *size).await;
        files += size.count(&listed.map_err(ExportError::Lake)?);
    }
    Ok(format!("{url} can be listed; files of `{}`: {files}", network.name))
}

fn executable(program: &Path) -> Result<String, Error> {
    match which::which(program) {
        Ok(path) => Ok(format!("{} can be run", path.display())),
        Err(_) => {
            Err(Error::Failed(format!("{} is missing, or not executable", program.display())))
        }
    }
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
