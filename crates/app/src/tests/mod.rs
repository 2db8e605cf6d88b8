//! The real follower, adapters and database against the simulated node, one step at a time.

mod abi_values;
mod builder;
mod contracts;
mod expected_events;
mod finality;
mod leases;
mod manual;
mod providers;
mod quirks;
mod reindex;
mod reorgs;
mod simulation;
mod store;
mod story;
mod streams;
#[path = "../../tests/support/mod.rs"]
mod support;
