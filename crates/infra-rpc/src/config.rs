use std::{collections::BTreeSet, num::NonZeroU32, time::Duration};

use prism_domain::{Secret, SecretUrl};

use crate::{Check, Integrity};

/// One node or provider.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointConfig {
    /// Its `http` or `https` URL.
    pub url: SecretUrl,
    /// Headers to send with every request.
    pub headers: Vec<(String, Secret)>,
}

impl From<SecretUrl> for EndpointConfig {
    fn from(url: SecretUrl) -> Self {
        Self { url, headers: Vec::new() }
    }
}

/// A network's endpoints, and how to treat them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RpcConfig {
    /// The `network` label of its metrics.
    pub network: String,
    /// In order of preference.
    pub endpoints: Vec<EndpointConfig>,
    /// A cap for each endpoint. Every call in a batch counts.
    pub max_requests_per_second: Option<NonZeroU32>,
    /// `None` takes what the chain is known to need.
    pub integrity: Option<Integrity>,
    /// The checks that are off, whatever `integrity` is.
    pub skip_checks: BTreeSet<Check>,
    /// The deadline of a small call. A large one gets twice that and a range of logs four times,
    /// and all stretch for an endpoint that keeps missing them.
    pub timeout: Duration,
}

impl RpcConfig {
    /// The defaults, for `endpoints`.
    pub fn new(endpoints: Vec<EndpointConfig>) -> Self {
        Self {
            network: String::new(),
            endpoints,
            max_requests_per_second: None,
            integrity: None,
            skip_checks: BTreeSet::new(),
            timeout: Duration::from_secs(4),
        }
    }
}

/// An [`RpcConfig`] can't be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RpcConfigError {
    /// The list is empty.
    #[error("`rpc` is missing; give at least one URL")]
    NoEndpoint,
    /// A header can't be sent.
    #[error("the header `{0}` has a character that HTTP doesn't allow in its name or value")]
    Header(String),
    /// The HTTP client could not be built.
    #[error("can't set up HTTPS ({0}); are the system's CA certificates installed?")]
    Client(String),
}
