//! What a failed call seems to mean. Providers reuse codes and word things as they like, so this
//! only says which remedy to try first.

use std::time::Duration;

use prism_domain::ports::SourceFault;

use super::throttle::PATIENCE;
use crate::wire::RpcError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The result is null.
    Null,
    /// Too many requests.
    Throttled,
    /// This request, or its answer, is too big.
    TooLarge,
    /// prism stopped reading the answer.
    Oversized,
    NoSuchMethod,
    InvalidParams,
    /// The node doesn't have the block.
    NotFound,
    /// Filecoin's height without a block.
    NullRound,
    /// The server said no, in words that prism doesn't know.
    Rejected,
    TimedOut,
    /// No answer came, or none that could be read.
    Broken,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub kind: Kind,
    /// Free of secrets.
    pub detail: String,
    /// How long the server asked to be left alone.
    pub wait: Option<Duration>,
    /// If not, this is the failure of the other requests, which kept it from being sent.
    pub sent: bool,
}

impl Failure {
    pub(crate) fn new(kind: Kind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), wait: None, sent: true }
    }

    /// Whether the next remedy is left to the next attempt, since another endpoint may be quicker.
    pub(crate) fn ends_the_attempt(&self) -> bool {
        !self.sent
            || matches!(self.kind, Kind::TimedOut | Kind::NullRound)
            || self.wait.is_some_and(|wait| wait > PATIENCE)
    }

    /// The fault of a call that was to get `what`.
    pub(crate) fn of(self, what: impl Into<String>) -> SourceFault {
        if self.kind == Kind::Null { SourceFault::Missing(what.into()) } else { self.into() }
    }
}

impl From<Failure> for SourceFault {
    fn from(Failure { kind, detail, .. }: Failure) -> Self {
        match kind {
            Kind::Throttled => Self::Throttled(detail),
            Kind::NotFound | Kind::Null => Self::Missing(format!("the block ({detail})")),
            Kind::NullRound => Self::Unsupported(format!("null rounds, as on Filecoin ({detail})")),
            _ => Self::Unavailable(detail),
        }
    }
}

const THROTTLED: &[&str] = &[
    "rate limit",
    "ratelimit",
    "rate exceeded",
    "too many requests",
    "request limit",
    "request rate",
    "compute units",
    "credits",
    "quota",
    "per second",
    "throughput",
    "daily",
];
const NOT_FOUND: &[&str] = &[
    "not found",
    "unknown block",
    "beyond current head",
    "in progress",
    "not currently canonical",
];
const TOO_LARGE: &[&str] = &[
    "batch",
    "too large",
    "too big",
    "response size",
    "range",
    "more than",
    "too many blocks",
    "too many logs",
    "max results",
    "exceeds limit",
    "limited to",
    "requested blocks",
    "limit the query",
    "blocks distance",
    "max addresses",
    "query timeout",
];
const NO_SUCH_METHOD: &[&str] = &[
    "not found",
    "not exist",
    "not supported",
    "unsupported",
    "not available",
    "not allowed",
    "disabled",
];

pub(crate) fn classify(status: u16, error: &RpcError) -> Kind {
    let text = error.message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match (status, error.code.unwrap_or_default()) {
        (429 | 402, _) | (_, 429 | 402) => Kind::Throttled,
        _ if says(THROTTLED) => Kind::Throttled,
        _ if says(&["null round"]) => Kind::NullRound,
        (_, -32601) => Kind::NoSuchMethod,
        _ if says(&["method"]) && says(NO_SUCH_METHOD) => Kind::NoSuchMethod,
        (200, -39001) => Kind::NotFound,
        // A proxy's "404 Not Found" is about the URL.
        (_, code) if says(NOT_FOUND) && (status == 200 || code != 0) => Kind::NotFound,
        _ if says(TOO_LARGE) => Kind::TooLarge,
        (413, _) | (_, -32003 | -32614) => Kind::TooLarge,
        (503, _) | (_, -32005 | -32007 | -32009 | -32012 | -32016 | -32055) => Kind::Throttled,
        (_, -32602) => Kind::InvalidParams,
        (300..=399 | 401 | 403 | 404 | 502 | 504, 0) => Kind::Broken,
        _ => Kind::Rejected,
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, *};

    #[test]
    fn reads_what_providers_say() {
        for (status, code, message, kind) in [
            (429, 0, "", Throttled),
            (200, 429, "exceeded its compute units per second capacity", Throttled),
            (402, 402, "", Throttled),
            (200, -32005, "project ID request rate exceeded", Throttled),
            (200, -32005, "limit exceeded", Throttled),
            (200, -32007, "15/second request limit reached", Throttled),
            (503, 0, "", Throttled),
            (200, -32005, "query returned more than 10000 results", TooLarge),
            (200, -32005, "query timeout exceeded", TooLarge),
            (200, -32005, "Maximum allowed number of requested blocks is 1000", TooLarge),
            (200, -32602, "Block range limit exceeded", TooLarge),
            (200, -32600, "batch too large", TooLarge),
            (200, -32000, "batch limit 100 exceeded", TooLarge),
            (200, -32003, "response too large", TooLarge),
            (500, 31, "Batch of more than 3 requests are not allowed", TooLarge),
            (413, 0, "", TooLarge),
            (200, -32602, "block range extends beyond current head block", NotFound),
            (200, -32001, "block not found: finalized", NotFound),
            (200, -39001, "", NotFound),
            (200, -32602, "invalid argument 0: hex number > 64 bits", InvalidParams),
            (200, -32601, "", NoSuchMethod),
            (400, -32600, "Unsupported method: eth_getBlockReceipts", NoSuchMethod),
            (200, 12, "requested epoch was a null round", NullRound),
            (200, -32000, "receipts length mismatch", Rejected),
            (404, 0, "404 Not Found", Broken),
        ] {
            let error =
                RpcError { code: Some(code), message: message.into(), backoff_seconds: None };
            assert_eq!(classify(status, &error), kind, "{status} {code} {message}");
        }
    }
}
