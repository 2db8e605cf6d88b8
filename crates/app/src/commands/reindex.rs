use prism_domain::internal::{NetworkRegistry, suggest};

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
            .flat_map(|network| network.contracts.iter().map(move |it| (network, &it.definition)))
    };
    let Some((network, contract)) = all().find(|(_, contract)| contract.name == *name) else {
        let known: Vec<_> = all().map(|(_, contract)| contract.name.as_str()).collect();
        return Err(Error::Usage(format!(
            "the config has no contract `{name}`; {}",
            suggest(name.as_str(), &known)
        )));
    };
    let storage = Storage::existing(&config).await?;
    let chain_id = stored_network(&storage.database, &network.name).await?.spec.chain_id;
    if !args.yes {
        confirm(
            terminal,
            format!(
                "This empties the tables of `{name}`, and takes its definition from the config."
            ),
        )
        .await?;
    }
    storage.database.chain(chain_id).schema.register_contract(contract, true).await?;
    terminal.say(format_args!("`prism run` now indexes `{name}` from its start; `prism replay` sends its history to a stream"));
    Ok(())
}
