//! Facts about particular chains.

use crate::ChainId;

impl ChainId {
    /// How far behind the head a block is unlikely to be replaced. This is not finality.
    #[doc(hidden)]
    pub fn usual_safe_distance(self) -> u64 {
        match self.0 {
            // Polygon PoS has reorganized by 157 blocks.
            137 | 80002 => 200,
            // About a minute of Arbitrum's quarter-second blocks.
            42161 | 42170 | 421614 => 240,
            // Two of Ethereum's epochs, and above what OP Stack chains expect after an L1 reorg.
            _ => 64,
        }
    }

    /// The movements of the chain's own coin that its traces are known to miss.
    #[doc(hidden)]
    pub fn untraced_value(self) -> Option<&'static str> {
        Some(match self.0 {
            137 | 80001 | 80002 => {
                "bridge deposits, unless the node traces state-sync transactions"
            }
            42220 | 44787 | 11142220 => {
                "transfers through the CELO token, which `token_transfers` has"
            }
            42161 | 42170 | 421614 => "the deposits and refunds of retryable tickets",
            324 | 300 => {
                "everything, since its traces don't fit its transactions; use `token_transfers`"
            }
            43114 | 43113 => "imports from the X-Chain and the P-Chain, and exports to them",
            100 | 10200 => "the xDAI that the bridge mints",
            1329 | 1328 | 25 | 338 | 295..=297 => "transfers that are made outside the EVM",
            _ => return None,
        })
    }

    /// The chains that are known to put their id into an address's checksum, as EIP-1191 has it.
    #[doc(hidden)]
    pub const WITH_OWN_CHECKSUM: [Self; 2] = [Self(30), Self(31)];

    /// The name for a network that has none in a config.
    #[doc(hidden)]
    pub fn usual_name(self) -> Option<&'static str> {
        Some(match self.0 {
            1 => "ethereum",
            10 => "optimism",
            30 => "rootstock",
            56 => "bsc",
            100 => "gnosis",
            137 => "polygon",
            8453 => "base",
            31337 => "local",
            42161 => "arbitrum",
            43114 => "avalanche",
            11155111 => "sepolia",
            _ => return None,
        })
    }
}
