//! `cargo xtask test`.

use std::env;

use crate::{
    shell::{self, Error, Result},
    tools,
};

const RECORDED_CHAINS: &str = "PRISM_RECORDED_CHAINS";
const SEEDS: &str = "PRISM_SIM_SEEDS";

/// Each tool, a filter for the tests that need it, and those in words.
const FROM_CONDA: [(tools::Tool, &str, &str); 3] = [
    (tools::HELM, "the_helm_chart", "of the Helm chart"),
    (tools::HARDHAT, "hardhat::", "on Hardhat"),
    (tools::SEAWEEDFS, "lake::s3::", "of S3"),
];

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
    cargo.args(filter).env(SEEDS, env::var_os(SEEDS).unwrap_or("40".into()));
    // The SNS test must find neither real credentials nor a metadata service.
    cargo.envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let mut left_out = Vec::new();
    if let Some(folder) = env::var_os(RECORDED_CHAINS) {
        cargo.env(RECORDED_CHAINS, std::path::absolute(folder)?);
    } else {
        cargo.args(["--skip", "recorded::"]);
        left_out
            .push(format!("the tests on recorded blocks, because {RECORDED_CHAINS} is not set"));
    }
    for (tool, tests, what) in FROM_CONDA {
        match tool.ensure() {
            Err(Error::Missing(_)) => {
                cargo.args(["--skip", tests]);
                left_out.push(format!("the test {what}, which needs micromamba"));
            }
            outcome => outcome?,
        }
    }
    let outcome = shell::run(cargo.env("PATH", tools::search_path()));
    left_out.iter().for_each(|what| eprintln!("NOT RUN: {what}; see docs/testing.md"));
    outcome
}
