//! One running prism, with a config file of its own.

use std::{
    future::pending,
    net::TcpListener,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use futures_util::stream;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{Failure, Prism};

/// Below the ports that the system hands out, so that nothing takes it before prism does.
fn unused_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..10_000).into());
    let ports =
        std::iter::repeat_with(|| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 10_000) as u16);
    ports.take(10_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn write(file: &NamedTempFile, config: &str, port: u16) {
    std::fs::write(file, format!("api: {{ listen: '127.0.0.1:{port}' }}\n{config}")).unwrap();
}

pub(super) struct Instance {
    pub config: String,
    /// Whether a reindex has outdated a config that it may still have been applying.
    pub was_overtaken: bool,
    /// That of its API.
    pub port: u16,
    file: NamedTempFile,
    hangups: mpsc::UnboundedSender<()>,
    pub run: AbortOnDropHandle<Result<(), Failure>>,
}

impl Instance {
    pub(super) fn start(prism: &Prism, config: &str) -> Self {
        let (file, (hangups, mut received)) =
            (NamedTempFile::new().unwrap(), mpsc::unbounded_channel());
        let port = unused_port();
        write(&file, config, port);
        let (prism, path) = (prism.clone(), file.path().to_owned());
        let hangup = stream::poll_fn(move |context| received.poll_recv(context));
        let run = tokio::spawn(async move { prism.run_reloading(&path, pending(), hangup).await });
        let (config, run) = (config.to_owned(), AbortOnDropHandle::new(run));
        Self { config, was_overtaken: false, port, file, hangups, run }
    }

    pub(super) fn reload(&mut self, config: &str) {
        write(&self.file, config, self.port);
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
