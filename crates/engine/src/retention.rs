//! Keeping a network at the length that its `retain` asks for.

use prism_domain::{
    BlockNumber, Position,
    internal::{BlockSet, ExportError, Hold, Holder, NetworkStore, Readers, Retention},
};

/// A network may grow by one part in this many before it is pruned, since each time has a cost.
const SLACK_PARTS: u64 = 4;

/// How closely a step keeps to the length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    Slack,
    Exact,
}

/// What a step found.
#[derive(Debug, Default)]
pub(crate) struct Retained {
    /// How many blocks can come before the next is of any use.
    pub respite: u64,
    /// The first block that is left, if it pruned.
    pub pruned_before: Option<BlockNumber>,
    /// What keeps the network much longer than it should be.
    pub hold: Option<Hold>,
}

/// Prunes as far as `retention` asks and all holds allow. Safe to drop at any point.
pub(crate) async fn retain(
    store: &NetworkStore,
    position: &Position,
    retention: Retention,
    readers: &Readers,
    precision: Precision,
) -> Result<Retained, ExportError> {
    let pruner = &store.pruner;
    let (end, pruned) = (position.next_block(), position.pruned_before);
    let wanted = match retention {
        Retention::Blocks(blocks) => end.saturating_sub(blocks.get()),
        Retention::Time(age) => pruner.first_block_within(age).await?.unwrap_or(0),
    };
    let slack =
        if precision == Precision::Exact { 0 } else { end.saturating_sub(wanted) / SLACK_PARTS };
    let hold = pruner.holds(Some(readers)).await?.into_iter().next().filter(|it| it.block < wanted);
    let allowed = between_files(hold.as_ref().map_or(wanted, |hold| hold.block), readers);
    // Whole partitions go at no cost.
    let boundary = between_files(pruner.partition_start(allowed).await?, readers);
    let is_near = boundary > pruned && allowed - boundary <= slack;
    let (mut hold, mut pruned_before) = (hold, None);
    if is_near || allowed > pruned + slack {
        let end = if is_near { boundary } else { allowed };
        match prune(store, end, Some(readers)).await?.into_iter().next() {
            None => pruned_before = Some(end).filter(|end| *end > position.history_from),
            refusal => hold = refusal,
        }
    }
    pruner.sweep().await?;
    let respite = if hold.is_some() { 0 } else { slack / SLACK_PARTS };
    let hold = hold.filter(|it| it.holder != Holder::Finality && it.block + slack < wanted);
    Ok(Retained { respite, pruned_before, hold })
}

/// Declares the blocks before `end` gone, or returns the holds that forbid it. An export's files may
/// become the only copy, so its lake has to show them first.
pub async fn prune(
    store: &NetworkStore,
    end: BlockNumber,
    readers: Option<&Readers>,
) -> Result<Vec<Hold>, ExportError> {
    let mut holds = Vec::new();
    for (name, (target, lake)) in readers.iter().flat_map(|it| &it.exports) {
        let (plan, size) = (store.exports.state(name).await?.plan(target), target.blocks_per_file);
        for extent in &plan.extents {
            let doomed = extent.kept.start..extent.kept.end.min(size.round_up(end));
            let written = plan.ledger.written(&extent.folder).within(&doomed);
            if written != BlockSet::default()
                && let Some(blocks) =
                    size.split(&written.without(&lake.list(&extent.folder, size).await?)).next()
            {
                let (block, file) = (blocks.start, extent.folder.file(blocks));
                holds.push(Hold { holder: Holder::MissingFile(name.clone(), file), block });
            }
        }
    }
    if holds.is_empty() { Ok(store.pruner.prune(end, readers).await?) } else { Ok(holds) }
}

/// The nearest block, from `block` down, that cuts no export's file. One that is cut could not be
/// written again, nor written for a table that is added.
fn between_files(block: BlockNumber, readers: &Readers) -> BlockNumber {
    let starts =
        |block| readers.exports.values().map(move |it| it.0.blocks_per_file.round_down(block));
    let lower = |block: &BlockNumber| starts(*block).min().filter(|start| start < block);
    std::iter::successors(Some(block), lower).last().unwrap_or(block)
}
