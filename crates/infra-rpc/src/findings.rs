use std::fmt;

/// What an endpoint has shown of itself so far. It is displayed as the limits that were met.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Findings {
    /// Every call that was sent to it.
    pub calls: u64,
    pub(crate) calls_a_second: Option<u32>,
    pub(crate) calls_in_a_batch: Option<u64>,
    pub(crate) blocks_in_a_range: Option<u64>,
    pub(crate) addresses_in_a_filter: Option<u64>,
    pub(crate) topics_in_a_filter: Option<u64>,
    pub(crate) logs_in_an_answer: Option<u64>,
    pub(crate) leaves_out_logs: bool,
    pub(crate) demands_addresses: bool,
    pub(crate) logs_from_receipts: bool,
    /// Whether each receipt takes a call.
    pub receipts_one_by_one: bool,
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = [
            (self.calls_a_second.map(u64::from), "calls a second"),
            // Under a rate limit, batches are refused whatever their own limit is.
            (self.calls_in_a_batch.filter(|_| self.calls_a_second.is_none()), "calls in a batch"),
            (self.blocks_in_a_range, "blocks in a range of logs"),
            (self.addresses_in_a_filter, "addresses in a filter"),
            (self.topics_in_a_filter, "events in a filter"),
            (self.logs_in_an_answer, "logs in an answer, which it cuts off with no error"),
        ];
        let lacks = [
            (self.leaves_out_logs, "eth_getLogs leaves out old logs, so every block is checked"),
            (self.demands_addresses, "a filter needs an address"),
            (self.logs_from_receipts, "eth_getLogs fails, so logs come from each block's receipts"),
            (self.receipts_one_by_one, "eth_getBlockReceipts fails, so each receipt is a call"),
        ];
        let sizes = sizes.iter().filter_map(|(size, of)| Some(format!("about {} {of}", (*size)?)));
        let lacks = lacks.iter().filter(|(holds, _)| *holds).map(|(_, what)| what.to_string());
        match sizes.chain(lacks).collect::<Vec<_>>().join("; ") {
            limits if limits.is_empty() => f.write_str("none"),
            limits => f.write_str(&limits),
        }
    }
}
