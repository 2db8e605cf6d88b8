use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::StoreError;
use crate::{
    BlockNumber, Checkpoint, Children, Contract, ContractBatch, ContractEvent, Epoch, Name,
    Position, Segment,
};

/// One filling of a contract's tables. A reindex begins another, even of the same definition, and
/// what was read from an earlier one no longer holds. Generations have no order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Generation(pub u64);

/// One network's contracts: their tables and checkpoints.
#[async_trait]
pub trait ContractStore: Send + Sync {
    /// Creates a contract's tables. One that is stored with another definition or start is
    /// refused, unless `reindex`, which first deletes all its rows.
    async fn register_contract(&self, contract: &Contract, reindex: bool)
    -> Result<(), StoreError>;

    /// The network's position and every contract's checkpoint, from one snapshot.
    async fn checkpoints(&self) -> Result<(Position, Vec<Checkpoint>), StoreError>;

    /// [`checkpoints`](Self::checkpoints), each with its generation. The default suits a store that
    /// is never reindexed while it is followed.
    async fn checkpoints_with_generations(
        &self,
    ) -> Result<(Position, Vec<(Checkpoint, Generation)>), StoreError> {
        let (position, checkpoints) = self.checkpoints().await?;
        Ok((position, checkpoints.into_iter().map(|it| (it, Generation::default())).collect()))
    }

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

    /// [`commit`](Self::commit), and also a conflict unless the contract is still in `generation`.
    async fn commit_in_generation(
        &self,
        batch: &ContractBatch,
        epoch: Epoch,
        _generation: Generation,
    ) -> Result<(), StoreError> {
        self.commit(batch, epoch).await
    }

    /// Appends `segment`, and commits the `batches` that were made from it, in one transaction.
    /// A conflict unless the network is still in `epoch`.
    async fn append_with(
        &self,
        segment: &Segment,
        batches: &[ContractBatch],
        epoch: Epoch,
    ) -> Result<(), StoreError>;

    /// [`append_with`](Self::append_with), and also a conflict unless each batch's contract is
    /// still in its generation. `generations` are in the order of `batches`.
    async fn append_in_generations(
        &self,
        segment: &Segment,
        batches: &[ContractBatch],
        epoch: Epoch,
        _generations: &[Generation],
    ) -> Result<(), StoreError> {
        self.append_with(segment, batches, epoch).await
    }

    /// Builds the look-up indexes that a contract goes without while it catches up. That may take
    /// as long as a backup does, and batches can be committed meanwhile.
    async fn finish_catching_up(&self, contract: &Contract) -> Result<(), StoreError>;

    /// A contract's stored events in `range`, in order.
    async fn events(
        &self,
        contract: &Contract,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<(BlockNumber, ContractEvent)>, StoreError>;
}
