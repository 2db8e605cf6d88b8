use std::ops::RangeInclusive;

use alloy_primitives::map::AddressHashSet;
use async_trait::async_trait;

use super::StoreError;
use crate::{BlockNumber, BlockRows, ContractBatch, Gap, GapId, Position, Segment};

/// Fills one network's gaps, from the top down. It holds up no new block for long.
///
/// A fill stores its rows and narrows its gaps, together or not at all. It is a conflict unless the
/// network is in the same epoch, and each gap is filled down to just above the rows.
#[async_trait]
pub trait HistoryWriter: Send + Sync {
    /// The emitters that a gap is narrowed to.
    async fn emitters(&self, gap: GapId) -> Result<AddressHashSet, StoreError>;

    /// For a batch whose parts all have a gap. It fails if a stored block has another hash.
    async fn fill_events(&self, batch: &ContractBatch) -> Result<(), StoreError>;

    /// The stored blocks of `range`, with what `accounts` and `large_transfers` are made from.
    async fn stored_blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockRows>, StoreError>;

    /// For gaps of built-in tables, as of `position`. It fails unless the segment's newest block
    /// is stored, or is the parent of one that is.
    async fn fill_tables(
        &self,
        segment: &Segment,
        gaps: &[&Gap],
        position: &Position,
    ) -> Result<(), StoreError>;
}
