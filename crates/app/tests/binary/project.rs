//! A folder to run prism in, and the processes started there.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use prism_testkit::{SimChain, SimNode};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::{PATIENCE, TestDatabase, eventually};

/// A node with this many blocks after its genesis.
pub(crate) async fn node(length: u64) -> SimNode {
    let mut chain = SimChain::new(1);
    chain.mine(length);
    SimNode::start(chain).await.unwrap()
}

pub(crate) struct Project {
    folder: TempDir,
    pub environment: Vec<(String, String)>,
}

impl Project {
    pub(crate) fn without_database() -> Self {
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        Self { folder, environment: Vec::new() }
    }

    pub(crate) fn new(db: &TestDatabase) -> Self {
        Self {
            environment: vec![("DATABASE_URL".into(), db.url.clone())],
            ..Self::without_database()
        }
    }

    /// A project whose config has one network, `test`, with these further keys and sections.
    pub(crate) fn following(
        db: &TestDatabase,
        node: &SimNode,
        settings: &str,
        sections: &str,
    ) -> Self {
        let project = Self::new(db);
        let defaults =
            format!("name: test, rpc: {}, start_block: 0, poll_interval_ms: 20", node.url());
        project.write(
            "prism.yaml",
            format!("networks: [{{ <<: {{ {defaults} }}, {settings} }}]\n{sections}"),
        );
        project
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), content).unwrap();
    }

    /// Starts prism with `arguments`, which are split at spaces.
    pub(crate) fn start(&self, arguments: &str) -> Prism {
        let name = self.path().join(fastrand::u64(..).to_string());
        let (stdout, stderr) = (name.with_extension("out"), name.with_extension("err"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_prism"));
        command.args(arguments.split(' ')).current_dir(self.path()).kill_on_drop(true);
        command
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| ["PATH", "HOME"].contains(&&**name)));
        command.envs(self.environment.clone()).stdin(Stdio::null());
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Prism { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Runs prism to its end, which has to be with `code`.
    pub(crate) async fn run(&self, arguments: &str, code: i32) -> Prism {
        let mut prism = self.start(arguments);
        prism.exits_with(code).await;
        prism
    }

    pub(crate) async fn status(&self) -> Value {
        serde_json::from_str(&self.run("status --json", 0).await.stdout()).unwrap()
    }

    /// Waits until the status's value at `pointer` contains `words`, and returns that status.
    pub(crate) async fn await_status(&self, pointer: &str, words: &str) -> Value {
        let mut status = Value::Null;
        eventually(&format!("the status's {pointer} said {words}"), async || {
            status = self.status().await;
            status.pointer(pointer).is_some_and(|value| value.to_string().contains(words))
        })
        .await;
        status
    }
}

pub(crate) struct Prism {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Prism {
    pub(crate) fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub(crate) fn assert_logged(&self, words: &str) {
        assert!(self.log().contains(words), "the log lacks `{words}`");
    }

    pub(crate) async fn await_log(&self, words: &str) {
        eventually(&format!("the log said {words}"), async || self.log().contains(words)).await;
    }

    pub(crate) async fn api_url(&self) -> String {
        self.await_log("the API are at ").await;
        self.log().split_once("the API are at ").unwrap().1.split_once("/\n").unwrap().0.to_owned()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub(crate) fn resident_kilobytes(&self) -> u64 {
        self.kilobytes("VmRSS:")
    }

    pub(crate) fn peak_kilobytes(&self) -> u64 {
        self.kilobytes("VmHWM:")
    }

    fn kilobytes(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub(crate) async fn exits_with(&mut self, code: i32) {
        assert_eq!(self.exit_code_within(PATIENCE).await, Some(code));
    }

    /// `None` if it is still running by then, or was killed.
    pub(crate) async fn exit_code_within(&mut self, deadline: Duration) -> Option<i32> {
        tokio::time::timeout(deadline, self.child.wait()).await.ok()?.unwrap().code()
    }

    pub(crate) async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        self.exits_with(0).await;
    }

    /// `kill -9`.
    pub(crate) async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }
}

impl Drop for Prism {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("prism printed:\n{}{}", self.stdout(), self.log());
        }
    }
}
