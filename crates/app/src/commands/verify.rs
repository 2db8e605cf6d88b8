use std::sync::Arc;

use prism_domain::{
    internal::{
        ACCOUNTS, Checkpoint, Contract, DerivedStatus, DerivedTables, Differences, NetworkRegistry,
        StoredNetwork, plan_contract,
    },
    ports::ChainSource,
};
use prism_engine::{Audit, Findings};
use prism_infra_rpc::RpcSource;

use super::{chosen_networks, rpc_flag, stored_network};
use crate::{
    Prism,
    cli::VerifyArgs,
    config::Config,
    display::audit_progress,
    error::Error,
    storage::Storage,
    terminal::{PROGRESS, Terminal},
};

type Subject = (StoredNetwork, Arc<dyn ChainSource>, Vec<Arc<Contract>>);

pub(super) async fn run(args: VerifyArgs, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let config = if args.rpc.is_empty() {
        args.project.config_with_rpc_hint(prism)?
    } else {
        args.project.database_only()?
    };
    let storage = Storage::existing(&config).await?;
    let (mut differing, mut wrong_tables, mut compared) = (0, 0, false);
    for (network, source, configured) in subjects(&args, &config, prism, &storage.database).await? {
        let (name, position) = (&network.spec.name, network.position);
        let store = storage.database.chain(network.spec.chain_id);
        let (mut lowest, mut contracts) = (position.start_block, Vec::new());
        for stored in store.coverage.checkpoints().await?.1 {
            let Checkpoint { contract, definition, fingerprint, start_block, .. } = stored.clone();
            let wanted = configured.iter().find(|it| it.name == contract);
            if wanted.is_some_and(|it| {
                plan_contract(it, &network, Some(&stored), &<_>::default()).is_err()
            }) {
                return Err(Error::Usage(format!(
                    "contract `{contract}` was indexed with another definition than the config's; \
                     change it back, or run `prism reindex --contract {contract}`"
                )));
            }
            // The first release stored too little of a contract to decode its logs by.
            match definition.or_else(|| wanted.filter(|it| it.has_summary(&fingerprint)).cloned()) {
                Some(definition) => {
                    lowest = lowest.min(start_block);
                    contracts.push(definition);
                }
                None => terminal.say(format_args!(
                    "{name}: contract `{contract}` is left out, since no config defines it as it is stored"
                )),
            }
        }
        let first = args.from.map_or(0, |from| from.0).max(lowest).max(position.pruned_before);
        if position.pruned_before > args.from.map_or(0, |from| from.0) {
            let is_counted = network.spec.index.has(ACCOUNTS) && position.has_pruned_blocks();
            let accounts =
                if is_counted { ", and so is `accounts`, which counts them" } else { "" };
            terminal.say(format_args!(
                "{name}: what is before block {} is pruned and left out{accounts}",
                position.pruned_before
            ));
        }
        let last = position.tip.map(|tip| tip.number.min(args.to.map_or(u64::MAX, |to| to.0)));
        let Some(last) = last.filter(|last| *last >= first) else {
            terminal.say(format_args!("{name}: no stored block is in that range"));
            continue;
        };
        compared = true;
        if args.recount_accounts {
            store.audit.recount_accounts().await?;
        }
        let findings = {
            tracing::info!(target: PROGRESS, network = %name, "verifying blocks {first} to {last}");
            let on_progress = &mut audit_progress(name, terminal);
            let audit = Audit { network: &network, source, store: &store, on_progress };
            audit.run(first..=last, &contracts).await?
        };
        if findings.is_empty() {
            terminal.say(format_args!("{name}: blocks {first} to {last} equal the chain"));
        }
        print(&network, &findings, terminal);
        differing += findings.len();
        wrong_tables += compare_derived(&network, &*store.derived, terminal).await?;
    }
    match differing {
        0 if wrong_tables > 0 => Err(Error::Failed(format!(
            "derived tables that differ from their definitions: {wrong_tables}. If a query reaches later blocks, \
             correct it; if a table was edited, drop it, and prism builds it again"
        ))),
        0 if compared => Ok(()),
        0 => Err(Error::Usage("there is nothing to compare; see `prism status`".into())),
        _ => Err(Error::Failed(format!("blocks that differ from the chain: {differing}"))),
    }
}

