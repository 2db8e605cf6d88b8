//! The route of `reorgs`.

use std::time::UNIX_EPOCH;

use axum::{Json, extract::State};
use prism_domain::{
    Epoch,
    internal::{FoundReorg, ReorgQuery, format_time},
};
use serde_json::{Value, json};

use super::{Answer, Shared, cursor, open, paging};
use crate::params::Params;

/// The most hashes in each list of a reorg. The table has them all.
pub(crate) const REORG_HASHES: u32 = 500;

pub(super) fn summary(FoundReorg { summary, .. }: &FoundReorg) -> Value {
    let detected_at = format_time(
        summary.detected_at.duration_since(UNIX_EPOCH).ok().map(|since| since.as_secs()),
    );
    json!({ "epoch": summary.epoch.0, "fork_block": summary.fork_block, "depth": summary.depth, "source": summary.source.as_str(), "detected_at": detected_at })
}

pub(crate) async fn list(State(api): Shared, mut params: Params) -> Answer {
    let (limit, before, fork_blocks) = paging(&mut params)?;
    let query = ReorgQuery {
        fork_blocks,
        removed: None,
        before: before.map(|[epoch, ..]| Epoch(epoch)),
        limit: limit + 1,
        hashes: REORG_HASHES,
    };
    let (snapshot, network) = open(&api, &params, &[]).await?;
    // The next query takes a connection of its own.
    drop(snapshot);
    let mut reorgs = api.queries.reorgs(network.spec.chain_id, &query).await?;
    let has_more = reorgs.len() as u64 > limit;
    reorgs.truncate(limit as usize);
    let last = reorgs.last().filter(|_| has_more);
    let next_cursor = last.map(|found| cursor([found.summary.epoch.0, 0, 0, 0]));
    let spell = |found: FoundReorg| {
        let mut reorg = summary(&found);
        reorg["orphaned_block_hashes"] = json!(found.orphaned_block_hashes);
        reorg["invalidated_tx_hashes"] = json!(found.invalidated_tx_hashes);
        reorg["invalidated_tx_count"] = json!(found.invalidated_tx_count);
        reorg
    };
    let data = Value::from_iter(reorgs.into_iter().map(spell));
    Ok(Json(json!({ "data": data, "next_cursor": next_cursor })))
}
