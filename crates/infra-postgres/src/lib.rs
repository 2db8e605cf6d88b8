//! prism's store, in PostgreSQL.
//!
//! Statements are unnamed, and nothing is kept in a session, so a
//! transaction pooler may stand between prism and the server.

mod chain;
mod contracts;
mod copy;
mod database;
mod leases;
mod migrate;
mod outbox;
mod private;
mod queries;
mod registry;
mod sql;
mod transaction;

pub use database::Database;
pub use private::{PrivateServer, PrivateServerError};
