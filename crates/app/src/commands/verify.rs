use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use prism_domain::{
    BlockNumber, BlockRows, StoredNetwork, Table,
    ports::{ChainSource, ChainStore, NetworkRegistry, SourceError},
};
use prism_infra_rpc::RpcSource;

use super::{rpc_flag, stored_network};
use crate::{
    cli::VerifyArgs,
    config::suggest,
    error::Error,
    follow::{Backoff, Feed, Meter},
    service::chain_source,
    storage::Storage,
    terminal::{PROGRESS, Terminal},
};

/// How many blocks' rows are held at once.
const CHUNK: u64 = 64;
/// How long one block is asked for before the audit gives up.
const PATIENCE: Duration = Duration::from_secs(20);

/// The tables that differ from the chain, by block.
pub(super) type Findings = BTreeMap<BlockNumber, BTreeSet<&'static str>>;

pub(super) async fn run(args: VerifyArgs, terminal: &Terminal) -> Result<(), Error> {
    let config =
        if args.rpc.is_empty() { args.project.config()? } else { args.project.database_only()? };
    let names: Vec<_> = config.networks.iter().map(|network| network.name.as_str()).collect();
    if let Some(name) = args.network.as_ref().filter(|name| !names.contains(&name.as_str())) {
        return Err(Error::Usage(format!(
            "the config has no network `{name}`; {}",
            suggest(name.as_str(), &names)
        )));
    }
    let storage = Storage::existing(&config).await?;
    let mut subjects: Vec<(StoredNetwork, Arc<dyn ChainSource>)> = Vec::new();
    for network in config
        .networks
        .iter()
        .filter(|network| args.network.as_ref().is_none_or(|name| *name == network.name))
    {
        let (stored, source) =
            (stored_network(&storage.database, &network.name).await?, chain_source(network)?);
        source.identify(Some(stored.spec.chain_id)).await?;
        subjects.push((stored, source));
    }
    if !args.rpc.is_empty() {
        let source = RpcSource::new(&rpc_flag(&args.rpc)?)
            .map_err(|error| Error::Usage(error.to_string()))?;
        let chain_id = source.identify(None).await?;
        let stored = storage
            .database
            .networks()
            .await?
            .into_iter()
            .find(|stored| stored.spec.chain_id == chain_id);
        subjects.push((
            stored
                .ok_or_else(|| Error::Usage(format!("chain {chain_id} is not in this database")))?,
            Arc::new(source),
        ));
    }

    let mut differing = 0;
    for (network, source) in subjects {
        let (name, position) = (&network.spec.name, network.position);
        let first = args.from.map_or(0, |from| from.0).max(position.start_block);
        let last = position.tip.map(|tip| tip.number.min(args.to.map_or(u64::MAX, |to| to.0)));
        let Some(last) = last.filter(|last| *last >= first) else {
            return Err(Error::Usage(format!(
                "`{name}` has no stored block in that range; see `prism status`"
            )));
        };
        let store = storage.database.chain(network.spec.chain_id);
        let findings = audit(&network, source, &*store, first..=last, terminal).await?;
        for (block, tables) in &findings {
            terminal.say(format_args!(
                "{name}: block {block} differs in {}",
                Vec::from_iter(tables.iter().copied()).join(", ")
            ));
        }
        match findings.first_key_value() {
            None => terminal.say(format_args!("{name}: blocks {first} to {last} equal the chain")),
            Some((block, _)) => terminal.say(format_args!(
                "{name}: to index them again, run `prism rollback --network {name} --to {}`",
                block.saturating_sub(1)
            )),
        }
        differing += findings.len();
    }
    if differing == 0 {
        Ok(())
    } else {
        Err(Error::Failed(format!("blocks that differ from the chain: {differing}")))
    }
}

pub(super) async fn audit(
    network: &StoredNetwork,
    source: Arc<dyn ChainSource>,
    store: &dyn ChainStore,
    range: RangeInclusive<BlockNumber>,
    terminal: &Terminal,
) -> Result<Findings, Error> {
    let (name, (first, last)) = (&network.spec.name, range.clone().into_inner());
    let (bar, mut meter, mut line_at) = (terminal.bar(name), Meter::default(), Instant::now());
    bar.set_length(last - first + 1);
    tracing::info!(target: PROGRESS, network = %name, "verifying blocks {first} to {last}");
    let (mut feed, mut findings) = (Feed::new(source, network.spec.index), Findings::new());
    for start in range.clone().step_by(CHUNK as usize) {
        let chunk = start..=last.min(start + CHUNK - 1);
        let mut stored = store.rows(chunk.clone()).await?.into_iter().peekable();
        for number in chunk.clone() {
            let ours = stored.next_if(|rows| rows.header.number == number).unwrap_or_default();
            for table in fetch(&mut feed, number, last).await?.differing_tables(&ours) {
                findings.entry(number).or_default().insert(table.as_str());
            }
        }
        for (number, table) in store.misdated_rows(chunk.clone()).await? {
            // Against a wrong block, every row looks misdated.
            let tables = findings.entry(number).or_default();
            if !tables.contains(Table::Blocks.as_str()) {
                tables.insert(table.as_str());
            }
        }
        let pace = meter.describe(*chunk.end(), last);
        if line_at.elapsed() > Duration::from_secs(5) {
            line_at = Instant::now();
            tracing::info!(target: PROGRESS, network = %name, "verifying: {pace}");
        }
        bar.set_position(chunk.end() - first + 1);
        bar.set_message(pace);
    }
    if network.spec.index.accounts {
        bar.set_message("recounting accounts");
        for number in store.miscounted_accounts(range).await? {
            findings.entry(number).or_default().insert("accounts");
        }
    }
    bar.finish_and_clear();
    Ok(findings)
}

async fn fetch(
    feed: &mut Feed,
    number: BlockNumber,
    last: BlockNumber,
) -> Result<BlockRows, SourceError> {
    let (started, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match feed.next(number, last).await {
            Err(_) if started.elapsed() < PATIENCE => tokio::time::sleep(backoff.next()).await,
            outcome => return outcome,
        }
    }
}