/// Returns how many differ.
async fn compare_derived(
    network: &StoredNetwork,
    tables: &dyn DerivedTables,
    terminal: &Terminal,
) -> Result<u32, Error> {
    let (mut differing, pruned_before) = (0, network.position.pruned_before);
    let network = &network.spec.name;
    for DerivedStatus { name, covered, .. } in tables.statuses().await? {
        if covered.start < pruned_before && !covered.is_empty() {
            terminal.say(format_args!(
                "{network}: table `{name}` is left out, since it counts pruned blocks"
            ));
            continue;
        }
        let finding = match tables.differences(&name).await? {
            None => "is left out, since it covers no block now".to_owned(),
            Some(Differences { keys: 0, .. }) => "equals its definition".to_owned(),
            Some(Differences { keys, examples }) => {
                differing += 1;
                let examples =
                    Vec::from_iter(examples.iter().map(|key| key.escape_debug().to_string()));
                format!(
                    "differs from its definition (wrong keys: {keys}) at {}",
                    examples.join(", ")
                )
            }
        };
        terminal.say(format_args!("{network}: table `{name}` {finding}"));
    }
    Ok(differing)
}

async fn subjects(
    args: &VerifyArgs,
    config: &Config,
    prism: &Prism,
    registry: &dyn NetworkRegistry,
) -> Result<Vec<Subject>, Error> {
    if !args.rpc.is_empty() {
        let mut rpc = rpc_flag(&args.rpc)?;
        rpc.skip_checks.extend(&args.skip_checks);
        let source = RpcSource::new(&rpc).map_err(|error| Error::Usage(error.to_string()))?;
        let chain_id = source.identify(None).await?;
        let stored =
            registry.networks().await?.into_iter().find(|stored| stored.spec.chain_id == chain_id);
        let stored = stored
            .ok_or_else(|| Error::Usage(format!("chain {chain_id} is not in this database")))?;
        return Ok(vec![(stored, Arc::new(source), Vec::new())]);
    }
    let mut subjects = Vec::new();
    for network in chosen_networks(config, args.network.as_ref())? {
        let (stored, source) =
            (stored_network(registry, &network.name).await?, prism.source_for(network)?);
        source.identify(Some(stored.spec.chain_id)).await?;
        subjects.push((stored, source, network.contracts.clone()));
    }
    Ok(subjects)
}

fn print(network: &StoredNetwork, findings: &Findings, terminal: &Terminal) {
    let name = &network.spec.name;
    for (block, tables) in findings {
        terminal.say(format_args!(
            "{name}: block {block} differs in {}",
            Vec::from_iter(tables.iter().cloned()).join(", ")
        ));
    }
    let first_in = |wanted: fn(&String) -> bool| {
        findings.iter().find(|(_, tables)| tables.iter().any(wanted)).map(|(block, _)| *block)
    };
    if let Some(block) = first_in(|table| table != ACCOUNTS && !table.starts_with("events.")) {
        terminal.say(format_args!(
            "{name}: to index blocks again, run `prism rollback --network {name} --to {}`",
            block.saturating_sub(1)
        ));
    }
    if first_in(|table| table.starts_with("events.")).is_some() {
        terminal.say(format_args!(
            "{name}: to index a contract again, run `prism reindex --contract NAME`"
        ));
    }
    if first_in(|table| table == "accounts").is_some() {
        terminal.say(format_args!(
            "{name}: once `transactions` is right, run `prism verify --recount-accounts`"
        ));
    }
}
