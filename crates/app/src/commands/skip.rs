use prism_domain::{
    MessageKind,
    internal::{Refusal, StreamRegistry},
    ports::StoreError,
};

use super::{confirm, stream_choice::ask_for_network};
use crate::{cli::SkipArgs, error::Error, storage::Storage, terminal::Terminal};

/// A message may have megabytes.
const SHOWN_CHARACTERS: usize = 4000;

/// A running relay leaves the message out at its next attempt.
pub(super) async fn run(
    storage: &Storage,
    args: SkipArgs,
    terminal: &Terminal,
) -> Result<(), Error> {
    let (stream, mut stuck, mut trouble) = (&args.choice.stream, Vec::new(), None);
    for (status, network) in args.choice.cursors(storage).await? {
        let control = storage.database.control(stream, network.spec.chain_id);
        match control.refusal().await? {
            Some(refusal) => stuck.push((status, control, refusal)),
            None => trouble = trouble.or(status.error),
        }
    }
    let (status, control, Refusal { message, error }) = match &*stuck {
        [only] => only,
        [] => {
            let trouble = trouble.map(|why| format!(" (its last attempt failed with: {why})"));
            let trouble = trouble.unwrap_or_default();
            return Err(Error::Failed(format!(
                "`{stream}` is not stuck at a message{trouble}; nothing was skipped"
            )));
        }
        _ => return Err(ask_for_network(stuck.iter().map(|(status, ..)| status))),
    };
    let (network, failures) = (&status.network, status.failures);
    terminal.say(format_args!("`{stream}` has failed {failures} times on `{network}`: {error}"));
    terminal.say(shown(&message.body));
    let Some((block, _)) = message.block() else {
        return Err(Error::Failed(
            "a reorg is never skipped, since the consumer would keep what it retracts; mend the destination".into(),
        ));
    };
    if message.kind == MessageKind::Finalized {
        terminal
            .say("Events up to its block may stay pending at the consumer until it is sent again.");
    }
    if !args.yes {
        confirm(terminal, format!("This moves the message of block {block} to `dead_letters`."))
            .await?;
    }
    match control.skip(message).await {
        Err(StoreError::Conflict) => {
            return Err(Error::Failed(format!(
                "`{stream}` has moved on meanwhile; nothing was skipped"
            )));
        }
        outcome => outcome?,
    }
    terminal.say(format_args!(
        "skipped {} of block {block}; `prism resend --stream {stream}` sends it again",
        message.id
    ));
    Ok(())
}

/// JSON leaves some control characters as they are, and those could steer a terminal.
fn shown(body: &str) -> String {
    let mut characters = body.chars();
    let start = characters.by_ref().take(SHOWN_CHARACTERS);
    let start = start.map(|it| if it.is_control() { char::REPLACEMENT_CHARACTER } else { it });
    let start: String = start.collect();
    match characters.next() {
        None => start,
        Some(_) => format!("{start}… ({} bytes in all)", body.len()),
    }
}
