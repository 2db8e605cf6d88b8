use std::ops::RangeInclusive;

use async_trait::async_trait;

use crate::{
    Address, Block, BlockNumber, BlockRef, ChainId, FinalityTag, Header, Log, LogFilter, Token,
    TxHash,
};

/// A chain source could not answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{endpoint}: {fault}")]
pub struct SourceError {
    /// The endpoint that was asked, without its secrets.
    pub endpoint: String,
    /// What went wrong.
    pub fault: SourceFault,
}

/// What went wrong at a chain source. No text in it holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SourceFault {
    /// It is down, timed out or refused the call.
    #[error("{0}")]
    Unavailable(String),
    /// It asked prism to slow down.
    #[error("rate limited ({0}); set max_requests_per_second or add an endpoint")]
    Throttled(String),
    /// It answered null, which means "not yet".
    #[error("it does not serve {0} yet")]
    Missing(String),
    /// Its answers contradict each other.
    #[error("inconsistent answer, discarded: {0}")]
    Inconsistent(String),
    /// It served this block with a log marked `removed`.
    #[error(
        "block {0} has a log marked removed; if the node marks logs wrongly, set \
         `skip_checks: [removed_logs]` for the network"
    )]
    RemovedLog(BlockRef),
    /// The chain does something that prism can't represent.
    #[error("unsupported chain quirk: {0}")]
    Unsupported(String),
    /// It serves another chain.
    #[error("it serves chain {actual}, not chain {expected}; correct `rpc` or `chain_id`")]
    WrongChain {
        /// The configured or stored chain.
        expected: ChainId,
        /// The endpoint's chain.
        actual: ChainId,
    },
}

/// The chain's current headers, which fork detection compares with the stored ones.
#[async_trait]
pub trait ChainHeaders: Send + Sync {
    /// The header at every height of `range`, oldest first, each the child of the one before.
    async fn headers(&self, range: RangeInclusive<BlockNumber>)
    -> Result<Vec<Header>, SourceError>;

    /// Whether any endpoint has `block` on its canonical chain.
    async fn serves(&self, block: BlockRef) -> Result<bool, SourceError>;

    /// As [`serves`](Self::serves), for a block that can't be rolled back. A source with several
    /// endpoints also turns to one that has it.
    async fn insist_on(&self, block: BlockRef) -> Result<bool, SourceError> {
        self.serves(block).await
    }
}

/// A request for a whole block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockRequest {
    /// Which.
    pub number: BlockNumber,
    /// Whether it has to have its movements of the chain's own coin.
    pub with_transfers: bool,
    /// Whether it is for history, so that trouble with it need not hold up new blocks.
    pub is_history: bool,
}

impl BlockRequest {
    /// For a new block, with its transactions and logs.
    pub fn plain(number: BlockNumber) -> Self {
        Self { number, with_transfers: false, is_history: false }
    }
}

/// A request for logs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LogQuery {
    /// Which logs.
    pub filter: LogFilter,
    /// From which blocks.
    pub range: RangeInclusive<BlockNumber>,
    /// From this block on, the answer has to name every block, with or without logs.
    pub witness_from: BlockNumber,
    /// The newest stored block. The last blocks of a node far behind it may be a dead branch's.
    #[doc(hidden)]
    pub tip: BlockNumber,
}

impl LogQuery {
    /// The query with these fields.
    pub fn new(
        filter: LogFilter,
        range: RangeInclusive<BlockNumber>,
        witness_from: BlockNumber,
    ) -> Self {
        Self { filter, range, witness_from, tip: 0 }
    }
}

/// The matching logs of one block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogBlock {
    /// The block.
    pub id: BlockRef,
    /// Its time, in seconds since 1970.
    pub timestamp: Option<u64>,
    /// The logs, in order.
    pub logs: Vec<Log>,
}

/// The answer for the first blocks of a [`LogQuery`]'s range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogPage {
    /// The last block that it covers.
    pub through: BlockNumber,
    /// Oldest first.
    pub blocks: Vec<LogBlock>,
}

/// Where blocks come from.
///
/// Every call ends within a deadline. Successive calls may see different branches, but one
/// answer never mixes them.
#[async_trait]
pub trait ChainSource: ChainHeaders {
    /// Settles which chain this source serves: `expected`, or else what it first reports.
    /// From then on, endpoints of other chains are refused.
    async fn identify(&self, expected: Option<ChainId>) -> Result<ChainId, SourceError>;

    /// The newest block.
    async fn head(&self) -> Result<Header, SourceError>;

    /// The block that `tag` names; `None` if the node says that it has none.
    async fn tagged(&self, tag: FinalityTag) -> Result<Option<BlockRef>, SourceError>;

    /// The whole block at `number`, with receipts that were checked to be its own.
    async fn block(&self, number: BlockNumber) -> Result<Block, SourceError>;

    /// The logs of as many blocks of the query's range as one request can cover, and at least one.
    ///
    /// The default reads the first block whole, which is right but slow.
    async fn logs(&self, query: &LogQuery) -> Result<LogPage, SourceError> {
        let Block { header, mut logs, .. } = self.block(*query.range.start()).await?;
        logs.retain(|log| query.filter.matches(log));
        let block = LogBlock { id: header.id(), timestamp: header.timestamp, logs };
        Ok(LogPage { through: header.number, blocks: vec![block] })
    }

    /// As [`block`](Self::block), with what else the request says.
    #[doc(hidden)]
    async fn requested_block(&self, request: BlockRequest) -> Result<Block, SourceError> {
        if request.with_transfers {
            let why = "this chain source has no traces; take `native_transfers` out of `index`";
            let fault = SourceFault::Unavailable(why.into());
            return Err(SourceError { endpoint: self.endpoint(), fault });
        }
        self.block(request.number).await
    }

    /// What the token at `address`, which is there since block `seen_in`, says of itself.
    #[doc(hidden)]
    async fn token(&self, address: Address, seen_in: BlockNumber) -> Result<Token, SourceError> {
        let why = format!("this chain source can't call {address}, a token of block {seen_in}");
        Err(SourceError { endpoint: self.endpoint(), fault: SourceFault::Unavailable(why) })
    }

    /// The hash and the sender of each transaction in `block`.
    #[doc(hidden)]
    async fn senders(
        &self,
        block: BlockRef,
    ) -> Result<Vec<(TxHash, Option<Address>)>, SourceError> {
        let Block { header, transactions, .. } = self.block(block.number).await?;
        if header.id() != block {
            let fault = SourceFault::Missing(format!("block {block}"));
            return Err(SourceError { endpoint: self.endpoint(), fault });
        }
        Ok(transactions.iter().map(|tx| (tx.hash, tx.from)).collect())
    }

    /// The endpoint in use, without its secrets.
    fn endpoint(&self) -> String;

    /// Each endpoint, without its secrets, and why it is set aside if it is.
    fn health(&self) -> Vec<(String, Option<SourceFault>)> {
        vec![(self.endpoint(), None)]
    }
}
