//! `cargo xtask installs`: that each way to install gives a prism that works outside the checkout.

use std::{ffi::OsStr, fs, path::Path, process::Command};

use crate::{
    shell::{self, Result},
    tools,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn run() -> Result {
    tools::POSTGRES.ensure()?;
    let (scratch, root) = (tempfile::tempdir()?, shell::root().canonicalize()?);
    // Cargo takes a git checkout for unchanged, and would install an earlier build of these crates.
    shell::run(shell::cargo().args(["clean", "--release", "--workspace"]))?;
    let url = format!("file://{}", root.display());
    install_and_try(&["--locked", "--git", &url, "prism-app"], &scratch.path().join("git"))?;

    // The install compiles the packages. Verifying them one by one would take half an hour more.
    shell::run(shell::cargo().args(["package", "--workspace", "--locked", "--no-verify"]))?;
    let (unpacked, mut patches) = (scratch.path().join("packages"), Vec::new());
    fs::create_dir(&unpacked)?;
    for entry in fs::read_dir(root.join("crates"))? {
        let name = format!("prism-{}", entry?.file_name().display());
        let archive = shell::target_dir().join(format!("package/{name}-{VERSION}.crate"));
        shell::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(&unpacked))?;
        if !matches!(name.as_str(), "prism-app" | "prism-bench") {
            let folder = unpacked.join(format!("{name}-{VERSION}"));
            patches.push(format!("--config=patch.crates-io.{name}.path='{}'", folder.display()));
        }
    }
    // The patches stand in for the registry.
    let app = format!("--path={}/prism-app-{VERSION}", unpacked.display());
    install_and_try(&[patches, vec![app]].concat(), &scratch.path().join("packaged"))
}

fn install_and_try(source: &[impl AsRef<OsStr>], home: &Path) -> Result {
    let mut install = shell::cargo();
    install.arg("install").args(source).arg("--root").arg(home);
    shell::run(install.arg("--target-dir").arg(shell::target_dir()))?;
    let mut demo = Command::new(home.join("bin/prism"));
    shell::run(demo.args(["demo", "--blocks", "12"]).current_dir(home))
}
