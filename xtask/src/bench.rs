//! `cargo xtask bench`.

use std::process::Command;

use crate::{
    shell::{self, Result},
    tools,
};

pub(crate) fn run(arguments: Vec<String>) -> Result {
    tools::POSTGRES.ensure()?;
    let packages = ["--package", "prism-app", "--package", "prism-bench"];
    // The other sinks take minutes to compile, and no measure uses them.
    shell::run(
        shell::cargo()
            .args([
                "build",
                "--release",
                "--no-default-features",
                "--features",
                "prism-app/webhook",
            ])
            .args(packages),
    )?;
    let release = shell::target_dir().join("release");
    let mut bench = Command::new(release.join("prism-bench"));
    shell::run(
        bench
            .args(arguments)
            .arg("--prism")
            .arg(release.join("prism"))
            .env("PATH", tools::search_path()),
    )
}
