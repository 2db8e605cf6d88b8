//! `cargo xtask test`.

use std::env;

use crate::{
    shell::{self, Error, Result},
    tools,
};

const RECORDED_CHAINS: &str = "PRISM_RECORDED_CHAINS";
const SEEDS: &str = "PRISM_SIM_SEEDS";

pub(crate) fn run(filter: Option<String>) -> Result {
    tools::FOR_TESTS.iter().try_for_each(|tool| tool.ensure())?;
    let has = |tool: tools::Tool| match tool.ensure() {
        Err(Error::Missing(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    };
    let (has_helm, has_hardhat) = (has(tools::HELM)?, has(tools::HARDHAT)?);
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
        .env(SEEDS, env::var_os(SEEDS).unwrap_or("80".into()));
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
    if !has_helm {
        cargo.args(["--skip", "the_helm_chart"]);
        left_out.push("the test of the Helm chart, which needs helm or micromamba".into());
    }
    if !has_hardhat {
        cargo.args(["--skip", "hardhat::"]);
        left_out.push("the test on Hardhat, whose Node.js needs micromamba".into());
    }
    let outcome = shell::run(&mut cargo);
    left_out.iter().for_each(|what| eprintln!("NOT RUN: {what}; see docs/testing.md"));
    outcome
}
