//! Matching a configured network with its endpoints and with what is stored.

use std::{collections::HashMap, sync::Arc};

use prism_domain::{
    ChainId, Epoch, Name,
    internal::{NetworkRegistry, NetworkSpec, StoredNetwork},
    ports::{ChainSource, SourceError, StoreError},
};
use tokio::sync::Mutex;

use crate::{NetworkSettings, StartBlock};

/// Why a network can't be followed.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The config asks for something that can't be.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Which configured network has turned out to be which chain.
pub type ChainClaims = Arc<Mutex<HashMap<ChainId, Name>>>;

pub async fn register(
    network: &NetworkSettings,
    source: &dyn ChainSource,
    registry: &dyn NetworkRegistry,
    claims: &ChainClaims,
) -> Result<NetworkSpec, StartError> {
    let spec = resolve(network, source, &registry.networks().await?, claims).await?;
    let chain_id = spec.chain_id;
    let registered = async {
        registry.register(&spec).await?;
        for contract in &network.contracts {
            registry.chain(chain_id).schema.register_contract(&contract.definition, false).await?;
        }
        Ok(())
    };
    match registered.await {
        Err(StoreError::Refused(message)) => Err(StartError::Usage(message)),
        outcome => Ok(outcome.map(|()| spec)?),
    }
}

/// Finds a network's chain and start block, and writes nothing.
pub async fn resolve(
    network: &NetworkSettings,
    source: &dyn ChainSource,
    stored: &[StoredNetwork],
    claims: &ChainClaims,
) -> Result<NetworkSpec, StartError> {
    let name = &network.name;
    let stored_id =
        stored.iter().find(|stored| stored.spec.name == *name).map(|stored| stored.spec.chain_id);
    if let Some((stored, configured)) = stored_id.zip(network.chain_id).filter(|(a, b)| a != b) {
        return Err(StartError::Usage(format!(
            "network `{name}` is stored as chain {stored}, and the config says {configured}; \
             correct `chain_id`, or give the new chain another name"
        )));
    }
    let chain_id = source.identify(network.chain_id.or(stored_id)).await?;
    let owner = claims.lock().await.entry(chain_id).or_insert(name.clone()).clone();
    if owner != *name {
        return Err(StartError::Usage(format!(
            "networks `{owner}` and `{name}` are both chain {chain_id}; list both URLs under one `rpc`"
        )));
    }

    let stored =
        stored.iter().find(|stored| stored.spec.chain_id == chain_id).map(|stored| stored.position);
    let start_block = match (network.start_block, stored) {
        (StartBlock::At(number), Some(stored))
            if stored.tip.is_some() || stored.epoch > Epoch(0) =>
        {
            if number != stored.start_block {
                tracing::warn!(network = %name, "the start block {number} is ignored: this store began at {}", stored.start_block);
            }
            stored.start_block
        }
        (StartBlock::At(number), _) => number,
        (StartBlock::Latest, Some(stored)) => stored.start_block,
        (StartBlock::Latest, None) => {
            source.head().await?.number.saturating_sub(network.trail(chain_id))
        }
    };
    if let Some(end) = network.end_block.filter(|end| *end < start_block) {
        return Err(StartError::Usage(format!(
            "network `{name}` starts at block {start_block}, above its end block {end}; set `start_block` or --from"
        )));
    }
    Ok(NetworkSpec {
        name: name.clone(),
        chain_id,
        start_block,
        index: network.index.clone(),
        window_size: network.window_size,
    })
}
