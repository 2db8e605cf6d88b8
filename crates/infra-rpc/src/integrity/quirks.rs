use prism_domain::ChainId;

use crate::Integrity;

/// Where a chain is known to follow Ethereum's rules, or to depart from them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Quirks {
    /// The receipts' gas sums to the header's. Many chains meter system work differently.
    pub gas_adds_up: bool,
    /// A block may end in a gasless receipt that is in neither its list, its root nor its bloom.
    pub state_sync: bool,
    /// A block may have logs of its own, which only `eth_getLogs` returns.
    pub block_logs: bool,
    /// A log's `transactionIndex` is not its transaction's position in the block.
    pub index_gaps: bool,
    /// The level to use when the config names none.
    pub integrity: Integrity,
}

impl Quirks {
    pub(crate) fn of(ChainId(id): ChainId) -> Self {
        const ETHEREUM: [u64; 5] = [1, 5, 17000, 560048, 11155111];
        const GNOSIS_AND_BSC: [u64; 2] = [100, 56];
        const POLYGON: [u64; 3] = [137, 80001, 80002];
        const ZKSYNC_AND_CELO: [u64; 4] = [324, 300, 42220, 44787];
        const CRONOS_AND_HEDERA: [u64; 5] = [25, 338, 295, 296, 297];
        Self {
            gas_adds_up: ETHEREUM.contains(&id) || GNOSIS_AND_BSC.contains(&id),
            state_sync: POLYGON.contains(&id),
            block_logs: ZKSYNC_AND_CELO.contains(&id),
            index_gaps: CRONOS_AND_HEDERA.contains(&id),
            integrity: if CRONOS_AND_HEDERA.contains(&id) {
                Integrity::Lenient
            } else {
                Integrity::Standard
            },
        }
    }
}
