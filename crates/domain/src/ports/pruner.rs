use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;

use super::{StoreError, lake::Lake};
use crate::{BlockNumber, ExportTarget, Hold, Name};

/// The streams and exports that a config has on one network.
#[derive(Clone, Default)]
pub struct Readers {
    /// The streams.
    pub streams: BTreeSet<Name>,
    /// The exports.
    pub exports: BTreeMap<Name, (ExportTarget, Arc<dyn Lake>)>,
}

/// Removes one network's oldest blocks.
///
/// A stream or an export counts if it is among the `readers`, or a running instance has it. With
/// no `readers`, all count that have ever run.
#[async_trait]
pub trait Pruner: Send + Sync {
    /// All that needs blocks to stay, lowest first.
    async fn holds(&self, readers: Option<&Readers>) -> Result<Vec<Hold>, StoreError>;

    /// The first block that is at most `age` older than the tip; `None` if the tip has no time.
    async fn first_block_within(&self, age: Duration) -> Result<Option<BlockNumber>, StoreError>;

    /// The first block of the partition that has `block`. Pruning up to there costs the least.
    async fn partition_start(&self, block: BlockNumber) -> Result<BlockNumber, StoreError>;

    /// Declares the blocks before `end` gone. If any hold is below that, it changes nothing and
    /// returns those.
    async fn prune(
        &self,
        end: BlockNumber,
        readers: Option<&Readers>,
    ) -> Result<Vec<Hold>, StoreError>;

    /// Deletes the rows that pruned blocks still have. It holds up no new block for long, and is
    /// cheap when there are none.
    async fn sweep(&self) -> Result<(), StoreError>;
}

/// The refusal of what needs `block`, if that is pruned. `advice` says what to do instead.
pub fn refuse_pruned(
    block: BlockNumber,
    pruned_before: BlockNumber,
    advice: impl fmt::Display,
) -> Result<(), StoreError> {
    match block < pruned_before {
        true => Err(StoreError::Refused(format!(
            "that needs block {block}, and the blocks before {pruned_before} are pruned; {advice}"
        ))),
        false => Ok(()),
    }
}
