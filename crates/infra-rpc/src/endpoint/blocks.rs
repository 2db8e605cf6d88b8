//! Headers and whole blocks from one endpoint.

use std::{ops::RangeInclusive, sync::atomic::Ordering};

use alloy_primitives::map::B256Set;
use prism_domain::{
    Address, Block, BlockNumber, BlockRef, ChainId, FinalityTag, Header, TxHash,
    internal::BlockRequest, ports::SourceFault,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::{Endpoint, Failure, Kind, Terms, Weight, retry::TrackRecord};
use crate::{
    integrity::{Body, Rules},
    lock,
    wire::{Quantity, WireBlock, WireHeader, WireLog},
};

const GET_BLOCK: &str = "eth_getBlockByNumber";
/// A head that is at most this far above the last is taken at its word.
const BELIEVABLE_RISE: u64 = 16;
const LIGHT: Terms = Terms::new(Weight::Light, TrackRecord::Routine);
const HEAVY: Terms = Terms::new(Weight::Heavy, TrackRecord::Routine);

fn by_number(number: BlockNumber, transactions: bool) -> Value {
    json!([format!("{number:#x}"), transactions])
}

fn at_height<T>(
    block: Option<WireBlock<T>>,
    number: BlockNumber,
) -> Result<WireBlock<T>, SourceFault> {
    match block {
        None => Err(SourceFault::Missing(format!("block {number}"))),
        Some(block) if block.number.0 == number => Ok(block),
        Some(block) => Err(SourceFault::Inconsistent(format!(
            "asked for block {number}, got block {}; a chain with null rounds, such as Filecoin, is not supported",
            block.number.0
        ))),
    }
}

impl Endpoint {
    pub(crate) async fn chain_id(&self) -> Result<ChainId, SourceFault> {
        let id = self.call::<Quantity<u64>>("eth_chainId", &json!([]), LIGHT).await;
        Ok(ChainId(id.map_err(|failure| failure.of("its chain id"))?.0))
    }

    pub(crate) async fn head(&self) -> Result<Header, SourceFault> {
        let head = self.call::<WireHeader>(GET_BLOCK, &json!(["latest", false]), LIGHT).await;
        let head = head.map_err(|failure| failure.of("its latest block"))?;
        let last = lock(&self.link.head).as_ref().map(|last| last.number.0);
        if last.is_none_or(|last| head.number.0 > last + BELIEVABLE_RISE) {
            self.confirm_head(&head.header()).await?;
        }
        lock(&self.link.recent).keep(&head);
        Ok(lock(&self.link.head).insert(head).header())
    }

    /// A start at `latest`, a safe distance and the choice of endpoint all go by the head's number,
    /// so the node has to back it with its parent or, having none at that height, with itself.
    async fn confirm_head(&self, head: &Header) -> Result<(), SourceFault> {
        let Some(parent) = head.parent() else { return Ok(()) };
        let params = by_number(parent.number, false);
        let (claimed, served) = match self.call::<WireHeader>(GET_BLOCK, &params, LIGHT).await {
            Ok(served) if served.number.0 >= parent.number => (parent, Ok(served.header())),
            Err(failure)
                if !matches!(failure.kind, Kind::Null | Kind::NotFound | Kind::NullRound) =>
            {
                return Err(failure.into());
            }
            _ => (head.id(), self.header(head.number).await),
        };
        match served {
            Ok(served) if served.id() == claimed => Ok(()),
            // It may be another backend's head, or the chain may just have forked.
            Ok(_) | Err(SourceFault::Missing(_)) => Err(SourceFault::Missing(format!(
                "the blocks that lead to its head, {}",
                head.id()
            ))),
            Err(fault) => Err(fault),
        }
    }

    pub(crate) async fn tagged(&self, tag: FinalityTag) -> Result<Option<BlockRef>, SourceFault> {
        let (params, served) = (json!([tag.as_str(), false]), &self.link.served_tag);
        // On a chain without the tag, a refusal is the usual answer and not worth a repeat.
        let first_answer = match served.load(Ordering::Relaxed) {
            true => None,
            false => {
                let terms = Terms::new(Weight::Light, TrackRecord::Untried);
                Some(self.request_one::<WireHeader>(GET_BLOCK, &params, terms).await)
            }
        };
        let answer = match first_answer {
            Some(Err(it)) if it.ends_the_attempt() || denies_tag(&it, tag) => Err(it),
            Some(Ok(block)) => Ok(block),
            _ => self.call(GET_BLOCK, &params, LIGHT).await,
        };
        served.store(answer.is_ok(), Ordering::Relaxed);
        match answer {
            Ok(block) => Ok(Some(block.header().id())),
            Err(failure) if denies_tag(&failure, tag) => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    pub(crate) async fn header(&self, number: BlockNumber) -> Result<Header, SourceFault> {
        Ok(self.block_at::<IgnoredAny>(number, false, LIGHT).await?.header())
    }

    async fn block_at<T: DeserializeOwned>(
        &self,
        number: BlockNumber,
        transactions: bool,
        terms: Terms,
    ) -> Result<WireBlock<T>, SourceFault> {
        let block = self.call(GET_BLOCK, &by_number(number, transactions), terms).await;
        at_height(Some(block.map_err(|failure| failure.of(format!("block {number}")))?), number)
    }

    pub(crate) async fn headers(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<Header>, SourceFault> {
        let blocks = self.wire_headers(&range.collect::<Vec<_>>()).await?;
        let headers: Vec<_> = blocks.iter().map(WireHeader::header).collect();
        match headers.windows(2).find(|pair| !pair[1].extends(pair[0].id())) {
            Some(pair) => Err(SourceFault::Inconsistent(format!(
                "block {} is not the parent of block {}",
                pair[0].id(),
                pair[1].id()
            ))),
            None => Ok(headers),
        }
    }

    pub(super) async fn wire_headers(
        &self,
        numbers: &[BlockNumber],
    ) -> Result<Vec<WireHeader>, SourceFault> {
        let params: Vec<_> = numbers.iter().map(|number| by_number(*number, false)).collect();
        let blocks = self.call_each(GET_BLOCK, &params).await?.into_iter().zip(numbers);
        let headers = blocks.map(|(block, number)| at_height(block, *number));
        headers.map(|it| it.inspect(|header| lock(&self.link.recent).keep(header))).collect()
    }

    pub(crate) async fn block(
        &self,
        request: BlockRequest,
        rules: Rules,
    ) -> Result<Block, SourceFault> {
        let body = self.block_at(request.number, true, HEAVY).await?;
        let mut block = self.with_receipts(&body, rules).await?;
        if request.with_transfers {
            block.transfers = self.transfers(&body, &block, rules).await?;
        }
        Ok(block)
    }

    async fn with_receipts(&self, body: &Body, rules: Rules) -> Result<Block, SourceFault> {
        let (receipts, complete) = self.receipts(body, rules).await?;
        let own_logs_are_due =
            rules.quirks.block_logs || (rules.quirks.system_receipts && !complete);
        let own_logs = match own_logs_are_due {
            true => self.block_logs(body, TrackRecord::Routine).await?,
            false => Vec::new(),
        };
        let block = rules.assemble(body, receipts, own_logs)?;
        let Err(unexplained) = rules.check_bloom(body, &block.logs) else { return Ok(block) };

        // The missing logs may be the block's own, on a chain that isn't known for having them.
        let own_logs = self.block_logs(body, TrackRecord::Untried).await.unwrap_or_default();
        let listed: B256Set = body.transactions().iter().map(|tx| tx.hash).collect();
        let is_listed = |log: &WireLog| log.transaction_hash.is_some_and(|tx| listed.contains(&tx));
        if own_logs_are_due || own_logs.iter().all(is_listed) {
            return Err(unexplained);
        }
        let block = rules.assemble(body, self.receipts(body, rules).await?.0, own_logs)?;
        rules.check_bloom(body, &block.logs).map(|()| block)
    }

    /// From the block itself, since nodes keep no index of old transactions.
    pub(crate) async fn senders(
        &self,
        block: BlockRef,
    ) -> Result<Vec<(TxHash, Option<Address>)>, SourceFault> {
        let body: Body = self.block_at(block.number, true, HEAVY).await?;
        match body.hash == block.hash {
            true => Ok(body.transactions().iter().map(|tx| (tx.hash, tx.from)).collect()),
            false => Err(SourceFault::Missing(format!("block {block}"))),
        }
    }

    async fn block_logs(
        &self,
        block: &Body,
        record: TrackRecord,
    ) -> Result<Vec<WireLog>, SourceFault> {
        let params = json!([{ "blockHash": block.hash }]);
        let logs = self.call("eth_getLogs", &params, Terms::new(Weight::Heavy, record)).await;
        logs.map_err(|failure| failure.of(format!("the logs of block {}", block.number.0)))
    }
}

/// An outage must not pass for a chain without the tag, which finalizes by depth.
fn denies_tag(failure: &Failure, tag: FinalityTag) -> bool {
    let words = [tag.as_str(), "invalid block", "invalid param", "invalid argument", "block tag"];
    match failure.kind {
        _ if !failure.sent => false,
        Kind::Null | Kind::NotFound | Kind::InvalidParams | Kind::NoSuchMethod => true,
        Kind::Rejected => words.iter().any(|word| failure.detail.to_lowercase().contains(word)),
        _ => false,
    }
}
