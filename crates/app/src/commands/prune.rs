use prism_domain::internal::{Hold, NetworkRegistry};
use prism_engine::prune;

use super::{confirm, stored_network};
use crate::{Prism, cli::PruneArgs, error::Error, storage::Storage, terminal::Terminal};

pub(super) async fn run(args: PruneArgs, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let (config, name, end) = (args.project.config_if_any(prism)?, &args.network, args.before.0);
    let storage = Storage::existing(&config).await?;
    let store =
        storage.database.chain(stored_network(&storage.database, name).await?.spec.chain_id);
    // Only the network's own config can say that a stream or an export has left it.
    let readers = config.networks.iter().any(|it| it.name == *name).then(|| config.readers(name));
    let refuse = |holds: Vec<Hold>| {
        let reasons = holds.iter().filter(|it| it.block < end).map(|it| format!("\n  {it}"));
        match String::from_iter(reasons) {
            reasons if reasons.is_empty() => Ok(()),
            reasons => Err(Error::Failed(format!(
                "nothing was deleted, since `{name}` still needs blocks before {end}:{reasons}"
            ))),
        }
    };
    let first = store.coverage.coverage().await?.first_kept_block();
    if end <= first {
        // An earlier run may have been cut short.
        store.pruner.sweep().await?;
        terminal.say(format_args!("`{name}` has no block before {end}"));
        return Ok(());
    }
    refuse(store.pruner.holds(readers.as_ref()).await?)?;
    let blocks = format!("blocks {first} to {} of `{name}`", end - 1);
    if !args.yes {
        confirm(terminal, format!("This deletes {blocks} for good.")).await?;
    }
    refuse(prune(&store, end, readers.as_ref()).await?)?;
    store.pruner.sweep().await?;
    terminal.say(format_args!("pruned {blocks}"));
    Ok(())
}
