//! Starting the API, and giving it each new config.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use prism_engine::NetworkTask;
use prism_infra_http::{Api, Network, Routes};
use prism_infra_postgres::Database;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{config::Config, definitions::Definitions, error::Error, monitor::ServiceMonitor};

const USUAL_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 3000);
const QUERY_CONNECTIONS: u32 = 6;
/// Apart from those, so that slow queries can't fail a readiness probe, or delay live readers.
const MONITOR_CONNECTIONS: u32 = 2;
const LIVE_CONNECTIONS: u32 = 4;

const MOST_LIVE_READERS: u64 = 5_000;
/// The file descriptors that live readers leave to ingestion and to the API's other clients.
const RESERVED_FILES: u64 = 768;

/// Each takes a file descriptor, so this first asks for more of those.
fn room_for_live_readers() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let wanted = hard.min(2 * MOST_LIVE_READERS).max(soft);
    let files = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    files.saturating_sub(RESERVED_FILES).min(MOST_LIVE_READERS) as usize
}

/// The API's own pools.
struct Readers {
    queries: Database,
    monitoring: Database,
    live: Database,
}

impl Readers {
    fn routes(&self, config: &Config, tasks: &[NetworkTask], definitions: &Definitions) -> Routes {
        let network = |NetworkTask { network, committed, .. }: &NetworkTask| {
            let (index, contracts) = (network.index.clone(), network.contracts.clone());
            (network.name.clone(), Network { index, contracts, committed: committed.clone() })
        };
        Routes::new(Api {
            queries: Arc::new(self.queries.clone()),
            query_connections: QUERY_CONNECTIONS as usize,
            live: Arc::new(self.live.clone()),
            most_live_readers: room_for_live_readers(),
            monitor: Arc::new(ServiceMonitor::new(config, self.monitoring.clone(), tasks)),
            networks: tasks.iter().map(network).collect(),
            tables: definitions.tables(),
            token: config.api.token.clone(),
            cors: config.api.cors.iter().map(|origin| origin.0.clone()).collect(),
        })
    }
}

/// The API's server. It stops when it is dropped.
pub(crate) struct ApiServer {
    readers: Readers,
    routes: watch::Sender<Routes>,
    address: SocketAddr,
    _serving: AbortOnDropHandle<Infallible>,
}

pub(crate) async fn listen(config: &Config) -> Result<TcpListener, Error> {
    Ok(match config.api.listen.as_ref().map(|address| &address.0.0) {
        Some(address) => TcpListener::bind(address).await.map_err(|error| {
            Error::Failed(format!("can't listen on {address}: {error}; change `api.listen`"))
        })?,
        None => match TcpListener::bind(USUAL_ADDRESS).await {
            Ok(listener) => listener,
            Err(_busy) => TcpListener::bind(SocketAddr::from((USUAL_ADDRESS.0, 0))).await?,
        },
    })
}

impl ApiServer {
    pub(crate) fn start(
        listener: TcpListener,
        config: &Config,
        database: &Database,
        tasks: &[NetworkTask],
        definitions: &Definitions,
    ) -> Result<Self, Error> {
        let address = listener.local_addr()?;
        tracing::info!("the status page and the API are at http://{address}/");
        let [queries, monitoring, live] =
            [QUERY_CONNECTIONS, MONITOR_CONNECTIONS, LIVE_CONNECTIONS]
                .map(|connections| database.for_readers(connections));
        let readers = Readers { queries, monitoring, live };
        let (routes, newest) = watch::channel(readers.routes(config, tasks, definitions));
        let _serving = AbortOnDropHandle::new(tokio::spawn(Routes::serve(newest, listener)));
        let server = Self { readers, routes, address, _serving };
        server.warn_if_open(config);
        Ok(server)
    }

    pub(crate) fn update(&self, config: &Config, tasks: &[NetworkTask], definitions: &Definitions) {
        self.routes.send_replace(self.readers.routes(config, tasks, definitions));
        self.warn_if_open(config);
    }

    fn warn_if_open(&self, config: &Config) {
        if config.api.token.is_none() && !self.address.ip().is_loopback() {
            tracing::warn!(
                "anyone who can reach {} can read the API; set `api.token`",
                self.address
            );
        }
    }
}
