//! Uses all that `cargo doc` showed in prism's first release, and nothing hidden.
//!
//! **This program is frozen.** If a change to prism breaks it, that change breaks users' programs
//! too: mend prism, and leave this as it is. A later release gets a program of its own.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]
#![allow(deprecated, reason = "what is deprecated has to keep working")]

mod adapters;
mod builder;
mod model;
mod ports;
mod reorgs;
mod testkit;
mod traits;

use std::{process::ExitCode, time::Duration};

/// Reached only by a run that is failing.
const PATIENCE: Duration = Duration::from_secs(120);

fn main() -> ExitCode {
    if std::env::args().len() > 1 {
        return prism_app::Prism::default().main();
    }
    model::check();
    let checks = async {
        ports::check().await;
        reorgs::check().await;
        testkit::check().await;
        adapters::check().await;
        builder::check().await;
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, checks).await }).unwrap();
    println!("every check passed");
    ExitCode::SUCCESS
}
