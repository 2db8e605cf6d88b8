//! Headers and whole blocks from one endpoint.

use std::{ops::RangeInclusive, sync::atomic::Ordering};

use prism_domain::{
    Block, BlockNumber, BlockRef, ChainId, FinalityTag, Header, ports::SourceFault,
};
use serde_json::{Value, json};

use super::{Endpoint, Kind, Weight};
use crate::{
    integrity::Rules,
    wire::{Quantity, WireBlock, WireHeader, WireLog, WireTransaction},
};

const GET_BLOCK: &str = "eth_getBlockByNumber";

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
        let id: Option<Quantity<u64>> = self.call("eth_chainId", &json!([]), Weight::Light).await?;
        id.map(|id| ChainId(id.0)).ok_or_else(|| SourceFault::Missing("its chain id".into()))
    }

    pub(crate) async fn head(&self) -> Result<Header, SourceFault> {
        let head: Option<WireHeader> =
            self.call(GET_BLOCK, &json!(["latest", false]), Weight::Light).await?;
        let head = head.ok_or_else(|| SourceFault::Missing("its latest block".into()))?.header();
        self.head.store(head.number, Ordering::Relaxed);
        Ok(head)
    }

    pub(crate) async fn tagged(&self, tag: FinalityTag) -> Result<Option<BlockRef>, SourceFault> {
        match self.call::<WireHeader>(GET_BLOCK, &json!([tag.as_str(), false]), Weight::Light).await
        {
            Ok(block) => Ok(block.map(|block| block.header().id())),
            // An outage must not pass for a chain without the tag, which finalizes by depth.
            Err(failure) => match failure.kind {
                Kind::NotFound | Kind::InvalidParams | Kind::NoSuchMethod => Ok(None),
                Kind::Rejected
                    if [
                        tag.as_str(),
                        "invalid block",
                        "invalid param",
                        "invalid argument",
                        "block tag",
                    ]
                    .iter()
                    .any(|word| failure.detail.to_lowercase().contains(word)) =>
                {
                    Ok(None)
                }
                _ => Err(failure.into()),
            },
        }
    }

    pub(crate) async fn header(&self, number: BlockNumber) -> Result<Header, SourceFault> {
        let block: Option<WireHeader> =
            self.call(GET_BLOCK, &by_number(number, false), Weight::Light).await?;
        Ok(at_height(block, number)?.header())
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
        let blocks = self.call_each(GET_BLOCK, &params).await?;
        blocks.into_iter().zip(numbers).map(|(block, number)| at_height(block, *number)).collect()
    }

    pub(crate) async fn block(
        &self,
        number: BlockNumber,
        rules: Rules,
    ) -> Result<Block, SourceFault> {
        let body: Option<WireBlock<WireTransaction>> =
            self.call(GET_BLOCK, &by_number(number, true), Weight::Heavy).await?;
        let body = at_height(body, number)?;
        let (receipts, complete) = self.receipts(&body, rules).await?;
        let ask_for_logs = rules.quirks.block_logs || (rules.quirks.state_sync && !complete);
        let block_logs = if ask_for_logs { self.block_logs(&body).await? } else { Vec::new() };
        let block = rules.assemble(&body, receipts, block_logs)?;
        let Err(unexplained) = rules.check_bloom(&body, &block.logs) else { return Ok(block) };

        // The missing logs may be the block's own, on a chain that isn't known for having them.
        let Ok(block_logs) = self.block_logs(&body).await else { return Err(unexplained) };
        let block = rules.assemble(&body, self.receipts(&body, rules).await?.0, block_logs)?;
        rules.check_bloom(&body, &block.logs).map(|()| block)
    }

    async fn block_logs<T>(&self, block: &WireBlock<T>) -> Result<Vec<WireLog>, SourceFault> {
        let logs =
            self.call("eth_getLogs", &json!([{ "blockHash": block.hash }]), Weight::Heavy).await?;
        logs.ok_or_else(|| SourceFault::Missing(format!("the logs of block {}", block.number.0)))
    }
}
