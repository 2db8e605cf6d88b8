//! One running prism, with a config file of its own.

use std::future::pending;

use futures_util::stream;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{Failure, Prism};

pub(super) struct Instance {
    pub config: String,
    file: NamedTempFile,
    hangups: mpsc::UnboundedSender<()>,
    pub run: AbortOnDropHandle<Result<(), Failure>>,
}

impl Instance {
    pub(super) fn start(prism: &Prism, config: &str) -> Self {
        let (file, (hangups, mut received)) =
            (NamedTempFile::new().unwrap(), mpsc::unbounded_channel());
        std::fs::write(&file, config).unwrap();
        let (prism, path) = (prism.clone(), file.path().to_owned());
        let hangup = stream::poll_fn(move |context| received.poll_recv(context));
        let run = tokio::spawn(async move { prism.run_reloading(&path, pending(), hangup).await });
        Self { config: config.to_owned(), file, hangups, run: AbortOnDropHandle::new(run) }
    }

    pub(super) fn reload(&mut self, config: &str) {
        std::fs::write(&self.file, config).unwrap();
        self.config = config.to_owned();
        // One that has ended is found by the next check.
        let _ = self.hangups.send(());
    }

    /// Wherever its loops are.
    pub(super) async fn kill(self) {
        self.run.abort();
        assert!(self.run.await.unwrap_err().is_cancelled());
    }
}
