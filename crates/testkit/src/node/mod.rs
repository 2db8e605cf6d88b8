//! A JSON-RPC node on loopback.

mod fault;
mod http;
mod methods;
mod socket;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::http::HeaderMap;
pub use fault::{BatchRefusal, Effect, Fault};
use serde_json::Value;
use tokio::{net::TcpListener, sync::broadcast, task::JoinSet};

use crate::SimChain;

/// Serves a [`SimChain`] over HTTP and WebSocket, until it is dropped.
pub struct SimNode {
    shared: Shared,
    http: SocketAddr,
    socket: SocketAddr,
    _servers: JoinSet<()>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    chain: Arc<SimChain>,
    faults: Vec<Fault>,
    calls: Vec<(String, Value)>,
    requests: usize,
    last_headers: HeaderMap,
    changes: broadcast::Sender<socket::Change>,
    subscriptions: usize,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SimNode {
    /// Listens on two free ports.
    pub async fn start(chain: SimChain) -> io::Result<Self> {
        let shared = Shared(Arc::new(Mutex::new(State {
            chain: Arc::new(chain),
            faults: Vec::new(),
            calls: Vec::new(),
            requests: 0,
            last_headers: HeaderMap::new(),
            changes: broadcast::Sender::new(256),
            subscriptions: 0,
        })));
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (http_listener, socket_listener) = (bind().await?, bind().await?);
        let (http, socket) = (http_listener.local_addr()?, socket_listener.local_addr()?);
        let mut servers = JoinSet::new();
        servers.spawn(http::serve(http_listener, shared.clone()));
        servers.spawn(socket::serve(socket_listener, shared.clone()));
        Ok(Self { shared, http, socket, _servers: servers })
    }

    /// Its HTTP URL. Any path and query may follow.
    pub fn url(&self) -> String {
        format!("http://{}", self.http)
    }

    /// Its WebSocket URL, for `eth_subscribe` and reth's chain notifications.
    pub fn ws_url(&self) -> String {
        format!("ws://{}", self.socket)
    }

    /// A snapshot of its chain.
    pub fn chain(&self) -> Arc<SimChain> {
        self.shared.lock().chain.clone()
    }

    /// Changes the chain in one step, and tells the subscribers.
    pub fn update<T>(&self, change: impl FnOnce(&mut SimChain) -> T) -> T {
        let mut state = self.shared.lock();
        let before = state.chain.clone();
        let outcome = change(Arc::make_mut(&mut state.chain));
        // Nobody may be listening.
        let _ = state.changes.send(socket::Change::between(&before, &state.chain));
        outcome
    }

    /// Adds a fault. Where several apply to a call, the one injected first is used.
    pub fn inject(&self, fault: Fault) {
        self.shared.lock().faults.push(fault);
    }

    /// Removes every fault.
    pub fn heal(&self) {
        self.shared.lock().faults.clear();
    }

    /// How many faults are in force; one with a count leaves when it is used up.
    pub fn faults_left(&self) -> usize {
        self.shared.lock().faults.len()
    }

    /// The parameters of every call to `method` so far.
    pub fn calls(&self, method: &str) -> Vec<Value> {
        let state = self.shared.lock();
        state.calls.iter().filter(|call| call.0 == method).map(|call| call.1.clone()).collect()
    }

    /// How many HTTP requests have come, a batch being one.
    pub fn requests(&self) -> usize {
        self.shared.lock().requests
    }

    /// A header of the latest HTTP request.
    pub fn last_header(&self, name: &str) -> Option<String> {
        Some(self.shared.lock().last_headers.get(name)?.to_str().ok()?.to_owned())
    }

    /// How many subscriptions have been opened.
    pub fn subscriptions(&self) -> usize {
        self.shared.lock().subscriptions
    }

    /// Makes the open sockets answer only pings from now on. New ones work.
    pub fn mute_sockets(&self) {
        let _ = self.shared.lock().changes.send(socket::Change::Mute);
    }

    /// Closes the open sockets.
    pub fn close_sockets(&self) {
        self.shared.lock().changes = broadcast::Sender::new(256);
    }
}
