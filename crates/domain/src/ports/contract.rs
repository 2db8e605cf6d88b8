use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::StoreError;
use crate::{
    BlockNumber, Checkpoint, Children, Contract, ContractBatch, ContractEvent, Epoch, Name,
    Position, Segment,
};

/// One network's contracts: their tables and checkpoints.
#[async_trait]
pub trait ContractStore: Send + Sync {
    /// Creates a contract's tables. One that is stored with another definition or start is
    /// refused, unless `reindex`, which first drops all that it has.
    async fn register_contract(&self, contract: &Contract, reindex: bool)
    -> Result<(), StoreError>;

    /// The network's position and every contract's checkpoint, from one snapshot.
    async fn checkpoints(&self) -> Result<(Position, Vec<Checkpoint>), StoreError>;

    /// The children that were created in `range`.
    async fn children(
        &self,
        contract: &Name,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Children, StoreError>;

    /// Stores `batch` and moves its checkpoint, together or not at all.
    ///
    /// A conflict unless the network is still in `epoch`, the checkpoint is where the batch starts,
    /// and the batch ends no higher than the tip. It also fails if a stored block has another hash.
    async fn commit(&self, batch: &ContractBatch, epoch: Epoch) -> Result<(), StoreError>;

    /// Appends `segment`, and commits the `batches` that were made from it, in one transaction.
    /// A conflict unless the network is still in `epoch`.
    async fn append_with(
        &self,
        segment: &Segment,
        batches: &[ContractBatch],
        epoch: Epoch,
    ) -> Result<(), StoreError>;

    /// Builds the look-up indexes that a contract goes without while it catches up.
    async fn finish_catching_up(&self, contract: &Contract) -> Result<(), StoreError>;

    /// A contract's stored events in `range`, in order.
    async fn events(
        &self,
        contract: &Contract,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<(BlockNumber, ContractEvent)>, StoreError>;
}
