//! Running other programs.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("`{0}` could not be started: {1}")]
    Start(String, std::io::Error),
    #[error("`{0}` failed; its output is above")]
    Failed(String),
    #[error("{0} is missing and can't be installed here; install it, and put it on the PATH")]
    Missing(&'static str),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

pub(crate) fn run(command: &mut Command) -> Result {
    let name = command.get_program().to_string_lossy().into_owned();
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(Error::Failed(name)),
        Err(error) => Err(Error::Start(name, error)),
    }
}

/// Cargo, at the workspace's root.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root());
    // Build scripts watch these, so inheriting xtask's own would cause rebuilds.
    for (name, _) in env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo
}

/// Read at run time, since a cached binary may have been built in another clone.
pub(crate) fn root() -> PathBuf {
    env::var_os("CARGO_MANIFEST_DIR").map_or(".".into(), |xtask| Path::new(&xtask).join(".."))
}

pub(crate) fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
