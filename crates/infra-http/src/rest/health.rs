//! The routes that say how prism and its networks are doing.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde_json::{Value, json};

use super::{Answer, Shared, no_network};
use crate::{error::ApiError, params::Params};

pub(crate) async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// It needs no token, so it gives a state and no reason.
pub(crate) async fn ready(State(api): Shared, mut params: Params) -> Answer {
    let unready = |why: String| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let networks =
        api.monitor.networks().await.map_err(|_| unready("the database does not answer".into()))?;
    if let Some(name) = params.take::<String>("network")? {
        let state = networks
            .iter()
            .find(|network| network["name"] == *name)
            .and_then(|network| network["state"].as_str());
        match state {
            Some("following" | "finished") => {}
            None if api.network(&name).is_none() => {
                return Err(no_network());
            }
            state => {
                return Err(unready(format!("the network is {}", state.unwrap_or("starting"))));
            }
        }
    }
    params.refuse_others()?;
    Ok(health().await)
}

pub(crate) async fn metrics(State(api): Shared) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], api.monitor.metrics().await)
}

pub(crate) async fn networks(State(api): Shared, params: Params) -> Answer {
    params.refuse_others()?;
    Ok(Json(json!({ "data": api.monitor.networks().await?, "next_cursor": null })))
}

pub(crate) async fn stats(State(api): Shared, params: Params) -> Answer {
    params.refuse_others()?;
    let name: String = params.path("network")?;
    api.monitor
        .networks()
        .await?
        .into_iter()
        .find(|network| network["name"] == *name)
        .map(Json)
        .ok_or_else(no_network)
}
