//! The `prism` binary, run as its users run it.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod anvil;
mod commands;
mod private_database;
mod project;
mod recorded;
mod running;
#[path = "../support/mod.rs"]
mod support;
