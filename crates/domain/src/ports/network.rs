use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;

use super::{
    EvmBlockRepository, ReorgCascadeDeleter, StoreError, contract::*, derived::DerivedTables,
    history::HistoryWriter, lake::Exports, pruner::Pruner, token::TokenRegistry,
};
use crate::{
    BlockNumber, BlockRef, ChainId, Condition, ContractBatch, DatedRow, Epoch, Header,
    IndexSettings, Name, NetworkStatus, Registration, Reorg, Segment, StoredNetwork, Table,
};

/// One network's ports, for wiring. Each user takes those that it needs.
#[derive(Clone)]
#[expect(missing_docs, reason = "each port is described on its trait")]
pub struct NetworkStore {
    pub blocks: Arc<dyn EvmBlockRepository>,
    pub writer: Arc<dyn ChainWriter>,
    pub deleter: Arc<dyn ReorgCascadeDeleter>,
    pub reorgs: Arc<dyn ReorgLog>,
    pub finality: Arc<dyn FinalityMarker>,
    pub head: Arc<dyn HeadMarker>,
    pub coverage: Arc<dyn ContractCoverage>,
    pub schema: Arc<dyn ContractSchema>,
    pub contracts: Arc<dyn ContractWriter>,
    pub history: Arc<dyn HistoryWriter>,
    pub tokens: Arc<dyn TokenRegistry>,
    pub derived: Arc<dyn DerivedTables>,
    pub exports: Arc<dyn Exports>,
    pub pruner: Arc<dyn Pruner>,
    pub audit: Arc<dyn ChainAudit>,
}

/// Moves one network's stored chain forward.
#[async_trait]
pub trait BlockWriter: Send + Sync {
    /// Stores every row of `segment` and moves the tip, together or not at all.
    /// A conflict unless the segment starts on the stored tip or, with none, at the start block.
    /// A call may overlap the one whose segment it builds on; they commit in the order in which
    /// they were first polled.
    async fn append(&self, segment: &Segment) -> Result<(), StoreError>;
}

/// The store behind a [`BlockWriter`], with the same promises.
#[async_trait]
pub trait ChainWriter: Send + Sync {
    /// Also a conflict unless the network still has the `index` that the segment was selected for.
    /// A `batch` that was made from the segment is committed in the same transaction.
    async fn append(
        &self,
        segment: &Segment,
        index: &IndexSettings,
        batch: Option<&ContractBatch>,
    ) -> Result<(), StoreError>;
}

/// Records which of one network's blocks are final.
#[async_trait]
pub trait FinalityMarker: Send + Sync {
    /// Raises the finalized block to `number`, and never lowers it.
    /// A conflict unless the stored tip is still `tip`.
    async fn finalize(&self, number: BlockNumber, tip: BlockRef) -> Result<(), StoreError>;

    /// Makes `header`, which is final, the tip, leaving out the blocks between. It is for a network
    /// that stores only headers. A conflict unless the stored tip is still `from`.
    async fn skip_to(&self, from: Option<BlockRef>, header: &Header) -> Result<(), StoreError>;

    /// Records that a node has served the finality tag.
    async fn note_tag_served(&self) -> Result<(), StoreError>;
}

/// Records how far one network is from its node's head.
#[async_trait]
pub trait HeadMarker: Send + Sync {
    /// While the tip is far behind `head`, the store may put off work that only serves readers.
    async fn note_head(&self, head: BlockNumber) -> Result<(), StoreError>;

    /// Does the work that was put off. Cheap when there is none.
    async fn finish_backfill(&self) -> Result<(), StoreError>;
}

/// One network's recorded reorgs.
#[async_trait]
pub trait ReorgLog: Send + Sync {
    /// The reorg that followed `epoch`.
    async fn reorg_after(&self, epoch: Epoch) -> Result<Option<Reorg>, StoreError>;

    /// Records that the callbacks have run for every reorg up to `epoch`.
    async fn settle(&self, epoch: Epoch) -> Result<(), StoreError>;
}

/// Reads one network's rows back, to compare them with the chain.
#[async_trait]
pub trait ChainAudit: Send + Sync {
    /// The rows in `range`, table by table and in the order of each key, from one snapshot.
    async fn rows(
        &self,
        tables: &[Arc<Table>],
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<DatedRow>, StoreError>;

    /// The first blocks of the accounts, active in `range`, that disagree with `transactions`.
    async fn miscounted_accounts(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockNumber>, StoreError>;

    /// Rebuilds `accounts` from `transactions`. Writers wait meanwhile.
    async fn recount_accounts(&self) -> Result<(), StoreError>;
}

/// The networks that a store holds.
#[async_trait]
pub trait NetworkRegistry: Send + Sync {
    /// Every stored network.
    async fn networks(&self) -> Result<Vec<StoredNetwork>, StoreError>;

    /// The one with this name.
    async fn network_named(&self, name: &Name) -> Result<Option<StoredNetwork>, StoreError> {
        Ok(self.networks().await?.into_iter().find(|it| it.spec.name == *name))
    }

    /// Records a network and its contracts, or renames the one with that chain id, and notes a gap
    /// for whatever is new. It deletes no row. A change that would have to is refused or, among
    /// replicas, left out with a warning.
    async fn register(&self, wanted: &Registration) -> Result<(), StoreError>;

    /// Has the store follow a registered config's contracts, and retires those that have left both
    /// the newest config and every running instance's. Cheap when there is nothing to do.
    async fn reconcile(&self, wanted: &Registration) -> Result<(), StoreError>;

    /// The store of a registered network.
    fn chain(&self, chain_id: ChainId) -> NetworkStore;

    /// Records what a network's follower is doing.
    async fn report(&self, name: &Name, condition: &Condition) -> Result<(), StoreError>;

    /// Every network that has reported, by name.
    async fn statuses(&self) -> Result<Vec<NetworkStatus>, StoreError>;
}
