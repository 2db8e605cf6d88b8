use std::sync::Arc;

use async_trait::async_trait;
use prism_domain::internal::{BlockWriter, Segment};
use prism_domain::{ReorgHandler, RollbackCause, internal::NetworkRegistry, ports::StoreError};
use prism_engine::{BatchLimits, BatchService};

use super::{confirm, stored_network};
use crate::{cli::RollbackArgs, error::Error, storage::Storage, terminal::Terminal};

/// A running instance sees the new epoch at its next poll, and carries on from the fork.
pub(super) async fn run(
    storage: &Storage,
    args: RollbackArgs,
    terminal: &Terminal,
) -> Result<(), Error> {
    let (name, fork_block) = (&args.network, args.to.0);
    let network = stored_network(&storage.database, name).await?;
    let nothing_to_do = || {
        terminal.say(format_args!("`{name}` has no block above {fork_block}; nothing was deleted"))
    };
    let Some(tip) = network.position.tip.filter(|tip| tip.number > fork_block) else {
        nothing_to_do();
        return Ok(());
    };
    let start = network.spec.start_block;
    // After pruning, the store knows the lowest.
    if fork_block + 1 < start && network.position.pruned_before == 0 {
        return Err(Error::Usage(format!(
            "`{name}` starts at block {start}, so the lowest --to is {}, which deletes all of it",
            start - 1
        )));
    }
    if !args.yes {
        let finalized = network.position.finalized.filter(|finalized| *finalized > fork_block);
        let warning = finalized
            .map(|block| format!(" Those up to {block} were reported final."))
            .unwrap_or_default();
        confirm(
            terminal,
            format!(
                "This deletes blocks {} to {} of `{name}`.{warning}",
                fork_block + 1,
                tip.number
            ),
        )
        .await?;
    }

    let store = storage.database.chain(network.spec.chain_id);
    let batch = Arc::new(BatchService::new(Arc::new(NoBlocks), BatchLimits::default()));
    let handler = ReorgHandler::new(store.blocks, batch, store.deleter, None);
    match handler.handle_reorg(fork_block, RollbackCause::Manual).await {
        Err(StoreError::Conflict) => nothing_to_do(),
        outcome => {
            let reorg = outcome?;
            let (depth, transactions) = (reorg.depth(), reorg.invalidated_tx_hashes.len());
            terminal.say(format_args!("rolled `{name}` back to block {fork_block}, deleting {depth} blocks and {transactions} transactions"));
        }
    }
    Ok(())
}

/// The command buffers no block, so its flush has none to write.
struct NoBlocks;

#[async_trait]
impl BlockWriter for NoBlocks {
    async fn append(&self, _: &Segment) -> Result<(), StoreError> {
        Err(StoreError::Conflict)
    }
}
