//! The routes of `tokens`.

use axum::{Json, extract::State};
use prism_domain::{
    Address, ChainId,
    internal::{Direction, Predicate, Search, Snapshot, StoredNetwork, TOKENS},
};
use serde_json::json;

use super::{Answer, Shared, open, require, row_without_block};
use crate::{
    Api,
    error::ApiError,
    params::{Params, TokenKey},
};

async fn open_tokens(api: &Api, params: &Params) -> Result<(Box<dyn Snapshot>, ChainId), ApiError> {
    let (snapshot, StoredNetwork { spec, .. }) = open(api, params, &[]).await?;
    require(spec.index.has("token_transfers"), "token_transfers")?;
    Ok((snapshot, spec.chain_id))
}

pub(crate) async fn list(State(api): Shared, mut params: Params) -> Answer {
    let place = |TokenKey(block, address)| vec![Some(block.to_string()), Some(address.to_string())];
    let search = Search {
        order: ["first_block", "token_address"].map(|it| (it.into(), Direction::Descending)).into(),
        limit: params.limit()?,
        after: params.take("cursor")?.map(place),
        ..Search::new(TOKENS.clone(), Predicate::ALWAYS)
    };
    let (mut snapshot, chain_id) = open_tokens(&api, &params).await?;
    let found = snapshot.search(chain_id, &search).await?;
    let end = found.end.filter(|_| found.has_more);
    let next_cursor = end.map(|place| Vec::from_iter(place.into_iter().flatten()).join("-"));
    let data = Vec::from_iter(found.rows.into_iter().map(|it| row_without_block(chain_id, it)));
    Ok(Json(json!({ "data": data, "next_cursor": next_cursor })))
}

pub(crate) async fn one(State(api): Shared, params: Params) -> Answer {
    let key = vec![params.path::<Address>("address")?.to_string()];
    let (mut snapshot, chain_id) = open_tokens(&api, &params).await?;
    let found = snapshot.look_up(chain_id, &TOKENS, &[key], &[]).await?.pop();
    let unknown = || ApiError::not_found("this token has no stored transfer, or is not read yet");
    Ok(Json(row_without_block(chain_id, found.ok_or_else(unknown)?)))
}
