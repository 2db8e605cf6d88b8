//! PgBouncer in transaction mode, in front of a test's database.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    servers::{Server, free_port},
    support::TestDatabase,
};

pub(crate) struct PgBouncer {
    pub url: String,
    _server: Server,
    _folder: TempDir,
}

impl PgBouncer {
    pub(crate) async fn start(db: &TestDatabase) -> Self {
        Self::in_front_of(&db.url).await
    }

    pub(crate) async fn in_front_of(database_url: &str) -> Self {
        let (mut url, port) = (reqwest::Url::parse(database_url).unwrap(), free_port());
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let (config, users) = (folder.path().join("config.ini"), folder.path().join("users"));
        fs::write(&users, format!("\"{}\" \"{}\"\n", url.username(), url.password().unwrap()))
            .unwrap();
        // Round robin gives each transaction another server connection than the one before it.
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\n\
             pool_mode = transaction\ndefault_pool_size = 8\nserver_round_robin = 1\n",
            url.port().unwrap(),
            users.display(),
        );
        fs::write(&config, settings).unwrap();
        let mut command = Command::new("pgbouncer");
        if nix::unistd::geteuid().is_root() {
            command.args(["--user", "nobody"]);
        }
        url.set_port(Some(port)).unwrap();
        Self {
            url: url.into(),
            _server: Server::start(command.arg(config), port).await,
            _folder: folder,
        }
    }
}
