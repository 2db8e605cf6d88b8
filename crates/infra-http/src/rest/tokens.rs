//! The routes of `tokens`.

use axum::{Json, extract::State};
use prism_domain::{
    ChainId,
    internal::{NetworkSpec, StoredToken, Token, TokenQuery},
};
use serde_json::{Value, json};

use super::{Answer, Shared, network, page, require};
use crate::{
    Api,
    error::ApiError,
    params::{Params, TokenKey},
};

async fn find(
    api: &Api,
    params: &Params,
    query: TokenQuery,
) -> Result<(ChainId, Vec<StoredToken>), ApiError> {
    let NetworkSpec { chain_id, index, .. } = network(api, params).await?;
    require(index.has("token_transfers"), "token_transfers")?;
    Ok((chain_id, api.queries.tokens(chain_id, &query).await?))
}

fn spell(chain_id: ChainId, StoredToken { address, first_block, token }: StoredToken) -> Value {
    let Token { name, symbol, decimals } = token;
    json!({ "chain_id": chain_id.0, "token_address": address, "name": name, "symbol": symbol, "decimals": decimals, "first_block": first_block })
}

pub(crate) async fn list(State(api): Shared, mut params: Params) -> Answer {
    let limit = params.limit()?;
    let before = params.take("cursor")?.map(|TokenKey(block, address)| (block, address));
    let query = TokenQuery { address: None, before, limit: limit + 1 };
    let (chain_id, found) = find(&api, &params, query).await?;
    let cursor = |last: &StoredToken| format!("{}-{:#x}", last.first_block, last.address);
    Ok(page(found, limit, cursor, |token| spell(chain_id, token)))
}

pub(crate) async fn one(State(api): Shared, params: Params) -> Answer {
    let query = TokenQuery { address: Some(params.path("address")?), before: None, limit: 1 };
    let (chain_id, mut found) = find(&api, &params, query).await?;
    let unknown = || ApiError::not_found("this token has no stored transfer, or is not read yet");
    found.pop().map(|token| Json(spell(chain_id, token))).ok_or_else(unknown)
}
