//! What the operator wants of one network.

use std::{sync::Arc, time::Duration};

use prism_domain::{
    BlockNumber, ChainId, Name,
    internal::{ConfiguredStart, Contract, Finality, IndexSettings, Retention},
};

#[derive(Debug, Clone)]
pub struct NetworkSettings {
    pub name: Name,
    pub chain_id: Option<ChainId>,
    pub start_block: ConfiguredStart,
    pub end_block: Option<BlockNumber>,
    /// `None` paces the polls by the chain's block times.
    pub poll_interval: Option<Duration>,
    pub index: IndexSettings,
    pub reads_tokens: bool,
    pub finality: Finality,
    pub handles_reorgs: bool,
    pub window_size: u64,
    pub max_reorg_depth: Option<u64>,
    /// `None` keeps every block.
    pub retain: Option<Retention>,
    pub contracts: Vec<Arc<Contract>>,
    /// The chain whose own checksum an address in the config has.
    pub checksummed_for: Option<ChainId>,
}

impl NetworkSettings {
    /// The defaults.
    pub fn new(name: Name) -> Self {
        Self {
            name,
            chain_id: None,
            start_block: ConfiguredStart::Latest,
            end_block: None,
            poll_interval: None,
            index: IndexSettings::default(),
            reads_tokens: true,
            finality: Finality::Auto,
            handles_reorgs: true,
            window_size: 256,
            max_reorg_depth: None,
            retain: None,
            contracts: Vec::new(),
            checksummed_for: None,
        }
    }

    /// How many blocks to stay behind the head.
    pub fn trail(&self, chain_id: ChainId) -> u64 {
        let largest = self
            .contracts
            .iter()
            .map(|contract| contract.safe_distance.on(chain_id))
            .max()
            .filter(|distance| *distance > 0);
        if self.handles_reorgs { 0 } else { largest.unwrap_or(chain_id.usual_safe_distance()) }
    }
}
