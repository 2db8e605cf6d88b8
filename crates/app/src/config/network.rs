//! An entry of `networks`.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use prism_domain::{BlockNumber, ChainId, Finality, IndexSettings, Name, Secret, SecretUrl};
use prism_infra_rpc::{Check, EndpointConfig, Integrity, RpcConfig};
use serde::{Deserialize, Deserializer, de};

use super::{
    IndexedContract, Invalid,
    values::{FinalityRule, HttpUrl, Parsed, SocketUrl, StartBlock, Wei},
};

const MAX_WINDOW: u64 = 100_000;

#[derive(Debug, Clone)]
pub(crate) struct Network {
    pub name: Name,
    pub rpc: RpcConfig,
    pub ws: Option<SecretUrl>,
    pub reth: Option<SecretUrl>,
    pub chain_id: Option<ChainId>,
    pub start_block: StartBlock,
    pub end_block: Option<BlockNumber>,
    /// `None` paces the polls by the chain's block times.
    pub poll_interval: Option<Duration>,
    pub index: IndexSettings,
    pub finality: Finality,
    pub handles_reorgs: bool,
    pub window_size: u64,
    pub max_reorg_depth: Option<u64>,
    pub contracts: Vec<IndexedContract>,
}

impl Network {
    /// The defaults.
    pub(crate) fn new(name: Name, rpc: RpcConfig) -> Self {
        Self {
            name,
            rpc,
            ws: None,
            reth: None,
            chain_id: None,
            start_block: StartBlock::Latest,
            end_block: None,
            poll_interval: None,
            index: IndexSettings::default(),
            finality: Finality::Auto,
            handles_reorgs: true,
            window_size: 256,
            max_reorg_depth: None,
            contracts: Vec::new(),
        }
    }

    /// How many blocks to stay behind the head.
    pub(crate) fn trail(&self, chain_id: ChainId) -> u64 {
        let largest = self
            .contracts
            .iter()
            .map(|contract| contract.safe_distance.on(chain_id))
            .max()
            .filter(|distance| *distance > 0);
        if self.handles_reorgs { 0 } else { largest.unwrap_or(chain_id.usual_safe_distance()) }
    }
}

/// A chain to follow.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NetworkSection {
    /// Its name in commands, routes and messages.
    name: Parsed<Name>,
    /// HTTP endpoints, in order of preference.
    #[serde(default)]
    rpc: Vec<Endpoint>,
    /// Headers for every endpoint in `rpc`.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// A WebSocket for new heads and removed logs.
    ws: Option<Parsed<SocketUrl>>,
    /// A reth node's WebSocket, for its chain notifications.
    reth: Option<Parsed<SocketUrl>>,
    /// Checked against every endpoint, and against the stored one.
    chain_id: Option<u64>,
    /// `latest` or a number; used on an empty store only.
    start_block: Option<Parsed<StartBlock>>,
    /// The last block to store.
    end_block: Option<u64>,
    /// How often to ask for the head.
    poll_interval_ms: Option<NonZeroU32>,
    /// The deadline of a small call; a large one gets twice that.
    request_timeout_ms: Option<NonZeroU32>,
    /// A cap for each endpoint.
    max_requests_per_second: Option<NonZeroU32>,
    /// The tables to fill.
    index: Option<Vec<Indexed>>,
    /// A transfer of more than this is large, as in `1 ether`.
    large_transfer_threshold: Option<Parsed<Wei>>,
    /// `auto`, `finalized`, `safe` or a number of blocks.
    finality: Option<Parsed<FinalityRule>>,
    /// How strictly receipts are checked.
    integrity: Option<Integrity>,
    /// The integrity checks to turn off.
    #[serde(default)]
    skip_checks: Vec<Parsed<Check>>,
    #[serde(default)]
    reorg_handling: ReorgSection,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Indexed {
    Transactions,
    TokenTransfers,
    Accounts,
    Logs,
}

