//! Which blocks a network keeps, and who keeps it from pruning the others.

use std::{fmt, num::NonZeroU64, time::Duration};

use crate::{BlockNumber, Checkpoint, Coverage, LakeFile, Name};

/// How much of a chain to keep, back from the tip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// This many blocks.
    Blocks(NonZeroU64),
    /// The blocks that are at most this much older than the tip.
    Time(Duration),
}

/// What may need blocks to stay.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holder {
    /// A reorg may still take them back. The finalized block stays too, to compare the node's with.
    Finality,
    /// A stream, by its name.
    Stream(Name),
    /// An export.
    Export(Name),
    /// An export whose lake has lost this file.
    MissingFile(Name, LakeFile),
    /// A stream or an export of another instance, which has yet to take its first step.
    Newcomer(Name),
    /// A contract that is behind.
    Contract(Name),
    /// A table or a contract whose history is being filled.
    History(String),
    /// A derived table that is behind.
    Derived(String),
    /// A derived table whose query may read any earlier block.
    Join(String),
}

/// A reason to keep the blocks from one on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    /// Whose.
    pub holder: Holder,
    /// The first block that has to stay.
    pub block: BlockNumber,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let block = self.block;
        match &self.holder {
            Holder::Finality => write!(f, "only blocks below the finalized one, {block}, can go"),
            Holder::Stream(name) => write!(f, "stream `{name}` has yet to pass block {block}"),
            Holder::Export(name) => write!(f, "export `{name}` has yet to write block {block}"),
            Holder::MissingFile(name, file) => {
                write!(f, "export `{name}` has lost {file}, and has yet to write it again")
            }
            Holder::Newcomer(name) => write!(f, "stream or export `{name}` has yet to start"),
            Holder::Contract(name) => write!(f, "contract `{name}` has yet to reach block {block}"),
            Holder::History(name) => {
                write!(f, "the history of `{name}` is being filled, down to block {block}")
            }
            Holder::Derived(name) => write!(f, "table `{name}` has yet to take in block {block}"),
            Holder::Join(name) => write!(
                f,
                "table `{name}` has a join, which may need any earlier block; if it only joins rows \
                 of one block, give it `same_block: true`"
            ),
        }
    }
}

impl Coverage {
    /// The holds of the network's own tables and contracts.
    pub fn holds(&self) -> Vec<Hold> {
        let is_followed = |name: &str| {
            Checkpoint::followed(&self.checkpoints).any(|(it, _)| it.name.as_str() == name)
        };
        let finality = (Holder::Finality, self.network.position.finalized.unwrap_or(0));
        let growing = Checkpoint::followed(&self.checkpoints).filter(|(_, it)| !it.has_ended());
        let growing = growing.map(|(_, it)| (Holder::Contract(it.contract.clone()), it.next_block));
        let gaps = self.gaps.iter().filter(|gap| gap.contract().is_none_or(is_followed));
        let gaps = gaps.map(|gap| (Holder::History(gap.name.clone()), gap.blocks.start));
        let holds = [finality].into_iter().chain(growing).chain(gaps);
        holds.map(|(holder, block)| Hold { holder, block }).collect()
    }

    /// The lowest block that may have a row.
    pub fn first_kept_block(&self) -> BlockNumber {
        let (position, starts) = (&self.network.position, self.checkpoints.iter());
        let start = starts.map(|it| it.start_block).fold(position.history_from, u64::min);
        start.max(position.pruned_before)
    }
}
