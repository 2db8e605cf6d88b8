use prism_domain::ChainId;

use crate::Integrity;

/// What is known of a chain that none of its headers shows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Quirks {
    /// All that a block does is in its transactions. Any other chain may have system work, which
    /// is metered differently, or has receipts that the block doesn't list.
    pub transactions_only: bool,
    /// It does have such receipts, and their logs may be missing from the bloom.
    pub system_receipts: bool,
    /// A block may have logs of its own, which only `eth_getLogs` returns.
    pub block_logs: bool,
    /// A log's `transactionIndex` is not its transaction's position in the block. Elsewhere that
    /// is found out from a sample.
    pub index_gaps: bool,
    /// Its withdrawals pay a token, and not the chain's own coin.
    pub token_withdrawals: bool,
    /// The level to use when the config names none.
    pub integrity: Integrity,
}

impl Quirks {
    pub(crate) fn of(ChainId(id): ChainId) -> Self {
        const ETHEREUM: [u64; 5] = [1, 5, 17000, 560048, 11155111];
        const GNOSIS_AND_BSC: [u64; 2] = [100, 56];
        const POLYGON_AND_HYPEREVM: [u64; 5] = [137, 80001, 80002, 998, 999];
        const ZKSYNC_AND_CELO: [u64; 4] = [324, 300, 42220, 44787];
        const CRONOS_AND_HEDERA: [u64; 5] = [25, 338, 295, 296, 297];
        const GNOSIS: [u64; 2] = [100, 10200];
        const SEI: [u64; 2] = [1329, 1328];
        Self {
            transactions_only: ETHEREUM.contains(&id) || GNOSIS_AND_BSC.contains(&id),
            system_receipts: POLYGON_AND_HYPEREVM.contains(&id),
            block_logs: ZKSYNC_AND_CELO.contains(&id),
            index_gaps: CRONOS_AND_HEDERA.contains(&id) || SEI.contains(&id),
            token_withdrawals: GNOSIS.contains(&id),
            integrity: if CRONOS_AND_HEDERA.contains(&id) {
                Integrity::Lenient
            } else {
                Integrity::Standard
            },
        }
    }
}