/// What to do when the chain forks.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
struct ReorgSection {
    /// `false` trails the head by the largest safe distance, and halts on a fork.
    enabled: Option<bool>,
    /// How many block hashes are kept in memory.
    window_size: Option<NonZeroU32>,
    /// A deeper fork halts the network.
    max_reorg_depth: Option<u64>,
}

/// A URL, or a URL with headers of its own.
struct Endpoint(DetailedEndpoint);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DetailedEndpoint {
    url: Parsed<HttpUrl>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = DetailedEndpoint;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a URL, or `url` and `headers`")
            }

            fn visit_str<E: de::Error>(self, url: &str) -> Result<DetailedEndpoint, E> {
                Ok(DetailedEndpoint {
                    url: Parsed(url.parse().map_err(E::custom)?),
                    headers: BTreeMap::new(),
                })
            }

            fn visit_map<A: de::MapAccess<'de>>(
                self,
                map: A,
            ) -> Result<DetailedEndpoint, A::Error> {
                DetailedEndpoint::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        input.deserialize_any(Either).map(Self)
    }
}

impl NetworkSection {
    pub(super) fn resolve(self) -> Result<Network, Invalid> {
        let milliseconds = |ms: NonZeroU32| Duration::from_millis(ms.get().into());
        let endpoints = self.rpc.into_iter().map(|Endpoint(DetailedEndpoint { url, headers })| {
            let mut endpoint = EndpointConfig::from(url.0.0);
            let headers = self.headers.clone().into_iter().chain(headers);
            endpoint.headers = headers.map(|(name, value)| (name, Secret::new(value))).collect();
            endpoint
        });
        let mut rpc = RpcConfig::new(endpoints.collect());
        rpc.max_requests_per_second = self.max_requests_per_second;
        rpc.integrity = self.integrity;
        rpc.skip_checks = self.skip_checks.into_iter().map(|check| check.0).collect();
        rpc.timeout = self.request_timeout_ms.map_or(rpc.timeout, milliseconds);

        let defaults = Network::new(self.name.0, rpc);
        let mut index = defaults.index;
        if let Some(tables) = self.index {
            index.transactions = tables.contains(&Indexed::Transactions);
            index.token_transfers = tables.contains(&Indexed::TokenTransfers);
            index.accounts = tables.contains(&Indexed::Accounts);
            index.logs = tables.contains(&Indexed::Logs);
        }
        if let Some(Parsed(Wei(threshold))) = self.large_transfer_threshold {
            index.large_transfer_threshold = threshold;
        }
        let reorgs = self.reorg_handling;
        let network = Network {
            ws: self.ws.map(|url| url.0.0),
            reth: self.reth.map(|url| url.0.0),
            chain_id: self.chain_id.map(ChainId),
            start_block: self.start_block.map_or(defaults.start_block, |start| start.0),
            end_block: self.end_block,
            poll_interval: self.poll_interval_ms.map(milliseconds),
            index,
            finality: self.finality.map_or(defaults.finality, |rule| rule.0.0),
            handles_reorgs: reorgs.enabled.unwrap_or(defaults.handles_reorgs),
            window_size: reorgs.window_size.map_or(defaults.window_size, |size| size.get().into()),
            max_reorg_depth: reorgs.max_reorg_depth,
            ..defaults
        };
        network.check().map(|()| network)
    }
}

impl Network {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if self.index.accounts && !self.index.transactions {
            return Err(Invalid::new(
                "index",
                "`accounts` counts over `transactions`; add that too",
            ));
        }
        if self.window_size > MAX_WINDOW {
            let message =
                format!("at most {MAX_WINDOW}; a reorg deeper than the window is corrected too");
            return Err(Invalid::new("reorg_handling.window_size", message));
        }
        match (self.start_block, self.end_block) {
            (StartBlock::At(start), Some(end)) if end < start => Err(Invalid::new(
                "end_block",
                format!("the last block, {end}, is below the first, {start}"),
            )),
            _ => Ok(()),
        }
    }
}
