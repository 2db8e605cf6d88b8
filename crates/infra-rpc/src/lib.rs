//! prism's chain source: JSON-RPC over HTTP, from endpoints that may be slow, limited or wrong.

mod config;
mod endpoint;
mod failover;
mod findings;
mod integrity;
mod rationing;
mod source;
mod transfers;
mod wire;
mod ws;

pub use config::{EndpointConfig, RpcConfig, RpcConfigError};
pub use findings::Findings;
pub use integrity::{Check, Integrity, UnknownCheck};
pub use source::RpcSource;
pub use ws::WsSignals;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The state behind these locks is advisory, so it stays usable after a panic elsewhere.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
