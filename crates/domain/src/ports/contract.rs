use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::StoreError;
use crate::{BlockNumber, Checkpoint, Children, Contract, ContractBatch, Coverage, Name, Position};

/// How far one network's contracts have come.
#[async_trait]
pub trait ContractCoverage: Send + Sync {
    /// The network's position and every contract's checkpoint, by name, from one snapshot.
    async fn checkpoints(&self) -> Result<(Position, Vec<Checkpoint>), StoreError>;

    /// The same, with the network's settings and its gaps.
    async fn coverage(&self) -> Result<Coverage, StoreError>;

    /// The children that were created in `range`.
    async fn children(
        &self,
        contract: &Name,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Children, StoreError>;
}

/// Looks after the tables of one network's contracts.
#[async_trait]
pub trait ContractSchema: Send + Sync {
    /// Builds the look-up indexes that a contract goes without while it catches up. That may take
    /// as long as a backup does, and batches can be committed meanwhile.
    async fn build_indexes(&self, contract: &Contract) -> Result<(), StoreError>;
}

/// Moves one network's contracts forward.
///
/// It is a conflict unless the network is still in the batch's epoch, and each contract in its
/// generation, with its checkpoint where its part starts.
#[async_trait]
pub trait ContractWriter: Send + Sync {
    /// Stores `batch` and moves its checkpoints, together or not at all. It has to end no higher
    /// than the tip, and fails if a stored block has another hash.
    async fn commit(&self, batch: &ContractBatch) -> Result<(), StoreError>;
}
