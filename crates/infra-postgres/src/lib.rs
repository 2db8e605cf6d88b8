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
mod definitions;
mod derived;
mod exports;
mod gaps;
mod indexes;
mod leases;
mod locks;
mod migrate;
mod networks;
mod outbox;
mod precedence;
mod preflight;
mod prune;
mod queries;
mod registration;
mod registry;
mod reorg_log;
mod restore;
mod rows;
mod search;
mod sql;
mod transaction;

#[doc(hidden)]
pub use {database::Database, derived::Layout};
