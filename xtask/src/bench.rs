//! `cargo xtask bench`.

use std::process::Command;

use crate::{
    shell::{self, Result},
    tools,
};

pub(crate) fn run(arguments: Vec<String>) -> Result {
    tools::POSTGRES.ensure()?;
    if arguments.iter().all(|it| it.starts_with('-') || it.parse::<u64>().is_ok())
        || arguments.contains(&"export".into())
    {
        tools::install_python_package("cryo==0.3.2")?;
    }
    let packages = ["--package", "prism-app", "--package", "prism-bench"];
    // The other sinks take minutes to compile, and no measure uses them.
    shell::run(
        shell::cargo()
            .args([
                "build",
                "--release",
                "--no-default-features",
                "--features",
                "prism-app/webhook,prism-app/lake",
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
            .arg("--python")
            .arg(tools::python())
            .env("PATH", tools::search_path()),
    )
}
