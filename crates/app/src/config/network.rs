//! An entry of `networks`.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    ops::{Deref, DerefMut},
    time::Duration,
};

use prism_domain::{
    ChainId, Name, Secret, SecretUrl,
    internal::{ACCOUNTS, ConfiguredStart, IndexSettings},
};
use prism_engine::NetworkSettings;
use prism_infra_rpc::{Check, EndpointConfig, Integrity, RpcConfig};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{
    Digest, Invalid,
    values::{FinalityRule, HttpUrl, IndexEntry, Parsed, RetentionRule, SocketUrl, StartRule, Wei},
};

const MAX_WINDOW: u64 = 100_000;
/// The keys that an endpoint's client doesn't depend on.
pub(super) const DATA_KEYS: &[&str] = &[
    "start_block",
    "end_block",
    "poll_interval_ms",
    "index",
    "large_transfer_threshold",
    "read_tokens",
    "finality",
    "retain",
    "reorg_handling",
];

/// A network's settings, and where its chain is reached.
#[derive(Debug, Clone)]
pub(crate) struct Network {
    pub settings: NetworkSettings,
    pub rpc: RpcConfig,
    pub ws: Option<SecretUrl>,
    pub reth: Option<SecretUrl>,
    /// That of its entry, and that of the keys that say how its chain is reached.
    pub digest: Digest,
    pub source_digest: Digest,
}

impl Deref for Network {
    type Target = NetworkSettings;

    fn deref(&self) -> &NetworkSettings {
        &self.settings
    }
}

impl DerefMut for Network {
    fn deref_mut(&mut self) -> &mut NetworkSettings {
        &mut self.settings
    }
}

/// A chain to follow.
#[derive(Deserialize, JsonSchema)]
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
    /// `latest` or a number; an earlier one fills in history.
    start_block: Option<Parsed<StartRule>>,
    /// The last block to store.
    end_block: Option<u64>,
    /// How often to ask for the head. Absent: by the chain's block times.
    poll_interval_ms: Option<NonZeroU32>,
    /// The deadline of a small call; a large one gets twice that. Absent: 4000.
    request_timeout_ms: Option<NonZeroU32>,
    /// A cap for each endpoint.
    max_requests_per_second: Option<NonZeroU32>,
    /// The tables to fill. `[]` keeps contract events only.
    index: Option<Vec<Parsed<IndexEntry>>>,
    /// A transfer of more than this is large, as in `1 ether`, the default.
    large_transfer_threshold: Option<Parsed<Wei>>,
    /// Whether to fill `tokens` for `token_transfers`, by `eth_call`. Absent: true.
    read_tokens: Option<bool>,
    /// `auto`, `finalized`, `safe` or a number of blocks.
    finality: Option<Parsed<FinalityRule>>,
    /// How much to keep: a number of blocks, or a time such as `30 days`. Absent: all.
    retain: Option<Parsed<RetentionRule>>,
    /// How strictly receipts are checked.
    #[schemars(schema_with = "super::schema::integrity")]
    #[serde(default)]
    integrity: Option<Integrity>,
    /// The integrity checks to turn off.
    #[serde(default)]
    skip_checks: Vec<Parsed<Check>>,
    #[serde(default)]
    reorg_handling: ReorgSection,
}

/// What to do when the chain forks.
#[derive(Deserialize, Default, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReorgSection {
    /// `false` trails the head by the largest safe distance, and halts on a fork.
    enabled: Option<bool>,
    /// How many block hashes are kept in memory. Absent: 256.
    window_size: Option<NonZeroU32>,
    /// A deeper fork halts the network.
    max_reorg_depth: Option<u64>,
}

/// A URL, or a URL with headers of its own.
pub(super) struct Endpoint(DetailedEndpoint);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DetailedEndpoint {
    url: Parsed<HttpUrl>,
    /// For this endpoint alone.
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

        let defaults = NetworkSettings::new(self.name.0);
        let entries: Option<Vec<_>> =
            self.index.map(|list| list.iter().map(|entry| entry.0.0).collect());
        let threshold = self.large_transfer_threshold.map(|wei| wei.0.0);
        let index = IndexSettings::new(
            entries.as_ref().unwrap_or(&defaults.index.entries),
            threshold.unwrap_or(defaults.index.large_transfer_threshold),
        );
        let reorgs = self.reorg_handling;
        let settings = NetworkSettings {
            chain_id: self.chain_id.map(ChainId),
            start_block: self.start_block.map_or(defaults.start_block, |start| start.0.0),
            end_block: self.end_block,
            poll_interval: self.poll_interval_ms.map(milliseconds),
            index,
            reads_tokens: self.read_tokens.unwrap_or(defaults.reads_tokens),
            finality: self.finality.map_or(defaults.finality, |rule| rule.0.0),
            handles_reorgs: reorgs.enabled.unwrap_or(defaults.handles_reorgs),
            window_size: reorgs.window_size.map_or(defaults.window_size, |size| size.get().into()),
            retain: self.retain.and_then(|rule| rule.0.0),
            max_reorg_depth: reorgs.max_reorg_depth,
            ..defaults
        };
        let [ws, reth] = [self.ws, self.reth].map(|url| url.map(|url| url.0.0));
        let network = Network {
            settings,
            rpc,
            ws,
            reth,
            digest: Digest::default(),
            source_digest: Digest::default(),
        };
        network.check().map(|()| network)
    }
}

impl Network {
    /// With the defaults.
    pub(crate) fn new(name: Name, rpc: RpcConfig) -> Self {
        Self {
            settings: NetworkSettings::new(name),
            rpc,
            ws: None,
            reth: None,
            digest: Digest::default(),
            source_digest: Digest::default(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if self.index.has(ACCOUNTS) && !self.index.has("transactions") {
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
            (ConfiguredStart::At(start), Some(end)) if end < start => Err(Invalid::new(
                "end_block",
                format!("the last block, {end}, is below the first, {start}"),
            )),
            _ => Ok(()),
        }
    }
}
