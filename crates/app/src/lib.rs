//! prism, assembled: the config, the commands, and the adapters behind each port.
//!
//! [`Prism`] builds the same program with adapters and callbacks of your own:
//!
//! ```no_run
//! use prism_app::Prism;
//! use prism_domain::{ReorgNotice};
//!
//! fn main() -> std::process::ExitCode {
//!     Prism::new()
//!         .on_reorg(async |notice: ReorgNotice| {
//!             println!("{} transactions are void", notice.reorg.invalidated_tx_hashes.len());
//!             Ok(())
//!         })
//!         .main()
//! }
//! ```

mod adapters;
mod api_server;
mod builder;
mod cli;
mod commands;
mod config;
mod definitions;
mod display;
mod entry;
mod error;
mod metrics;
mod monitor;
mod on_reorg;
mod service;
mod status;
mod storage;
mod terminal;
#[cfg(test)]
mod tests;

pub use builder::Prism;
pub use config::SinkContext;
pub use entry::Failure;
