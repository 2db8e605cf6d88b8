//! Matching a configured network with its endpoints and with what is stored.

use std::{collections::HashMap, sync::Arc};

use prism_domain::{
    ChainId, Epoch, Name, NetworkSpec, StoredNetwork,
    ports::{ChainSource, NetworkRegistry, StoreError},
};
use tokio::sync::Mutex;

use crate::{
    config::{Network, StartBlock},
    error::Error,
};

/// Which configured network has turned out to be which chain.
pub(crate) type ChainClaims = Arc<Mutex<HashMap<ChainId, Name>>>;

pub(crate) async fn register(
    network: &Network,
    source: &dyn ChainSource,
    registry: &dyn NetworkRegistry,
    claims: &ChainClaims,
) -> Result<NetworkSpec, Error> {
    let spec = resolve(network, source, &registry.networks().await?, claims).await?;
    let chain_id = spec.chain_id;
    let registered = async {
        registry.register(&spec).await?;
        for contract in &network.contracts {
            registry.chain(chain_id).register_contract(&contract.definition, false).await?;
        }
        Ok(())
    };
    match registered.await {
        Err(StoreError::Refused(message)) => Err(Error::Usage(message)),
        outcome => Ok(outcome.map(|()| spec)?),
    }
}

/// Finds a network's chain and start block, and writes nothing.
pub(crate) async fn resolve(
    network: &Network,
    source: &dyn ChainSource,
    stored: &[StoredNetwork],
    claims: &ChainClaims,
) -> Result<NetworkSpec, Error> {
    let name = &network.name;
    let stored_id =
        stored.iter().find(|stored| stored.spec.name == *name).map(|stored| stored.spec.chain_id);
    if let Some((stored, configured)) = stored_id.zip(network.chain_id).filter(|(a, b)| a != b) {
        return Err(Error::Usage(format!(
            "network `{name}` is stored as chain {stored}, and the config says {configured}; \
             correct `chain_id`, or give the new chain another name"
        )));
    }
    let chain_id = source.identify(network.chain_id.or(stored_id)).await?;
    let owner = claims.lock().await.entry(chain_id).or_insert(name.clone()).clone();
    if owner != *name {
        return Err(Error::Usage(format!(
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
        return Err(Error::Usage(format!(
            "network `{name}` starts at block {start_block}, above its end block {end}; set `start_block` or --from"
        )));
    }
    Ok(NetworkSpec {
        name: name.clone(),
        chain_id,
        start_block,
        index: network.index,
        window_size: network.window_size,
    })
}
