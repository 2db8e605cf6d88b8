//! The real follower, adapters and database against the simulated node, one step at a time.

mod finality;
mod providers;
mod quirks;
mod reorgs;
mod simulation;
mod store;
mod story;
#[path = "../../tests/support/mod.rs"]
mod support;
