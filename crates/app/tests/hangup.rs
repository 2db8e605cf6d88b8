//! SIGHUP, when the log goes to a pipe and not to the terminal that closed.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Stdio,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr, Command},
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(60);

struct Demo {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
    temporary_files: TempDir,
}

impl Demo {
    /// `wrapper` is a command that sets what SIGHUP does, and then becomes prism.
    async fn start(wrapper: &[&str]) -> Self {
        let open = Permissions::from_mode(0o755);
        let temporary_files = tempfile::Builder::new().permissions(open).tempdir().unwrap();
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).args([env!("CARGO_BIN_EXE_prism"), "demo"]);
        command
            .env("TMPDIR", temporary_files.path())
            .env_remove("DATABASE_URL")
            .env_remove("RUST_LOG");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut demo = Self { child, log, temporary_files };
        demo.await_log("stored up to block").await;
        assert_eq!(demo.files(), 1);
        demo
    }

    async fn await_log(&mut self, words: &str) {
        let search = async {
            while !self.log.next_line().await.unwrap().expect("prism ended").contains(words) {}
        };
        timeout(PATIENCE, search).await.unwrap();
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.temporary_files).unwrap().count()
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap() as i32), signal).unwrap();
    }

    async fn ends_cleanly(mut self) {
        let status = timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap();
        assert_eq!((status.code(), self.files()), (Some(0), 0));
    }
}

#[tokio::test]
async fn the_demo_removes_its_database() {
    let demo = Demo::start(&["env", "--default-signal=HUP"]).await;
    demo.signal(Signal::SIGHUP);
    demo.ends_cleanly().await;
}

#[tokio::test]
async fn under_nohup_it_goes_on() {
    let mut demo = Demo::start(&["nohup"]).await;
    demo.signal(Signal::SIGHUP);
    demo.await_log("reorg repaired").await;
    demo.signal(Signal::SIGTERM);
    demo.ends_cleanly().await;
}
