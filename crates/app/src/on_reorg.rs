//! Running the config's command after a reorg.

use std::{error::Error, path::PathBuf, process::Stdio};

use async_trait::async_trait;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use prism_domain::{ReorgNotice, ports::ReorgCallback};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::config::Config;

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
