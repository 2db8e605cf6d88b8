use prism_domain::{
    Name,
    internal::{Flaw, NetworkRegistry, suggest},
};
use prism_engine::{LakeAudit, LakeFindings};

use super::chosen_networks;
use crate::{
    Prism, cli::VerifyArgs, display::audit_progress, error::Error, storage::Storage,
    terminal::Terminal,
};

const BLOCKS_SHOWN: usize = 5;

pub(super) async fn run(
    name: Name,
    args: VerifyArgs,
    prism: &Prism,
    terminal: &Terminal,
) -> Result<(), Error> {
    let config = args.project.config(prism)?;
    let Some(export) = config.exports.iter().find(|it| it.name == name) else {
        let names = Vec::from_iter(config.exports.iter().map(|it| it.name.as_str()));
        let advice = suggest(name.as_str(), &names);
        return Err(Error::Usage(format!("the config has no export `{name}`; {advice}")));
    };
    // `prism export` may have written all of it.
    let storage = match Storage::is_absent(&config) {
        true => None,
        false => Some(Storage::existing(&config).await?),
    };
    let (mut read, mut flawed) = (0, 0);
    let networks = chosen_networks(&config, args.network.as_ref())?;
    for network in networks.into_iter().filter(|it| export.networks.contains(&it.name)) {
        let (source, mut stored) = (prism.source_for(network)?, None);
        if let Some(Storage { database, .. }) = &storage {
            let chain_id = database.network_named(&network.name).await?.map(|it| it.spec.chain_id);
            stored = chain_id.map(|id| (id, database.chain(id).exports));
        }
        let (chain_id, exports) = match stored {
            Some((chain_id, exports)) => (chain_id, Some(exports)),
            None => (source.identify(network.chain_id).await?, None),
        };
        let LakeFindings { files, pending, flaws } = {
            let (target, lake) = (&export.target, export.lake.clone());
            let on_progress = &mut audit_progress(&network.name, terminal);
            let audit = LakeAudit {
                name: &name,
                target,
                lake,
                network,
                chain_id,
                source,
                exports,
                on_progress,
            };
            audit.run(args.from.map(|it| it.0), args.to.map(|it| it.0)).await?
        };
        let network = &network.name;
        for (file, flaw) in &flaws {
            terminal.say(format_args!("{network}: {file} {}", describe(flaw)));
        }
        let pending =
            if pending > 0 { format!(", yet to be written: {pending}") } else { String::new() };
        terminal
            .say(format_args!("{network}: files read: {files}, faults: {}{pending}", flaws.len()));
        (read, flawed) = (read + files, flawed + flaws.len());
    }
    match (read, flawed) {
        (0, 0) => Err(Error::Usage(format!("`{name}` has no file to check; see `prism status`"))),
        (_, 0) => Ok(()),
        _ => Err(Error::Failed(format!(
            "faults in `{name}`: {flawed}. Delete each file that is wrong, and have `prism export` write those that are missing"
        ))),
    }
}

fn describe(flaw: &Flaw) -> String {
    match flaw {
        Flaw::Missing(0) => "is missing".into(),
        Flaw::Missing(more) => format!("is missing, with the {more} after it"),
        Flaw::Unreadable(why) => format!("can't be read: {}", why.escape_debug()),
        Flaw::OtherColumns => "has other columns than its table".into(),
        Flaw::BrokenLink(block) => {
            format!("has a broken link: block {block} is not the child of the one before")
        }
        Flaw::OtherRows(blocks) => {
            let shown = Vec::from_iter(blocks.iter().take(BLOCKS_SHOWN).map(u64::to_string));
            let more = blocks.len() - shown.len();
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            format!("differs in the rows of block {}{more}", shown.join(", "))
        }
    }
}
