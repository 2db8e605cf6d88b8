use super::{Header, Log, NativeTransfer, Transaction};

/// The parts of one block that the tables are made from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockRows {
    /// The row of `blocks`.
    pub header: Header,
    /// The rows of `transactions`.
    pub transactions: Vec<Transaction>,
    /// The logs that a table or a contract needs.
    pub logs: Vec<Log>,
    /// The rows of `native_transfers`.
    #[doc(hidden)]
    pub transfers: Vec<NativeTransfer>,
}

impl BlockRows {
    /// A block with no rows but its header.
    pub fn new(header: Header) -> Self {
        Self { header, ..Self::default() }
    }

    /// About how many bytes of memory the rows take, for queues that are bounded in bytes.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        let inputs = self.transactions.iter().filter_map(|tx| tx.input.as_ref());
        size_of::<Self>()
            + size_of_val(self.transactions.as_slice())
            + inputs.map(|input| input.len()).sum::<usize>()
            + size_of_val(self.transfers.as_slice())
            + size_of_val(self.logs.as_slice())
            + self.logs.iter().map(|log| log.topics.len() * 32 + log.data.len()).sum::<usize>()
    }
}
