//! Matching a configured network with its endpoints and with what is stored.

use std::{collections::HashMap, sync::Arc};

use prism_domain::{
    BlockNumber, ChainId, Name,
    internal::{ConfiguredStart, NetworkRegistry, NetworkSpec, Registration, StoredNetwork},
    ports::{ChainSource, SourceError, StoreError},
};
use tokio::sync::Mutex;

use crate::NetworkSettings;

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
    is_repeated: bool,
) -> Result<Registration, StartError> {
    let wanted = resolve(network, source, &registry.networks().await?, claims).await?;
    let wanted = Registration { is_repeated, ..wanted };
    match registry.register(&wanted).await {
        Err(StoreError::Refused(message)) => Err(StartError::Usage(message)),
        outcome => Ok(outcome.map(|()| wanted)?),
    }
}

/// Finds a network's chain and start block, and writes nothing.
pub async fn resolve(
    network: &NetworkSettings,
    source: &dyn ChainSource,
    stored: &[StoredNetwork],
    claims: &ChainClaims,
) -> Result<Registration, StartError> {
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
    let stored = stored.iter().find(|stored| stored.spec.chain_id == chain_id);
    let latest = match (network.start_block, stored) {
        (ConfiguredStart::Latest, None) => {
            source.head().await?.number.saturating_sub(network.trail(chain_id))
        }
        _ => 0,
    };
    registration(network, chain_id, stored, latest)
}

/// What `network` asks of the store. `latest` is where one that isn't stored would begin.
pub fn registration(
    network: &NetworkSettings,
    chain_id: ChainId,
    stored: Option<&StoredNetwork>,
    latest: BlockNumber,
) -> Result<Registration, StartError> {
    let name = &network.name;
    if let Some(other) = network.checksummed_for.filter(|other| *other != chain_id) {
        return Err(StartError::Usage(format!(
            "network `{name}` is chain {chain_id}, and an address of its contracts has the checksum of \
             chain {other}; check that it is meant for this chain, and write it in lower case"
        )));
    }
    let start_block = match (network.start_block, stored) {
        (ConfiguredStart::At(number), Some(stored)) if !stored.is_unused() => {
            number.min(stored.position.history_from)
        }
        (ConfiguredStart::At(number), _) => number,
        (ConfiguredStart::Latest, stored) => stored.map_or(latest, |it| it.position.history_from),
    };
    if let Some(end) = network.end_block.filter(|end| *end < start_block) {
        return Err(StartError::Usage(format!(
            "network `{name}` starts at block {start_block}, above its end block {end}; set `start_block` or --from"
        )));
    }
    let (index, window_size) = (network.index.clone(), network.window_size);
    let spec = NetworkSpec { name: name.clone(), chain_id, start_block, index, window_size };
    Ok(Registration::new(spec, network.start_block, network.contracts.clone()))
}
