use super::{confirm, stored_network};
use crate::{cli::DropArgs, error::Error, storage::Storage, terminal::Terminal};

pub(super) async fn run(
    storage: &Storage,
    args: DropArgs,
    terminal: &Terminal,
) -> Result<(), Error> {
    let (name, entries) = (&args.network, Vec::from_iter(args.index.iter().map(|entry| entry.0)));
    let spec = stored_network(&storage.database, name).await?.spec;
    if let Some(entry) = entries.iter().find(|entry| !spec.index.has(entry)) {
        return Err(Error::Usage(format!("`{name}` doesn't index `{entry}`; nothing was deleted")));
    }
    let listed = entries.join("` and `");
    if !args.yes {
        confirm(terminal, format!("This deletes all that `{name}` has for `{listed}`.")).await?;
    }
    storage.database.drop_from_index(spec.chain_id, &entries).await?;
    terminal.say(format_args!(
        "`{name}` no longer indexes `{listed}`; leave that out of its `index`, or it is filled again"
    ));
    Ok(())
}
