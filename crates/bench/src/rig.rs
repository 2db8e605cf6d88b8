//! PostgreSQL, the node and prism, with a stopwatch.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use prism_private_postgres::PrivateServer;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Error, Result, node::Node};

/// What one process cost.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub seconds: f64,
    pub peak_megabytes: f64,
}

pub(crate) struct Rig {
    pub node: Node,
    prism: PathBuf,
    server: PrivateServer,
    folder: TempDir,
}

impl Rig {
    pub(crate) async fn start(prism: &Path, blocks: u64) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("prism-bench-")
            .permissions(Permissions::from_mode(0o755))
            .tempdir()?;
        let server = PrivateServer::start(folder.path()).await?;
        let settings = server.data_dir().join("postgresql.auto.conf");
        // The last claim on a server stops it, so the next start reads the settings.
        drop(server);
        fs::write(
            settings,
            "shared_buffers = 1GB\nmax_wal_size = 8GB\ntrack_commit_timestamp = on\n",
        )?;
        let server = PrivateServer::start(folder.path()).await?;
        Ok(Self { node: Node::start(blocks).await?, prism: prism.canonicalize()?, server, folder })
    }

    fn url(&self, database: &str) -> String {
        self.server.url().expose().replace("/postgres?", &format!("/{database}?"))
    }

    pub(crate) fn postgres_pid(&self) -> Result<String> {
        let lock = fs::read_to_string(self.server.data_dir().join("postmaster.pid"))?;
        Ok(lock.lines().next().unwrap_or_default().to_owned())
    }

    /// What psql prints for `sql`.
    pub(crate) async fn query(&self, database: &str, sql: &str) -> Result<String> {
        let output =
            Command::new("psql").args(["-XAtq", "-c", sql, &self.url(database)]).output().await?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
            false => Err(Error::Failed(String::from_utf8_lossy(&output.stderr).into())),
        }
    }

    /// Empties a database, and leaves no dirty page for the next measure to pay for.
    async fn recreate(&self, database: &str) -> Result {
        for sql in [
            &format!("DROP DATABASE IF EXISTS {database} (FORCE)"),
            &format!("CREATE DATABASE {database}"),
            "CHECKPOINT",
        ] {
            self.query("postgres", sql).await?;
        }
        Ok(())
    }

    /// Gives prism an empty, migrated database.
    pub(crate) async fn reset(&self) -> Result {
        self.recreate("prism").await?;
        self.configure("", "")?;
        measure(self.prism("migrate")).await.map(drop)
    }

    pub(crate) fn configure(&self, settings: &str, sections: &str) -> Result {
        let network = format!("name: bench, rpc: {}, start_block: 1, {settings}", self.node.url);
        self.write_config(&format!("networks: {{ {network} }}\n{sections}"))
    }

    pub(crate) fn write_config(&self, config: &str) -> Result {
        Ok(fs::write(self.folder.path().join("prism.yaml"), config)?)
    }

    pub(crate) fn prism(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.prism);
        command
            .args(arguments.split(' '))
            .current_dir(&self.folder)
            .env("DATABASE_URL", self.url("prism"));
        command
            .env("RUST_LOG", std::env::var("RUST_LOG").unwrap_or("warn".into()))
            .stdout(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// Indexes up to block `end`, which becomes the head.
    pub(crate) async fn index(&mut self, end: u64, settings: &str, sections: &str) -> Result<Cost> {
        self.node.set_head(end).await?;
        self.configure(&format!("end_block: {end}, read_tokens: false, {settings}"), sections)?;
        measure(self.prism("run")).await
    }

    /// The seconds that `pg_restore` takes for what prism has built.
    pub(crate) async fn restore(&self) -> Result<f64> {
        let dump = self.folder.path().join("dump");
        let mut pg_dump = Command::new("pg_dump");
        pg_dump.args(["--format=custom", "--compress=0", &self.url("prism"), "--file"]).arg(&dump);
        measure(pg_dump).await?;
        fs::File::open(&dump)?.sync_all()?;
        self.recreate("restored").await?;
        let (mut pg_restore, cores) =
            (Command::new("pg_restore"), std::thread::available_parallelism()?);
        pg_restore
            .args(["--jobs", &cores.to_string(), "--dbname", &self.url("restored")])
            .arg(&dump);
        Ok(measure(pg_restore).await?.seconds)
    }

    pub(crate) fn finish(self) {
        self.server.destroy();
    }
}

/// From the start of a process to its exit.
pub(crate) async fn measure(mut command: Command) -> Result<Cost> {
    let (started, mut peak_kilobytes) = (Instant::now(), 0.0);
    let mut child = command.spawn()?;
    let status_file = format!("/proc/{}/status", child.id().unwrap_or_default());
    let status = loop {
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(20), child.wait()).await {
            break status?;
        }
        let text = fs::read_to_string(&status_file).unwrap_or_default();
        let peak = text
            .split_once("VmHWM:")
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        peak_kilobytes = peak.unwrap_or(peak_kilobytes);
    };
    match status.success() {
        true => Ok(Cost {
            seconds: started.elapsed().as_secs_f64(),
            peak_megabytes: peak_kilobytes * 1.024e-3,
        }),
        false => {
            Err(Error::Failed(format!("{:?} ended with {status}", command.as_std().get_program())))
        }
    }
}

pub(crate) fn quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * fraction).round() as usize]
}
