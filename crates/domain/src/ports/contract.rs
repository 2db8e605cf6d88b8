use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::StoreError;
use crate::{BlockNumber, Checkpoint, Children, Contract, ContractBatch, Name, Position, Segment};

/// How far one network's contracts have come.
#[async_trait]
pub trait ContractCoverage: Send + Sync {
    /// The network's position and every contract's checkpoint, by name, from one snapshot.
    async fn checkpoints(&self) -> Result<(Position, Vec<Checkpoint>), StoreError>;

    /// The children that were created in `range`.
    async fn children(
        &self,
        contract: &Name,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Children, StoreError>;
}

/// Sets up the tables of one network's contracts.
#[async_trait]
pub trait ContractSchema: Send + Sync {
    /// Creates a contract's tables. One that is stored with another definition or start is
    /// refused, unless `reindex`, which first deletes all its rows.
    async fn register_contract(&self, contract: &Contract, reindex: bool)
    -> Result<(), StoreError>;

    /// Builds the look-up indexes that a contract goes without while it catches up. That may take
    /// as long as a backup does, and batches can be committed meanwhile.
    async fn build_indexes(&self, contract: &Contract) -> Result<(), StoreError>;
}

/// Moves one network's contracts forward.
///
/// Both are a conflict unless the network is still in the batch's epoch, and each contract in its
/// generation, with its checkpoint where its part starts.
#[async_trait]
pub trait ContractWriter: Send + Sync {
    /// Stores `batch` and moves its checkpoints, together or not at all. It has to end no higher
    /// than the tip, and fails if a stored block has another hash.
    async fn commit(&self, batch: &ContractBatch) -> Result<(), StoreError>;

    /// Appends `segment`, and commits the `batch` that was made from it, in one transaction.
    async fn append_with(&self, segment: &Segment, batch: &ContractBatch)
    -> Result<(), StoreError>;
}
