//! The workspace's chores. Run `cargo xtask --help`.

mod bench;
mod installs;
mod shell;
mod test;
mod tools;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what the tests need, and run them all
    Test {
        /// Only tests whose names contain this
        filter: Option<String>,
    },
    /// Build the release binary, and measure it
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Install the last commit from git and from its packages, and run each one's demo
    Installs,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test { filter } => test::run(filter),
        Task::Bench { arguments } => bench::run(arguments),
        Task::Installs => installs::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
