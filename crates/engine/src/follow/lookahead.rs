//! How many blocks to fetch at once, so that memory doesn't grow with a chain's block size.

use prism_domain::Block;

/// Enough to hide 50 ms of latency at several hundred blocks a second.
const MOST: usize = 64;
const FEWEST: usize = 2;
/// Until a block has shown how large they are.
const FIRST: usize = 16;
/// The replies that may be on their way. The most blocks fit, if they are Ethereum's.
const BUDGET_BYTES: usize = 56 << 20;

#[derive(Default)]
pub(super) struct Lookahead {
    /// A moving average.
    reply_bytes: Option<usize>,
}

impl Lookahead {
    pub(super) fn blocks(&self) -> usize {
        self.reply_bytes.map_or(FIRST, |bytes| (BUDGET_BYTES / bytes.max(1)).clamp(FEWEST, MOST))
    }

    pub(super) fn observe(&mut self, ReplyBytes(bytes): ReplyBytes) {
        self.reply_bytes = Some(self.reply_bytes.map_or(bytes, |mean| (mean * 7 + bytes) / 8));
    }
}

/// About how much JSON a block came as. Its rows would say less when few tables are indexed.
#[derive(Clone, Copy, Default)]
pub(super) struct ReplyBytes(usize);

impl ReplyBytes {
    pub(super) fn of(Block { transactions, logs, .. }: &Block) -> Self {
        let inputs = transactions.iter().filter_map(|tx| tx.input.as_ref());
        let data: usize = inputs.chain(logs.iter().map(|log| &log.data)).map(|it| it.len()).sum();
        Self(transactions.len() * 1_600 + logs.len() * 600 + data * 2)
    }
}
