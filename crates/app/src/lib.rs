//! prism, assembled: the config, the loops, and the adapters behind each port.

mod cli;
mod commands;
mod config;
mod error;
mod follow;
mod service;
mod storage;
mod terminal;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;

/// Runs the `prism` command line.
pub fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let terminal = terminal::Terminal::install(&cli);
    let runtime = tokio::runtime::Runtime::new().map_err(error::Error::from);
    match runtime.and_then(|runtime| runtime.block_on(commands::dispatch(cli, &terminal))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal.complain(&error);
            ExitCode::from(error.exit_code())
        }
    }
}
