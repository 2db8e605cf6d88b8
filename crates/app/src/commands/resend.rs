use prism_domain::internal::{DeadLetter, StreamRegistry};

use crate::{cli::ResendArgs, error::Error, storage::Storage, terminal::Terminal};

/// The stream's relay does the sending, since calls to a sink must not overlap.
pub(super) async fn run(
    storage: &Storage,
    args: ResendArgs,
    terminal: &Terminal,
) -> Result<(), Error> {
    let (stream, mut is_any_due) = (&args.choice.stream, false);
    for (status, stored) in args.choice.cursors(storage).await? {
        let control = storage.database.control(stream, stored.spec.chain_id);
        for DeadLetter { id, block_number, is_orphaned } in
            control.resend(args.id.as_deref()).await?
        {
            let fate = if is_orphaned {
                "is not sent, since its block was orphaned"
            } else {
                "will be sent again"
            };
            terminal
                .say(format_args!("{id} of block {block_number} on `{}` {fate}", status.network));
            is_any_due |= !is_orphaned;
        }
    }
    let which = if args.id.is_some() { " with that id" } else { "" };
    let nothing =
        || Error::Failed(format!("`{stream}` has no dead letter{which} that can be sent"));
    is_any_due.then_some(()).ok_or_else(nothing)
}
