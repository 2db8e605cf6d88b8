//! The `prism` binary, run as its users run it.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod anvil;
mod api;
mod balances;
mod browser;
mod commands;
mod dashboard;
#[cfg(feature = "webhook")]
mod deposits;
mod derived;
mod dev_node;
#[path = "../../src/tests/expected_events.rs"]
mod expected_events;
mod graphql;
mod hardhat;
mod hosted_database;
#[cfg(feature = "lake")]
mod lake;
mod live;
mod look_ups;
mod manual;
mod many_tables;
mod pgbouncer;
mod private_database;
mod project;
mod providers;
#[cfg(feature = "webhook")]
mod pruning;
mod recorded;
#[cfg(feature = "webhook")]
mod release_1;
#[cfg(feature = "webhook")]
mod reload;
#[cfg(feature = "webhook")]
mod replicas;
#[cfg(all(feature = "webhook", feature = "csv"))]
mod restores;
mod reth_recorded;
mod running;
mod served;
mod servers;
mod several_networks;
mod sinks;
mod status_page;
#[cfg(feature = "webhook")]
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod tokens;
mod traces_recorded;
#[cfg(feature = "webhook")]
mod tutorial;
mod upkeep;
