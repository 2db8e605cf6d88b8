//! The names by which an operator chooses the checks.

use std::{fmt, str::FromStr};

/// How strictly receipts are checked against their block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Integrity {
    /// One receipt for each transaction, naming this block, with logs that explain its bloom.
    Standard,
    /// As `Standard`, and the receipts must hash to the header's `receiptsRoot`.
    Proof,
    /// A receipt may be missing or doubled, and the bloom is barely consulted.
    Lenient,
}

/// One of the checks that a block and its receipts have to pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Check {
    /// Every transaction, receipt and log names the block's hash.
    BlockHash,
    /// No log is marked `removed`.
    RemovedLogs,
    /// Each transaction has exactly one receipt.
    Receipts,
    /// A receipt without a transaction is a gasless one, on a chain that may have such.
    UnlistedReceipts,
    /// The logs explain the header's bloom. Without this check, no bloom is used for anything.
    Bloom,
    /// The receipts' gas sums to the header's.
    Gas,
    /// The receipts hash to the header's `receiptsRoot`.
    ReceiptsRoot,
    /// Each transaction has one trace, which agrees with it and with its receipt.
    Traces,
}

const NAMES: [(Check, &str); 8] = [
    (Check::BlockHash, "block_hash"),
    (Check::RemovedLogs, "removed_logs"),
    (Check::Receipts, "receipts"),
    (Check::UnlistedReceipts, "unlisted_receipts"),
    (Check::Bloom, "bloom"),
    (Check::Gas, "gas"),
    (Check::ReceiptsRoot, "receipts_root"),
    (Check::Traces, "traces"),
];

impl Check {
    /// Each one's name in the config.
    #[doc(hidden)]
    pub fn names() -> Vec<&'static str> {
        NAMES.map(|(_, name)| name).into()
    }
}

/// A name that no [`Check`] has.
#[derive(Debug, thiserror::Error)]
#[error("no check has this name; they are {}", NAMES.map(|(_, name)| name).join(", "))]
#[non_exhaustive]
pub struct UnknownCheck;

impl FromStr for Check {
    type Err = UnknownCheck;

    fn from_str(text: &str) -> Result<Self, UnknownCheck> {
        NAMES.iter().find(|(_, name)| *name == text).map(|(check, _)| *check).ok_or(UnknownCheck)
    }
}

/// The checks that are off. It is displayed as the line of config that says so.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Skipped(u32);

impl Skipped {
    pub(crate) fn with(self, check: Check) -> Self {
        Self(self.0 | 1 << check as u32)
    }

    pub(crate) fn contains(self, check: Check) -> bool {
        self.0 == self.with(check).0
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped = NAMES.iter().filter(|(check, _)| self.contains(*check));
        write!(f, "skip_checks: [{}]", skipped.map(|it| it.1).collect::<Vec<_>>().join(", "))
    }
}
