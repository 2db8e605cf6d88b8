//! Every route, and serving them.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::header,
    middleware,
    response::Html,
    routing::{get, post},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use prism_domain::internal::{BUILT_IN, Table};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Api, connections, cors,
    error::ApiError,
    graphql::{self, GraphQl},
    guard::guard,
    live::{self, Hub},
    openapi, page,
    params::Params,
    paths::{NETWORK, list_path},
    rest::{derived, health, reorgs, tables, tokens},
};

/// What answers requests. A reload replaces it. That ends only the live readers' responses, so that
/// they come again under the new token and tables.
pub struct Routes {
    router: Router,
    _ends_live_readers: DropGuard,
}

impl Routes {
    /// Those of `api`.
    pub fn new(api: Api) -> Self {
        let (document, api) = (openapi::document(&api).to_string(), Arc::new(api));
        let replaced = CancellationToken::new();
        let hub = Arc::new(Hub::new(api.clone(), replaced.clone()));
        let graphql = Arc::new(GraphQl::new(api.clone()));
        let mut router = page::ALL
            .into_iter()
            .fold(rest(Router::new()), |router, (path, page)| router.route(path, get(Html(page))))
            .route("/graphql", post(graphql::answer).with_state(graphql))
            .route(&format!("{NETWORK}/live"), get(live::answer).with_state(hub))
            .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], document)))
            .fallback(async || ApiError::not_found("there is no such route; see /openapi.json"))
            .layer(middleware::from_fn_with_state(api.clone(), guard));
        // Outside the guard, since a preflight has no token.
        if let Some(cors) = cors::layer(&api.cors) {
            router = router.layer(cors);
        }
        Self { router: router.with_state(api), _ends_live_readers: replaced.drop_guard() }
    }

    /// Answers on `listener` until the future is dropped, each request by the newest of `routes`.
    pub async fn serve(routes: watch::Receiver<Self>, listener: TcpListener) -> Infallible {
        let newest = move |request: Request| {
            TowerToHyperService::new(routes.borrow().router.clone()).call(request)
        };
        let router = Router::new().fallback(newest);
        connections::serve(listener, router, connections::LIMITS).await
    }
}

fn rest(router: Router<Arc<Api>>) -> Router<Arc<Api>> {
    let list = |router: Router<Arc<Api>>, table: &'static Arc<Table>| {
        let handler = async move |State(api): State<Arc<Api>>, params: Params| {
            tables::list(&api, params, table.clone()).await
        };
        router.route(&list_path(table), get(handler))
    };
    BUILT_IN
        .iter()
        .fold(router, list)
        .route("/health", get(health::health))
        .route("/ready", get(health::ready))
        .route("/metrics", get(health::metrics))
        .route("/api/v1/networks", get(health::networks))
        .route(&format!("{NETWORK}/stats"), get(health::stats))
        .route(&format!("{NETWORK}/blocks/{{number}}"), get(tables::block))
        .route(&format!("{NETWORK}/transactions/{{hash}}"), get(tables::transaction))
        .route(&format!("{NETWORK}/accounts/{{address}}"), get(tables::account))
        .route(&format!("{NETWORK}/tokens"), get(tokens::list))
        .route(&format!("{NETWORK}/tokens/{{address}}"), get(tokens::one))
        .route(&format!("{NETWORK}/events/{{contract}}/{{event}}"), get(tables::events))
        .route(&format!("{NETWORK}/tables/{{table}}"), get(derived::list))
        .route(&format!("{NETWORK}/reorgs"), get(reorgs::list))
}
