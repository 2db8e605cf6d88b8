//! `cargo xtask test`.

use std::env;

use crate::{
    shell::{self, Result},
    tools,
};

const RECORDED_CHAINS: &str = "PRISM_RECORDED_CHAINS";
const SEEDS: &str = "PRISM_SIM_SEEDS";

pub(crate) fn run(filter: Option<String>) -> Result {
    tools::FOR_TESTS.iter().try_for_each(|tool| tool.ensure())?;
    let mut cargo = shell::cargo();
    cargo.args([
        "test",
        "--workspace",
        "--all-features",
        "--locked",
        "--no-fail-fast",
        "--",
        "--include-ignored",
    ]);
    cargo
        .args(filter)
        .env("PATH", tools::search_path())
        .env(SEEDS, env::var_os(SEEDS).unwrap_or("300".into()));
    // The SNS test must find neither real credentials nor a metadata service.
    cargo.envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let recorded = env::var_os(RECORDED_CHAINS);
    match &recorded {
        Some(folder) => cargo.env(RECORDED_CHAINS, std::path::absolute(folder)?),
        None => cargo.args(["--skip", "recorded::"]),
    };
    let outcome = shell::run(&mut cargo);
    if recorded.is_none() {
        eprintln!(
            "NOT RUN: the tests on recorded blocks, because {RECORDED_CHAINS} is not set; see docs/testing.md"
        );
    }
    outcome
}
