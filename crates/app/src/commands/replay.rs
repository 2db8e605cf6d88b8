use prism_domain::internal::StreamRegistry;

use super::stream_choice::ask_for_network;
use crate::{cli::ReplayArgs, config::Config, error::Error, storage::Storage, terminal::Terminal};

/// A running relay loses its next compare-and-set, and reads the new cursor.
pub(super) async fn run(
    config: &Config,
    args: ReplayArgs,
    terminal: &Terminal,
) -> Result<(), Error> {
    let storage = &Storage::existing(config).await?;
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
        if args.from.is_some() && from > next_block {
            return Err(Error::Usage(format!(
                "block {from} is past the tip of `{network}`; give --from {next_block} or lower"
            )));
        }
        if addresses.is_empty() {
            control.replay(from).await?;
            terminal.say(format_args!(
                "`{stream}` goes on from block {from} of `{network}`, with new ids"
            ));
            continue;
        }
        control.replay_addresses(&addresses, from).await?;
        let whose = if let [only] = &*addresses {
            only.to_string()
        } else {
            format!("{} addresses", addresses.len())
        };
        let since = args.from.map(|_| format!(", from block {from} on")).unwrap_or_default();
        terminal.say(format_args!("`{stream}` will send the stored events of {whose} that it has passed on `{network}`{since}"));
    }
    let outbox = storage.database.outbox(stream, cursors[0].1.spec.chain_id);
    let subscriptions =
        config.streams.iter().filter(|it| it.name == *stream).flat_map(|it| &it.subscriptions);
    let lists = subscriptions.flat_map(|(_, it)| it.filter.watchlists());
    let watched = outbox
        .watched(lists.map(|name| (name.to_owned(), addresses.iter().copied().collect())).collect())
        .await?;
    let names = Vec::from_iter(watched.keys().map(String::as_str)).join("` or `");
    for address in addresses
        .iter()
        .filter(|it| !watched.is_empty() && !watched.values().any(|list| list.contains(*it)))
    {
        tracing::warn!("{address} is not on the watchlist `{names}`; add it, and replay again");
    }
    Ok(())
}
