//! Choosing the adapters behind a network's ports: the builder's, or those that the config names.

use std::sync::Arc;

use prism_domain::ports::{ChainSource, SignalSource};
use prism_engine::Callbacks;
use prism_infra_postgres::Database;
use prism_infra_reth::RethSignals;
use prism_infra_rpc::{RpcSource, WsSignals};

use crate::{
    Prism,
    config::{Config, Network},
    error::Error,
    on_reorg::CommandCallback,
};

pub(crate) fn rpc_source(network: &Network) -> Result<RpcSource, Error> {
    let mut rpc = network.rpc.clone();
    rpc.network = network.name.to_string();
    RpcSource::new(&rpc)
        .map_err(|error| Error::Usage(format!("network `{}`: {error}", network.name)))
}

impl Prism {
    pub(crate) fn source_for(&self, network: &Network) -> Result<Arc<dyn ChainSource>, Error> {
        if let Some(source) = self.sources.get(network.name.as_str()) {
            return Ok(source.clone());
        }
        Ok(Arc::new(rpc_source(network)?))
    }

    pub(crate) fn signals_for(&self, network: &Network) -> Vec<Arc<dyn SignalSource>> {
        // A factory's children are not known yet, and their topics alone match strangers' logs.
        let contracts = network.contracts.iter();
        let filters = contracts
            .flat_map(|it| it.filters([].into_iter()).into_iter().chain(it.factory_filter()));
        let ws = network.ws.clone().map(|url| WsSignals::new(url).with_logs(filters.collect()));
        let ws = ws.map(|signals| Arc::new(signals) as _);
        let reth = network.reth.clone().map(|url| Arc::new(RethSignals::new(url)) as _);
        let added = self
            .signals
            .iter()
            .filter(|(name, _)| name == network.name.as_str())
            .map(|(_, source)| source.clone());
        ws.into_iter().chain(reth).chain(added).collect()
    }

    pub(crate) fn callbacks_for(
        &self,
        config: &Config,
        database: &Database,
    ) -> Result<Callbacks, Error> {
        let mut list = self.callbacks.clone();
        list.extend(CommandCallback::configured(config)?.map(|command| Arc::new(command) as _));
        Ok(Callbacks::new(list, config.on_reorg.timeout(), Arc::new(database.clone())))
    }
}
