//! prism's store, in PostgreSQL.
//!
//! Statements are unnamed, and nothing is kept in a session, so a
//! transaction pooler may stand between prism and the server.
//!
//! Only `prism-app` uses this crate's items, and they may change.

mod chain;
mod connect;
mod contracts;
mod copy;
mod database;
mod indexes;
mod leases;
mod locks;
mod migrate;
mod outbox;
mod preflight;
mod private;
mod queries;
mod registry;
mod restore;
mod sql;
mod transaction;

#[doc(hidden)]
pub use self::{
    database::Database,
    private::{PrivateServer, PrivateServerError},
};
