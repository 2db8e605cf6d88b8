//! A PostgreSQL server of prism's own, for when no database is configured.
//!
//! Several prism commands may use it at once. Each holds a shared lock on a file, which the system
//! releases even after `kill -9`; the first in starts the server, and the last out stops it.
//!
//! Only `prism-app` uses this crate's items, and they may change.
#![doc(hidden)]

mod cluster;
mod libraries;
mod programs;

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use cluster::Cluster;
use prism_domain::SecretUrl;

/// The private server could not be started.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PrivateServerError {
    /// There are no server programs, and none could be downloaded.
    #[error(
        "no PostgreSQL {wanted} server is installed, and downloading one failed ({cause}). Install \
         it (`apt install postgresql`, `dnf install postgresql-server`, `brew install postgresql`), \
         or set DATABASE_URL to a server that you run"
    )]
    NotInstalled {
        /// The version that is needed.
        wanted: String,
        /// Why the download failed.
        cause: String,
    },
    /// One of PostgreSQL's programs can't start on this system.
    #[error(
        "{} can't start: {cause}. Or install your system's PostgreSQL (`apt install postgresql`, \
         `dnf install postgresql-server`), or set DATABASE_URL to a server that you run",
        program.display()
    )]
    Unusable {
        /// The program.
        program: PathBuf,
        /// Why, and what to install if a library is missing.
        cause: String,
    },
    /// prism runs as root, and there is no account for the server.
    #[error(
        "PostgreSQL won't run as root, and there is no `postgres` or `nobody` account to run it \
         as; create one, or set DATABASE_URL to a server that you run"
    )]
    NoAccount,
    /// One of PostgreSQL's programs failed.
    #[error("the private PostgreSQL's `{program}` failed: {output}")]
    Program {
        /// Its name.
        program: &'static str,
        /// What it said.
        output: String,
    },
    /// A file could not be read or written.
    #[error("the private PostgreSQL can't use {}: {source}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
}

type Result<T, E = PrivateServerError> = std::result::Result<T, E>;

/// Names the file in an I/O error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> PrivateServerError {
    let path = path.to_owned();
    move |source| PrivateServerError::File { path, source }
}

/// Opens a file that only its owner can read.
fn open_private(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600).open(path).map_err(at(path))
}

/// A claim on the running server. Dropping the last claim, of any process, stops the server.
#[derive(Clone)]
pub struct PrivateServer(Arc<Claim>);

struct Claim {
    home: PathBuf,
    cluster: Cluster,
    port: u16,
    url: SecretUrl,
    users: File,
}

impl PrivateServer {
    /// Starts the server whose files are in `home`, creating it on first use, or joins it.
    pub async fn start(home: &Path) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o755).create(home).map_err(at(home))?;
        let home = home.canonicalize().map_err(at(home))?;
        let programs = programs::locate(Cluster::version(&home)).await?;
        blocking(move || {
            let _turn = take_turn(&home)?;
            let cluster = Cluster::open(&home, programs)?;
            let port = cluster.ensure_running(None)?;
            let path = home.join("users.lock");
            let users = open_private(&path)?;
            users.lock_shared().map_err(at(&path))?;
            let url = cluster.url(port)?;
            Ok(Self(Arc::new(Claim { home, cluster, port, url, users })))
        })
        .await
    }

    /// Starts the server again, on the same port, if it has died.
    pub async fn revive(&self) -> Result<()> {
        let claim = self.0.clone();
        blocking(move || {
            let _turn = take_turn(&claim.home)?;
            claim.cluster.ensure_running(Some(claim.port)).map(drop)
        })
        .await
    }

    /// How to connect, password included.
    pub fn url(&self) -> &SecretUrl {
        &self.0.url
    }

    /// The folder that holds the data.
    pub fn data_dir(&self) -> &Path {
        self.0.cluster.data_dir()
    }

    /// A shell command that opens psql on the server. It names the password's file, not the password.
    pub fn psql_command(&self) -> String {
        let passfile = self.0.cluster.passfile().display().to_string().replace('\'', r"'\''");
        format!("PGPASSFILE='{passfile}' psql -h 127.0.0.1 -p {} -U prism postgres", self.0.port)
    }

    /// Drops this claim and, if the server is then stopped, deletes its data.
    pub fn destroy(self) {
        let folder = self.0.cluster.folder().to_owned();
        drop(self);
        if !folder.join("data/postmaster.pid").exists() {
            // What can't be removed is left for the system's clean-up of temporary files.
            let _ = fs::remove_dir_all(folder);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _turn = take_turn(&self.home);
        if self.users.try_lock().is_ok()
            && let Err(error) = self.cluster.stop()
        {
            tracing::warn!("{error}");
        }
        // Before the turn ends, or the next one out would still see this claim.
        let _ = self.users.unlock();
    }
}

/// Keeps other processes from starting or stopping the server until the file is dropped.
fn take_turn(home: &Path) -> Result<File> {
    let path = home.join("turn.lock");
    let file = open_private(&path)?;
    file.lock().map_err(at(&path))?;
    Ok(file)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
}
