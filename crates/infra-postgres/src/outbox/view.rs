//! Opening a snapshot for a stream or a live reader.

use prism_domain::{
    ChainId,
    internal::{Ready, StoreIdentity, StoredNetwork, Subscription},
};

use crate::{
    Database,
    networks::read_network,
    restore::read_identity,
    sql::{Result, Tx},
};

/// What one snapshot holds for a subscription.
pub(super) struct View {
    pub tx: Tx,
    pub store: StoreIdentity,
    pub network: StoredNetwork,
    pub ready: Option<Ready>,
}

impl View {
    pub(super) async fn open(
        database: &Database,
        chain_id: ChainId,
        wanted: &Subscription,
    ) -> Result<Self> {
        loop {
            let mut tx = database.snapshot().await?;
            // In the reader's own snapshot, so that nothing restored goes out as the old store's.
            let Some(store) = read_identity(&mut tx).await? else {
                drop(tx);
                database.notice_restore().await?;
                continue;
            };
            let network = read_network(&mut tx, chain_id).await?;
            let checkpoints = match wanted.has_contracts() {
                true => database.checkpoints(&mut tx, chain_id).await?,
                false => Vec::new(),
            };
            return Ok(Self { ready: wanted.ready(&network, &checkpoints), tx, store, network });
        }
    }
}
