//! The real follower, adapters and database against the simulated node, one step at a time.

mod abi_values;
mod additions;
mod backfill;
mod backup;
mod builder;
mod catalog;
mod contracts;
mod derived;
mod expected_events;
mod filters;
mod finality;
mod late_events;
mod leases;
mod logs;
mod manual;
mod native_transfers;
mod protocols;
mod providers;
mod quirks;
mod reindex;
mod reorgs;
mod restores;
mod simulation;
mod store;
mod story;
mod stream_rule;
mod streams;
#[path = "../../tests/support/mod.rs"]
mod support;
