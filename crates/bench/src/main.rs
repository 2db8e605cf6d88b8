//! The benchmark behind docs/performance.md. Run it with `cargo xtask bench`.

mod api;
mod contracts;
mod derived;
mod graphql;
mod head;
mod idle;
mod lake;
mod latency;
mod live;
mod measures;
mod node;
mod reorg;
mod rig;
mod takeover;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    Server(#[from] prism_private_postgres::PrivateServerError),
}

type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// The measures to take [default: all]
    measures: Vec<measures::Measure>,
    /// The blocks in the workload
    #[arg(long, default_value_t = 1_000)]
    blocks: u64,
    /// The runs that each median is taken over
    #[arg(long, default_value_t = 9)]
    runs: usize,
    /// The binary to measure
    #[arg(long)]
    prism: PathBuf,
    /// A Python that has cryo
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// Be the node, with this many blocks
    #[arg(long, hide = true)]
    serve: Option<u64>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.serve {
        Some(blocks) => node::serve(blocks).await,
        None => measures::take(&arguments).await,
    };
    if let Err(error) = &outcome {
        eprintln!("error: {error}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
