//! prism's read API, its metrics route and its status page.
//!
//! Only `prism-app` uses this crate's items, and they may change.

mod connections;
mod derived;
mod error;
mod handlers;
mod openapi;
mod params;
mod routes;
mod tokens;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use error::ApiError;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use prism_domain::{
    Name, Secret,
    internal::{Contract, Monitor, Queries, Table},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::{net::TcpListener, sync::watch};

const PAGE: &str = concat!(
    include_str!("page/page.html"),
    "<style>",
    include_str!("page/page.css"),
    "</style><script>",
    include_str!("page/page.js"),
    "</script>"
);
const PAGE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

/// What the server answers from.
#[doc(hidden)]
pub struct Api {
    /// The stored data.
    pub queries: Arc<dyn Queries>,
    /// The running service.
    pub monitor: Arc<dyn Monitor>,
    /// The configured networks, each with its contracts.
    pub networks: BTreeMap<Name, Vec<Arc<Contract>>>,
    /// The configured derived tables.
    pub tables: Vec<Arc<Table>>,
    /// If set, every route but `/health` and `/ready` needs it as a bearer token.
    pub token: Option<Secret>,
}

/// What answers requests. A reload replaces it, and closes no connection.
#[doc(hidden)]
pub struct Routes(Router);

impl Api {
    /// Answers on `listener` until the future is dropped, each request by the newest of `routes`.
    pub async fn serve(routes: watch::Receiver<Routes>, listener: TcpListener) -> Infallible {
        let newest = move |request: Request| {
            TowerToHyperService::new(routes.borrow().0.clone()).call(request)
        };
        let router = Router::new().fallback(newest);
        connections::serve(listener, router, connections::LIMITS).await
    }

    /// Its routes.
    pub fn routes(self) -> Routes {
        let (document, api) = (openapi::document(&self).to_string(), Arc::new(self));
        let router = routes::register(Router::new())
            .route("/", get(Html(PAGE)))
            .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], document)))
            .fallback(async || ApiError::not_found("there is no such route; see /openapi.json"))
            .layer(middleware::from_fn_with_state(api.clone(), guard));
        Routes(router.with_state(api))
    }

    fn admits(&self, request: &Request) -> bool {
        let Some(token) =
            self.token.as_ref().filter(|_| !routes::OPEN.contains(&request.uri().path()))
        else {
            return true;
        };
        let offered = request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let offered = offered
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, token)| token.trim());
        // Digests have one length, so the time taken doesn't give the token's away either.
        Sha256::digest(offered)[..].ct_eq(&Sha256::digest(token.expose())[..]).into()
    }
}

async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    let mut response = if api.admits(&request) {
        next.run(request).await
    } else if request.uri().path() == "/" {
        // A browser can't send a token by itself. The page holds no data, and asks for one.
        (StatusCode::UNAUTHORIZED, challenge, Html(PAGE)).into_response()
    } else {
        (challenge, ApiError::new(StatusCode::UNAUTHORIZED, "send `api.token` as a bearer token"))
            .into_response()
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, PAGE_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
