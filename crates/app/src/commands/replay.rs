use prism_domain::{
    Address,
    internal::{Outbox, StreamRegistry, Watchlists},
};

use super::stream_choice::ask_for_network;
use crate::{cli::ReplayArgs, error::Error, storage::Storage, terminal::Terminal};

/// A running relay loses its next compare-and-set, and reads the new cursor.
pub(super) async fn run(
    storage: &Storage,
    args: ReplayArgs,
    terminal: &Terminal,
) -> Result<(), Error> {
    let (stream, cursors) = (&args.choice.stream, args.choice.cursors(storage).await?);
    // A block's number belongs to one network.
    if args.from.is_some() && cursors.len() > 1 {
        return Err(ask_for_network(cursors.iter().map(|(status, _)| status)));
    }
    let mut addresses = Vec::new();
    for written in &args.address {
        let checks = cursors.iter().map(|(_, network)| written.check(Some(network.spec.chain_id)));
        let best = checks.reduce(Result::or).transpose();
        addresses
            .extend(best.map_err(|why| Error::Usage(format!("--address: {why}")))?.map(|it| it.0));
    }
    for (status, stored) in &cursors {
        let (network, next_block) = (&status.network, stored.position.next_block());
        let control = storage.database.control(stream, stored.spec.chain_id);
        let from = args.from.as_ref().map_or(status.cursor.first_block, |from| from.0);
        if !addresses.is_empty() {
            control.replay_addresses(&addresses, from).await?;
            let whose = if let [only] = &*addresses {
                only.to_string()
            } else {
                format!("{} addresses", addresses.len())
            };
            terminal.say(format_args!(
                "`{stream}` will send the events of {whose} that it has passed on `{network}`, from block {from} on"
            ));
        } else if from > next_block {
            return Err(Error::Usage(format!(
                "block {from} is past the tip of `{network}`, and `{stream}` would skip the blocks \
                 until then; give --from {next_block} or lower"
            )));
        } else {
            control.replay(from).await?;
            terminal.say(format_args!(
                "`{stream}` goes on from block {from} of `{network}`, with new ids"
            ));
        }
    }
    let outbox = storage.database.outbox(stream, cursors[0].1.spec.chain_id);
    for address in unwatched(&*outbox, addresses).await? {
        tracing::warn!(
            "{address} is on no watchlist; if the filter needs it there, add it and replay again"
        );
    }
    Ok(())
}

/// None, where no watchlist is kept.
async fn unwatched(
    outbox: &dyn Outbox,
    mut addresses: Vec<Address>,
) -> Result<Vec<Address>, Error> {
    let names = outbox.watchlists().await?.into_iter();
    let candidates: Watchlists =
        names.map(|name| (name, addresses.iter().copied().collect())).collect();
    let watched = outbox.watched(candidates).await?;
    addresses.retain(|it| !watched.is_empty() && !watched.values().any(|list| list.contains(it)));
    Ok(addresses)
}
