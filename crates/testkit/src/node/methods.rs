//! What an honest node answers.

use std::{borrow::Cow, collections::HashSet, hash::Hash, str::FromStr, sync::Arc};

use alloy_primitives::U64;
use prism_domain::{Address, B256};
use serde_json::Value;

use crate::{SimBlock, SimChain};

type Refusal = (i64, &'static str);

/// The JSON of the call's result.
pub(super) fn call<'c>(
    chain: &'c SimChain,
    method: &str,
    params: &Value,
) -> Result<Cow<'c, str>, Refusal> {
    let json = |render: fn(&SimBlock) -> &str| {
        Ok(find(chain, &params[0])?.map_or("null", |block| render(block)).into())
    };
    match method {
        "eth_chainId" => Ok(format!(r#""{:#x}""#, chain.chain_id).into()),
        "eth_blockNumber" => Ok(format!(r#""{:#x}""#, chain.head().number).into()),
        "eth_getBlockByNumber" | "eth_getBlockByHash" if params[1] == true => {
            json(|block| &block.full_json)
        }
        "eth_getBlockByNumber" | "eth_getBlockByHash" => json(|block| &block.header_json),
        "eth_getBlockReceipts" => json(|block| &block.receipts_json),
        "eth_getTransactionReceipt" => {
            Ok(receipt(chain, &params[0]).unwrap_or_default().to_string().into())
        }
        "eth_getLogs" => logs(chain, &params[0]).map(Cow::from),
        "debug_traceBlockByHash" if chain.has_traces => json(SimBlock::trace_json),
        _ => Err((-32601, "the method does not exist")),
    }
}

fn parse<T: FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

/// The canonical block with this tag, number or hash.
fn find<'c>(chain: &'c SimChain, id: &Value) -> Result<Option<&'c Arc<SimBlock>>, Refusal> {
    Ok(match id.as_str() {
        Some("latest") => Some(chain.head()),
        Some("finalized" | "safe") => {
            chain.block(chain.finalized.ok_or((-32000, "finalized block not found"))?)
        }
        _ => match parse::<B256>(id) {
            Some(hash) => chain.by_hash(hash),
            None => chain.block(parse::<U64>(id).ok_or((-32602, "invalid block id"))?.to()),
        },
    })
}

fn receipt(chain: &SimChain, tx_hash: &Value) -> Option<Value> {
    let hash = parse(tx_hash)?;
    let block = chain.blocks().iter().rfind(|block| block.tx_hashes.contains(&hash))?;
    let receipts: Vec<Value> = serde_json::from_str(&block.receipts_json).ok()?;
    receipts.into_iter().find(|receipt| receipt["transactionHash"] == *tx_hash)
}

/// Like anvil and older geth, it cuts a range short at its head without saying so.
fn logs(chain: &SimChain, filter: &Value) -> Result<String, Refusal> {
    fn one_or_many<T: FromStr + Eq + Hash>(value: &Value) -> HashSet<T> {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .filter_map(parse)
            .collect()
    }
    let bound =
        |name: &str| parse::<U64>(&filter[name]).map_or(chain.head().number, |number| number.to());
    let range = match filter.get("blockHash") {
        Some(hash) => find(chain, hash)?
            .map(|block| block.number..=block.number)
            .ok_or((-32000, "unknown block"))?,
        None => bound("fromBlock")..=bound("toBlock").min(chain.head().number),
    };
    let addresses = one_or_many::<Address>(&filter["address"]);
    let topics = [0, 1, 2, 3].map(|at| (at, one_or_many::<B256>(&filter["topics"][at])));
    let matching = range
        .filter_map(|number| chain.block(number))
        .flat_map(|block| &block.logs)
        .filter(|log| {
            (addresses.is_empty() || addresses.contains(&log.address))
                && topics.iter().all(|(at, allowed)| {
                    allowed.is_empty() || log.topics.get(*at).is_some_and(|it| allowed.contains(it))
                })
        });
    Ok(format!("[{}]", matching.map(|log| log.json.as_str()).collect::<Vec<_>>().join(",")))
}
