//! prism's store, in PostgreSQL.
//!
//! Every statement runs unnamed inside a transaction, and nothing is kept in a session, so a
//! transaction pooler may stand between prism and the server.

mod chain;
mod contracts;
mod copy;
mod database;
mod migrate;
mod outbox;
mod private;
mod registry;
mod sql;
mod transaction;

pub use database::Database;
pub use private::{PrivateServer, PrivateServerError};
