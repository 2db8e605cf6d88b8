//! Running the `on_reorg` callbacks.

use std::{error::Error, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use async_trait::async_trait;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use prism_domain::{
    Composer, Epoch, NetworkSpec, Reorg, ReorgNotice,
    ports::{ReorgCallback, StoreError, StreamRegistry},
};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::config::Config;

#[derive(Clone)]
pub(crate) struct Callbacks {
    list: Vec<Arc<dyn ReorgCallback>>,
    timeout: Duration,
    streams: Arc<dyn StreamRegistry>,
    /// How many of them have succeeded for this reorg, so that a retry needn't repeat those.
    done: (Epoch, usize),
}

impl Callbacks {
    pub(crate) fn new(
        list: Vec<Arc<dyn ReorgCallback>>,
        timeout: Duration,
        streams: Arc<dyn StreamRegistry>,
    ) -> Self {
        Self { list, timeout, streams, done: <_>::default() }
    }

    /// Returns why a callback failed, if one did.
    pub(super) async fn run(
        &mut self,
        network: &NetworkSpec,
        reorg: Reorg,
    ) -> Result<Option<String>, StoreError> {
        if self.list.is_empty() {
            return Ok(None);
        }
        let store = self.streams.identity().await?;
        let composer = Composer {
            scope: format!("{} on_reorg", store.id),
            store: store.name,
            ..Composer::new(network.name.clone(), network.chain_id)
        };
        if self.done.0 != reorg.epoch {
            self.done = (reorg.epoch, 0);
        }
        let notice = composer.notice(reorg);
        while let Some(callback) = self.list.get(self.done.1).cloned() {
            let notice = notice.clone();
            // A task of its own contains a panic.
            let task =
                AbortOnDropHandle::new(tokio::spawn(
                    async move { callback.on_reorg(notice).await },
                ));
            let cause = match timeout(self.timeout, task).await {
                Ok(Ok(Ok(()))) => {
                    self.done.1 += 1;
                    continue;
                }
                Ok(Ok(Err(error))) => format!("failed: {error}"),
                Ok(Err(_)) => "panicked".to_owned(),
                Err(_) => format!("took more than {:?}", self.timeout),
            };
            return Ok(Some(format!(
                "on_reorg {cause} (epoch {}); indexing resumes when it succeeds",
                self.done.0
            )));
        }
        Ok(None)
    }
}

/// The config's `on_reorg.command`. It gets the reorg message on standard input, and no shell.
pub(crate) struct CommandCallback {
    pub program: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
}

impl CommandCallback {
    pub(crate) fn configured(config: &Config) -> std::io::Result<Option<Self>> {
        let Some((program, arguments)) = config.on_reorg.command.split_first() else {
            return Ok(None);
        };
        let folder = std::path::absolute(config.folder.join("."))?;
        // A bare name is looked up on the PATH.
        let program = if program.contains('/') { folder.join(program) } else { program.into() };
        Ok(Some(Self { program, arguments: arguments.to_vec(), folder }))
    }
}

/// Kills what a command has started, if it is given up on.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = killpg(Pid::from_raw(leader as i32), Signal::SIGKILL);
        }
    }
}

#[async_trait]
impl ReorgCallback for CommandCallback {
    async fn on_reorg(&self, notice: ReorgNotice) -> Result<(), Box<dyn Error + Send + Sync>> {
        let (mut command, program) = (Command::new(&self.program), self.program.display());
        command
            .args(&self.arguments)
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .process_group(0);
        let mut child =
            command.spawn().map_err(|error| format!("`{program}` can't be started: {error}"))?;
        let mut group = Group(child.id());
        if let Some(mut stdin) = child.stdin.take() {
            // A command needn't read its input.
            let _ = stdin.write_all(format!("{}\n", notice.message).as_bytes()).await;
        }
        let status = child.wait().await?;
        group.0 = None;
        if status.success() {
            Ok(())
        } else {
            Err(format!("`{program}` ended with {status}").into())
        }
    }
}
