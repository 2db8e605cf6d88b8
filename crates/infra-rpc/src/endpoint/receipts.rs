//! Getting a block's receipts by the cheapest method that the endpoint has.

use std::time::Duration;

use prism_domain::ports::SourceFault;
use serde_json::json;
use tokio::time::Instant;

use super::{Endpoint, Failure, Kind, Weight};
use crate::{
    integrity::Rules,
    lock,
    wire::{WireBlock, WireReceipt, WireTransaction},
};

/// How long a fallback is kept. The backend that lacked the better method may be one of many.
const FALLBACK_PERIOD: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Method {
    ByHash,
    ByNumber,
    PerTransaction,
}

/// The method to start from, and since when.
#[derive(Default)]
pub(super) struct Preference(Option<(Method, Instant)>);

impl Endpoint {
    /// The receipts, and whether they would include any that have no transaction.
    pub(super) async fn receipts(
        &self,
        body: &WireBlock<WireTransaction>,
        rules: Rules,
    ) -> Result<(Vec<WireReceipt>, bool), SourceFault> {
        let logless = body.logs_bloom.is_none_or(|bloom| bloom.is_zero());
        if body.transactions().is_empty() && logless && !rules.quirks.state_sync {
            return Ok((Vec::new(), true));
        }
        let preferred =
            lock(&self.receipts).0.filter(|(_, since)| since.elapsed() < FALLBACK_PERIOD);
        let first = preferred.map_or(Method::ByHash, |(method, _)| method);

        // Whether each method passed over is one that the endpoint lacks, and not just this block.
        let mut lacking = true;
        let mut fault = SourceFault::Missing(format!("the receipts of block {}", body.number.0));
        for method in [Method::ByHash, Method::ByNumber, Method::PerTransaction] {
            if method < first {
                continue;
            }
            match self.receipts_by(method, body).await {
                // Only a request by hash is tied to the block without the receipts' own word.
                Ok(Some(receipts))
                    if method > Method::ByHash
                        && receipts.iter().any(|r| r.block_hash.is_none()) =>
                {
                    return Err(SourceFault::Inconsistent("a receipt names no block".into()));
                }
                Ok(Some(receipts)) => {
                    if lacking && method > first {
                        lock(&self.receipts).0 = Some((method, Instant::now()));
                    }
                    return Ok((receipts, method != Method::PerTransaction));
                }
                Ok(None) if method == Method::ByHash => lacking = false,
                Ok(None) => break,
                Err(failure) => {
                    let kind = failure.kind;
                    fault = failure.into();
                    lacking &= matches!(kind, Kind::NoSuchMethod | Kind::InvalidParams);
                    let hopeless = matches!(kind, Kind::Throttled | Kind::TimedOut)
                        || (kind == Kind::NotFound && method > Method::ByHash);
                    if hopeless {
                        break;
                    }
                }
            }
        }
        Err(fault)
    }

    async fn receipts_by(
        &self,
        method: Method,
        body: &WireBlock<WireTransaction>,
    ) -> Result<Option<Vec<WireReceipt>>, Failure> {
        let params = match method {
            Method::ByHash => json!([body.hash]),
            Method::ByNumber => json!([format!("{:#x}", body.number.0)]),
            Method::PerTransaction => {
                let params: Vec<_> =
                    body.transactions().iter().map(|tx| json!([tx.hash])).collect();
                let receipts = self.call_each("eth_getTransactionReceipt", &params).await?;
                return Ok(Some(receipts.into_iter().flatten().collect()));
            }
        };
        self.call("eth_getBlockReceipts", &params, Weight::Heavy).await
    }
}
