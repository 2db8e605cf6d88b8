//! Opening the configured database, or a private one.

use std::{
    collections::HashSet, fs::Permissions, io, os::unix::fs::PermissionsExt, time::Duration,
};

use prism_domain::{SecretUrl, ports::StoreError};
use prism_infra_postgres::Database;
use prism_private_postgres::PrivateServer;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::{config::Config, error::Error};

/// How long a database that is still starting is waited for.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
pub(crate) const PRIVATE_HOME: &str = ".prism";

pub(crate) struct Storage {
    pub database: Database,
    /// Keeps the private server running.
    pub private: Option<PrivateServer>,
}

/// Open to the account that PostgreSQL runs as under root. The data's own folder is closed.
pub(crate) fn temporary_home(prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o755)).tempdir()
}

/// A private server that goes, with its data, when this is dropped.
pub(crate) struct TemporaryServer {
    pub url: SecretUrl,
    server: Option<PrivateServer>,
    _home: TempDir,
}

impl TemporaryServer {
    pub(crate) async fn start() -> Result<Self, Error> {
        let home = temporary_home("prism-")?;
        let server = PrivateServer::start(home.path()).await?;
        Ok(Self { url: server.url().clone(), server: Some(server), _home: home })
    }
}

impl Drop for TemporaryServer {
    fn drop(&mut self) {
        self.server.take().into_iter().for_each(PrivateServer::destroy);
    }
}

impl Storage {
    /// Opens the database, creating a private one if need be, and migrates it.
    pub(crate) async fn prepare(config: &Config) -> Result<Self, Error> {
        let storage = Self::connect(config).await?;
        if let Some(server) = &storage.private {
            tracing::info!(
                "no database is configured, so a private PostgreSQL keeps the data in {}",
                server.data_dir().display()
            );
            tracing::info!("while prism runs, reach it with: {}", server.psql_command());
        }
        storage.retry_while_down(|| storage.database.migrate()).await?;
        Ok(storage)
    }

    /// Whether none is configured, and there is no private one either.
    pub(crate) fn is_absent(config: &Config) -> bool {
        config.database_url.is_none() && !config.folder.join(PRIVATE_HOME).exists()
    }

    /// Opens a database that prism has used before.
    pub(crate) async fn existing(config: &Config) -> Result<Self, Error> {
        if Self::is_absent(config) {
            let message = "there is no database here; `prism run` creates one, or give --database-url or --config";
            return Err(Error::Usage(message.into()));
        }
        let storage = Self::connect(config).await?;
        if !retry(Some(CONNECT_PATIENCE), || storage.database.is_migrated()).await? {
            return Err(Error::Failed(format!(
                "schema `{}` is not set up for this prism; run `prism migrate`, or wait for `prism run` to start",
                config.schema
            )));
        }
        Ok(storage)
    }

    /// The configured database's URL, or else that of the private server, which it starts.
    pub(crate) async fn locate(
        config: &Config,
    ) -> Result<(SecretUrl, Option<PrivateServer>), Error> {
        if let Some(url) = &config.database_url {
            return Ok((url.clone(), None));
        }
        let server = PrivateServer::start(&config.folder.join(PRIVATE_HOME)).await?;
        Ok((server.url().clone(), Some(server)))
    }

    async fn connect(config: &Config) -> Result<Self, Error> {
        let (url, private) = Self::locate(config).await?;
        let connect = || Database::connect(&url, &config.schema);
        Ok(Self { database: retry(Some(CONNECT_PATIENCE), connect).await?, private })
    }

    /// Repeats a step of start-up for as long as the connection is lost. The database has answered
    /// once, so its URL is right and it can be expected back.
    pub(crate) async fn retry_while_down<T, Step: Future<Output = Result<T, StoreError>>>(
        &self,
        step: impl Fn() -> Step,
    ) -> Result<T, StoreError> {
        tokio::select! {
            outcome = retry(None, step) => outcome,
            never = self.keep_alive() => match never {},
        }
    }

    /// Restarts the private server whenever it dies. Never returns.
    pub(crate) async fn keep_alive(&self) -> std::convert::Infallible {
        loop {
            sleep(Duration::from_secs(3)).await;
            if let Some(server) = &self.private
                && let Err(error) = server.revive().await
            {
                tracing::warn!("{error}");
            }
        }
    }
}

/// Repeats `step` while the database is unavailable. With no `patience`, it never gives up.
pub(crate) async fn retry<T, Step: Future<Output = Result<T, StoreError>>>(
    patience: Option<Duration>,
    step: impl Fn() -> Step,
) -> Result<T, StoreError> {
    let (started, mut told) = (Instant::now(), HashSet::new());
    loop {
        match step().await {
            Err(StoreError::Unavailable(reason))
                if patience.is_none_or(|patience| started.elapsed() < patience) =>
            {
                if told.insert(reason.clone()) {
                    tracing::warn!("waiting for the database: {reason}");
                }
            }
            outcome => return outcome,
        }
        sleep(RETRY_PAUSE).await;
    }
}
