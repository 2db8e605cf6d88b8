use prism_domain::internal::{StreamRegistry, suggest};

use super::stored_network;
use crate::{cli::ReplayArgs, error::Error, storage::Storage, terminal::Terminal};

/// A running relay loses its next compare-and-set, and reads the new cursor.
pub(super) async fn run(
    storage: &Storage,
    args: ReplayArgs,
    terminal: &Terminal,
) -> Result<(), Error> {
    let (stream, from) = (&args.stream, args.from.0);
    let cursors = storage.database.stream_statuses().await?;
    let networks: Vec<_> =
        cursors.iter().filter(|it| it.stream == *stream).map(|it| &it.network).collect();
    let network = match (&args.network, networks.as_slice()) {
        (_, []) => {
            let known: Vec<_> = cursors.iter().map(|it| it.stream.as_str()).collect();
            return Err(Error::Usage(format!(
                "no stream `{stream}` has run here; {}",
                suggest(stream.as_str(), &known)
            )));
        }
        (None, [only]) => *only,
        (Some(chosen), _) if networks.contains(&chosen) => chosen,
        _ => {
            let names: Vec<_> = networks.iter().map(|name| name.as_str()).collect();
            return Err(Error::Usage(format!("give --network, as one of {}", names.join(", "))));
        }
    };
    let stored = stored_network(&storage.database, network).await?;
    let next_block = stored.position.next_block();
    if from > next_block {
        return Err(Error::Usage(format!(
            "block {from} is past the tip of `{network}`, and `{stream}` would skip the blocks \
             until then; give --from {next_block} or lower"
        )));
    }
    storage.database.outbox(stream, stored.spec.chain_id).replay(from).await?;
    terminal.say(format_args!("`{stream}` goes on from block {from} of `{network}`, with new ids"));
    Ok(())
}
