//! What a config changes of a stored network.

use std::sync::Arc;

use crate::{
    ACCOUNTS, BlockNumber, ConfiguredStart, Contract, IndexSettings, Lack, NetworkSpec, NewGap,
    StoredNetwork,
};

const BLOCKS: &str = "blocks";
const LARGE_TRANSFERS: &str = "large_transfers";

/// All that a config says about one network's data.
#[derive(Debug, Clone)]
pub struct Registration {
    /// Its start block counts only while the network has never had a block.
    pub spec: NetworkSpec,
    /// The start as it is written.
    pub start: ConfiguredStart,
    /// Its contracts.
    pub contracts: Vec<Arc<Contract>>,
    /// Text that differs between any two configs that ask for other data.
    pub digest: String,
    /// Whether the instance has registered it before, so that it is no new word of the operator's.
    pub is_repeated: bool,
}

impl Registration {
    /// An instance's first with this config.
    pub fn new(spec: NetworkSpec, start: ConfiguredStart, contracts: Vec<Arc<Contract>>) -> Self {
        let mut digests: Vec<_> = contracts.iter().map(|it| it.digest()).collect();
        digests.sort_unstable();
        let text = format!("{start} {} {}", spec.index, digests.concat());
        let digest = alloy_primitives::keccak256(text).to_string();
        Self { spec, start, contracts, digest, is_repeated: false }
    }
}

/// A network as it is to be stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkPlan {
    /// The tables to fill.
    pub index: IndexSettings,
    /// The first block that they are to have.
    pub history_from: BlockNumber,
    /// What they lack for that.
    pub gaps: Vec<NewGap>,
    /// Why the config's start is ignored, if it is.
    pub warning: Option<String>,
    /// What the config would take away, and the command that does. The plan leaves that alone.
    pub refusal: Option<String>,
}

/// A network that has never had a block is whatever the config says.
pub fn plan_unused_network(wanted: &Registration, stored: &StoredNetwork) -> NetworkPlan {
    let (index, history_from) = (wanted.spec.index.clone(), wanted.spec.start_block);
    let old_tables = stored.spec.index.names();
    let new_tables = index.names().into_iter().filter(|table| !old_tables.contains(table));
    let gaps = new_tables.map(|table| NewGap::first(table, Lack::Table, 0..0, stored)).collect();
    NetworkPlan { index, history_from, gaps, warning: None, refusal: None }
}

/// For a network that has had blocks. `blocks_from` is where `blocks` has no hole from.
pub fn plan_network(
    wanted: &Registration,
    stored: &StoredNetwork,
    blocks_from: BlockNumber,
) -> NetworkPlan {
    let (name, was, position) = (&wanted.spec.name, &stored.spec.index, &stored.position);
    let gone = was.entries.iter().rev().filter(|entry| !wanted.spec.index.has(entry));
    let gone: Vec<_> = gone.copied().collect();
    let refusal = (!gone.is_empty()).then(|| {
        format!(
            "network `{name}` was indexed with `{}` in its `index`, and the config now lacks that. \
             Change it back, or delete the rows with `prism drop --network {name} --index {}`",
            gone.join("` and `"),
            gone.join(","),
        )
    });
    let is_uncountable =
        wanted.spec.index.has(ACCOUNTS) && !was.has(ACCOUNTS) && position.has_pruned_blocks();
    let refusal = refusal.or(is_uncountable.then(|| {
        format!(
            "`accounts` counts all of a network's transactions, and those of `{name}` before block {} \
             are pruned; take it out of `index`",
            position.pruned_before
        )
    }));
    let index = if refusal.is_some() { was } else { &wanted.spec.index }.clone();
    let (earlier_start, warning) = earlier_start(wanted, stored);
    let history_from = earlier_start.unwrap_or(position.history_from);

    let (mut gaps, held) = (Vec::new(), position.history_from..position.next_block());
    let old_tables = was.names();
    for table in index.names() {
        let gap = |lack, blocks| NewGap::new(table, lack, blocks);
        if !old_tables.contains(&table) {
            gaps.push(NewGap::first(table, Lack::Table, history_from..held.end, stored));
        } else if table == BLOCKS && !was.needs_bodies() {
            // Headers alone may be left out. Any other table needs them all.
            let holes = history_from..blocks_from;
            gaps.extend(index.needs_bodies().then(|| gap(Lack::Table, holes)));
        } else {
            gaps.push(gap(Lack::Table, history_from..held.start));
            let was = was.large_transfer_threshold;
            if table == LARGE_TRANSFERS && was != index.large_transfer_threshold {
                gaps.push(gap(Lack::Threshold { was }, held.clone()));
            }
        }
    }
    gaps.retain(|gap| gap.is_first || !gap.blocks.is_empty());
    NetworkPlan { index, history_from, gaps, warning, refusal }
}

/// The config's start if history is to be filled down to it, or else why it is ignored.
fn earlier_start(
    wanted: &Registration,
    stored: &StoredNetwork,
) -> (Option<BlockNumber>, Option<String>) {
    let began = stored.position.history_from;
    let ignored = |start, advice| {
        (
            None,
            Some(format!(
                "the start block {start} is ignored: this store began at {began}{advice}"
            )),
        )
    };
    match wanted.start {
        ConfiguredStart::At(start) if start > began => ignored(start, ""),
        ConfiguredStart::At(start) if start < began.min(stored.position.pruned_before) => {
            ignored(start, ", and the blocks that it asks for are pruned")
        }
        // The first release ignored it, so it may be far below anything that the operator wants.
        ConfiguredStart::At(start)
            if start < began && stored.configured_start.is_none_or(|was| was == wanted.start) =>
        {
            ignored(start, ", and it is unchanged since the upgrade. Change it, to fill in history")
        }
        ConfiguredStart::At(start) => (Some(start), None),
        ConfiguredStart::Latest => (None, None),
    }
}
