use std::collections::{BTreeMap, BTreeSet};

use prism_domain::internal::suggest;

use super::{confirm, stored_network};
use crate::{Prism, cli::ReindexArgs, error::Error, storage::Storage, terminal::Terminal};

pub(super) async fn run(
    args: ReindexArgs,
    prism: &Prism,
    terminal: &Terminal,
) -> Result<(), Error> {
    let (config, name) = (args.project.config(prism)?, &args.contract);
    let all = || {
        config
            .networks
            .iter()
            .flat_map(|network| network.contracts.iter().map(move |it| (network, it)))
    };
    if all().all(|(_, contract)| contract.name != *name) {
        let known: BTreeSet<_> = all().map(|(_, contract)| contract.name.as_str()).collect();
        return Err(Error::Usage(format!(
            "the config has no contract `{name}`; {}",
            suggest(name.as_str(), &Vec::from_iter(known))
        )));
    }
    let storage = Storage::existing(&config).await?;
    let (mut wanted, mut unknown) = (BTreeMap::new(), None);
    for (network, contract) in all().filter(|(_, contract)| contract.name == *name) {
        match stored_network(&storage.database, &network.name).await {
            Ok(stored) => drop(wanted.insert(stored.spec.chain_id, &**contract)),
            // `prism run` adds it there.
            Err(error @ Error::Usage(_)) => unknown = Some(error),
            Err(error) => return Err(error),
        }
    }
    if let Some(error) = unknown.filter(|_| wanted.is_empty()) {
        return Err(error);
    }
    if !args.yes {
        confirm(
            terminal,
            format!(
                "This empties the tables of `{name}`, and takes its definition from the config."
            ),
        )
        .await?;
    }
    storage.database.reindex(&wanted).await?;
    terminal.say(format_args!("`prism run` now indexes `{name}` from its start; `prism replay` sends its history to a stream"));
    Ok(())
}
