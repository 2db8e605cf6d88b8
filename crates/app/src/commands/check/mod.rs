use std::path::Path;

use prism_domain::{
    ChainId, StoredNetwork,
    ports::{ChainSource, NetworkRegistry},
};
use prism_infra_postgres::Database;

use crate::{
    Prism,
    config::{Config, StartBlock},
    error::Error,
    follow::CommandCallback,
    storage::PRIVATE_HOME,
    terminal::Terminal,
};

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
    let mut stored = Vec::new();
    report("database", database(&config, &mut stored).await);
    for network in &config.networks {
        let stored = stored.iter().find(|it| it.spec.name == network.name);
        let mut chain_id = network.chain_id.or(stored.map(|it| it.spec.chain_id));
        let next = stored
            .and_then(|it| it.position.tip)
            .map_or(network.start_block, |tip| StartBlock::At(tip.number));
        // One at a time, or failover would hide a broken one.
        for endpoints in network
            .rpc
            .endpoints
            .chunks(1)
            .chain(network.rpc.endpoints.is_empty().then_some(&[][..]))
        {
            let mut alone = network.clone();
            alone.rpc.endpoints = endpoints.to_vec();
            report(
                network.name.as_str(),
                endpoint(&*prism.source_for(&alone)?, next, &mut chain_id).await,
            );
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

async fn database(config: &Config, stored: &mut Vec<StoredNetwork>) -> Result<String, Error> {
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
    *stored = database.networks().await?;
    Ok(format!("{url} is up to date"))
}

/// Fetches the block that indexing would go on from, since many endpoints have pruned old ones.
async fn endpoint(
    source: &dyn ChainSource,
    next: StartBlock,
    chain_id: &mut Option<ChainId>,
) -> Result<String, Error> {
    let chain_id = *chain_id.insert(source.identify(*chain_id).await?);
    let head = source.head().await?.number;
    let first = if let StartBlock::At(number) = next { number.min(head) } else { head };
    source.block(first).await?;
    Ok(format!(
        "{} is chain {chain_id} at block {head}, and serves block {first} whole",
        source.endpoint()
    ))
}
