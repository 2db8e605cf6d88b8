//! Asking for the token.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{Api, error::ApiError, page, paths};

/// For a browser's `EventSource`, which can set no header.
pub(crate) const TOKEN_PARAMETER: &str = "access_token";

/// What a request offers as the token.
fn offered(request: &Request) -> Option<Vec<u8>> {
    if let Some(value) = request.headers().get(header::AUTHORIZATION) {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        return scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii().to_vec());
    }
    let query = request.uri().query().filter(|_| paths::is_live(request.uri().path()))?;
    let mut pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs.find(|(name, _)| name == TOKEN_PARAMETER).map(|(_, token)| token.as_bytes().to_vec())
}

fn admits(api: &Api, request: &Request) -> bool {
    let Some(token) = api.token.as_ref().filter(|_| !paths::OPEN.contains(&request.uri().path()))
    else {
        return true;
    };
    // Digests have one length, so the time taken doesn't give the token's away either.
    let offered = Sha256::digest(offered(request).unwrap_or_default());
    offered[..].ct_eq(&Sha256::digest(token.expose())[..]).into()
}

pub(crate) async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    let page = page::ALL.iter().find(|(path, _)| *path == request.uri().path());
    let mut response = if admits(&api, &request) {
        next.run(request).await
    } else if let Some((_, page)) = page.filter(|_| request.method() == Method::GET) {
        // A browser can't send a token by itself. A page holds no data, and asks for one.
        (StatusCode::UNAUTHORIZED, challenge, Html(*page)).into_response()
    } else {
        let why = match offered(&request) {
            Some(_) => "wrong token; it has to be that of `api.token`",
            None if paths::is_live(request.uri().path()) => {
                "send `api.token` as a bearer token, or as the parameter `access_token`"
            }
            None => "send `api.token` as a bearer token",
        };
        (challenge, ApiError::new(StatusCode::UNAUTHORIZED, why)).into_response()
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, page::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
