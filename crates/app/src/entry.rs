//! The two ways to set a [`Prism`] going.

use std::{path::Path, process::ExitCode};

use futures_util::{Stream, StreamExt, stream};

use crate::{
    Prism, cli::Cli, commands, error::Error, service::Service, storage::Storage, terminal::Terminal,
};

/// Why [`Prism::run`] ended early. The message says what to do.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Failure(Error);

impl Failure {
    /// 1 for a failure, 2 for a bad config, and 3 for a halt in a run with an end block.
    pub fn exit_code(&self) -> u8 {
        self.0.exit_code()
    }
}

impl Prism {
    /// Acts as the `prism` command: it reads the arguments, sets up logging and handles signals.
    pub fn main(self) -> ExitCode {
        let cli = match Cli::read() {
            Ok(cli) => cli,
            Err(code) => return code,
        };
        let terminal = Terminal::install(&cli);
        let outcome = tokio::runtime::Runtime::new().map_err(Error::from).and_then(|runtime| {
            let outcome = runtime.block_on(commands::dispatch(cli, &self, &terminal));
            // A callback that blocks a thread must not keep the process from ending.
            runtime.shutdown_timeout(std::time::Duration::from_secs(1));
            outcome
        });
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                terminal.complain(&error);
                ExitCode::from(error.exit_code())
            }
        }
    }

    /// Acts as `prism run --config`, on your tokio runtime and with your `tracing` subscriber. It
    /// ends when `stop` does, or when every network's end block is stored and delivered.
    ///
    /// Metrics go to the global `metrics` recorder. With none, prism installs the one behind its
    /// `/metrics`; with yours, that route is empty.
    pub async fn run(
        self,
        config: impl AsRef<Path>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        self.run_reloading(config.as_ref(), stop, stream::empty()).await
    }

    /// It reads `file` again for each of `hangups`.
    pub(crate) async fn run_reloading(
        self,
        file: &Path,
        stop: impl Future<Output = ()>,
        hangups: impl Stream<Item = ()>,
    ) -> Result<(), Failure> {
        let config = self.load(file, None).map_err(Failure)?;
        let mut stop = std::pin::pin!(stop);
        let storage = tokio::select! {
            biased;
            storage = Storage::prepare(&config) => storage.map_err(Failure)?,
            () = &mut stop => return Ok(()),
        };
        let terminal = Terminal::default();
        let service = Service::new(&self, config, &storage, &terminal).map_err(Failure)?;
        service.run(stop, hangups.map(|()| self.load(file, None))).await.map_err(Failure)
    }
}
