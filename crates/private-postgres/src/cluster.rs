//! The private server's files and processes.

use std::{
    fs,
    io::{self, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::unix::{
        fs::{DirBuilderExt, PermissionsExt, chown, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use alloy_primitives::hex;
use nix::unistd::{User, geteuid};
use prism_domain::SecretUrl;

use super::{PrivateServerError, Result, at, libraries::MissingLibrary, open_private};

/// Where root's servers live when their own account can't reach the project's folder.
const SHARED_HOME: &str = "/var/lib/prism";

/// Tried first, so that the psql command tends to stay the same between runs.
const USUAL_PORT: u16 = 54320;

/// Loopback only, and no socket file: the password is the one way in.
const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_buffers = 512MB
max_wal_size = 4GB
max_locks_per_transaction = 256
dynamic_shared_memory_type = sysv
";

pub(super) struct Cluster {
    programs: PathBuf,
    /// The account that the server runs as, when prism runs as root.
    account: Option<User>,
    folder: PathBuf,
    data: PathBuf,
    passfile: PathBuf,
}

impl Cluster {
    /// The major version that wrote the data in `home`.
    pub(super) fn version(home: &Path) -> Option<u32> {
        fs::read_to_string(home.join("postgres/data/PG_VERSION")).ok()?.trim().parse().ok()
    }

    pub(super) fn open(home: &Path, programs: PathBuf) -> Result<Self> {
        let account = match geteuid().is_root() {
            false => None,
            true => ["postgres", "nobody"]
                .into_iter()
                .find_map(|name| User::from_name(name).ok()?)
                .ok_or(PrivateServerError::NoAccount)
                .map(Some)?,
        };
        let link = home.join("postgres");
        if !link.exists() {
            make_folder(home, &link, account.as_ref())?;
        }
        let folder = link.canonicalize().map_err(at(&link))?;
        let (data, passfile) = (folder.join("data"), home.join("pgpass"));
        let cluster = Self { programs, account, folder, data, passfile };
        if !cluster.data.exists() {
            cluster.initialize()?;
        }
        Ok(cluster)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn data_dir(&self) -> &Path {
        &self.data
    }

    pub(super) fn passfile(&self) -> &Path {
        &self.passfile
    }

    pub(super) fn url(&self, port: u16) -> Result<SecretUrl> {
        let line = fs::read_to_string(&self.passfile).map_err(at(&self.passfile))?;
        let password = line.trim().rsplit(':').next().unwrap_or_default();
        let url = format!("postgres://prism:{password}@127.0.0.1:{port}/postgres?sslmode=disable");
        url.parse().map_err(io::Error::other).map_err(at(&self.passfile))
    }

    /// Builds the data under another name, so that an interrupted attempt is never mistaken for data.
    fn initialize(&self) -> Result<()> {
        let password = random_hex(&self.passfile)?;
        let line = format!("127.0.0.1:*:*:prism:{password}\n");
        open_private(&self.passfile)?.write_all(line.as_bytes()).map_err(at(&self.passfile))?;
        let handover = self.folder.join("password");
        open_private(&handover)?.write_all(password.as_bytes()).map_err(at(&handover))?;
        give(&handover, self.account.as_ref())?;

        let draft = self.folder.join(format!("draft-{}", random_hex(&self.folder)?));
        self.run("initdb", |initdb| {
            initdb.args([
                "--username=prism",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale=C",
            ]);
            initdb.arg("--pwfile").arg(&handover).arg("--pgdata").arg(&draft)
        })?;
        fs::remove_file(&handover).map_err(at(&handover))?;
        let config = draft.join("postgresql.conf");
        let file = fs::File::options().append(true).open(&config);
        file.and_then(|mut file| file.write_all(SETTINGS.as_bytes())).map_err(at(&config))?;
        fs::rename(&draft, &self.data).map_err(at(&self.data))
    }

    /// Returns the server's port. If it has to be started, that is `port` or else a free one.
    pub(super) fn ensure_running(&self, port: Option<u16>) -> Result<u16> {
        let log = self.folder.join("server.log");
        // After a kill, the old server's processes may take a moment to let go of the data.
        let mut attempts = 20;
        loop {
            if let Some(port) = self.listening_port() {
                return Ok(port);
            }
            let port = port.map_or_else(free_port, Ok).map_err(at(&self.folder))?;
            let started = self.run("pg_ctl", |pg_ctl| {
                pg_ctl.args(["start", "--wait", "--timeout=600", "-o", &format!("-p {port}")]);
                pg_ctl.arg("--pgdata").arg(&self.data).arg("--log").arg(&log)
            });
            attempts -= 1;
            match started {
                Ok(()) => return Ok(port),
                Err(_) if attempts > 0 => std::thread::sleep(Duration::from_millis(250)),
                Err(error) => {
                    let text = fs::read_to_string(&log).map_err(|_| error)?;
                    let last =
                        text.lines().rfind(|line| line.contains("FATAL")).unwrap_or_default();
                    let output = format!("{last} (see {})", log.display());
                    return Err(PrivateServerError::Program { program: "postgres", output });
                }
            }
        }
    }

    fn listening_port(&self) -> Option<u16> {
        let pid_file = fs::read_to_string(self.data.join("postmaster.pid")).ok()?;
        let port = pid_file.lines().nth(3)?.parse().ok()?;
        self.run("pg_ctl", |pg_ctl| pg_ctl.args(["status", "--pgdata"]).arg(&self.data)).ok()?;
        // A killed server's process id, and its port, may belong to other programs by now.
        let process = Path::new("/proc").join(pid_file.lines().next()?);
        let is_another = match fs::read_link(process.join("cwd")) {
            Ok(folder) => folder != self.data,
            Err(error) => error.kind() == io::ErrorKind::NotFound && process.exists(),
        };
        if is_another {
            return None;
        }
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok().map(|_| port)
    }

    pub(super) fn stop(&self) -> Result<()> {
        self.run("pg_ctl", |pg_ctl| {
            pg_ctl.args(["stop", "--mode=fast", "--pgdata"]).arg(&self.data)
        })
    }

    fn run(
        &self,
        program: &'static str,
        arguments: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<()> {
        let path = self.programs.join(program);
        let mut command = command_as(&path, self.account.as_ref());
        let output = arguments(&mut command).output().map_err(at(&path))?;
        if output.status.success() {
            return Ok(());
        }
        let output = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        Err(match MissingLibrary::named_in(&output) {
            Some(library) => {
                PrivateServerError::Unusable { program: path, cause: library.to_string() }
            }
            None => PrivateServerError::Program { program, output },
        })
    }
}

fn command_as(program: &Path, account: Option<&User>) -> Command {
    let mut command = Command::new(program);
    // prism's environment holds secrets, and its process group gets the terminal's Ctrl-C.
    command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C");
    command.current_dir("/").stdin(Stdio::null()).process_group(0);
    if let Some(account) = account {
        command.uid(account.uid.as_raw()).gid(account.gid.as_raw());
    }
    command
}

/// Creates the server's folder at `link`, or elsewhere if `account` can't get there, as under /root.
fn make_folder(home: &Path, link: &Path, account: Option<&User>) -> Result<()> {
    let reachable = account.is_none()
        || command_as(Path::new("test"), account)
            .arg("-x")
            .arg(home)
            .status()
            .is_ok_and(|s| s.success());
    let mut folder = link.to_owned();
    if !reachable {
        let shared = Path::new(SHARED_HOME);
        fs::create_dir_all(shared).map_err(at(shared))?;
        fs::set_permissions(shared, fs::Permissions::from_mode(0o711)).map_err(at(shared))?;
        folder = shared.join(random_hex(shared)?);
        symlink(&folder, link).map_err(at(link))?;
    }
    fs::DirBuilder::new().mode(0o700).create(&folder).map_err(at(&folder))?;
    give(&folder, account)
}

fn give(path: &Path, account: Option<&User>) -> Result<()> {
    let Some(account) = account else { return Ok(()) };
    chown(path, Some(account.uid.as_raw()), Some(account.gid.as_raw())).map_err(at(path))
}

fn free_port() -> io::Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    Ok(bind(USUAL_PORT).or_else(|_| bind(0))?.local_addr()?.port())
}

fn random_hex(purpose: &Path) -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| io::Error::other(error.to_string()))
        .map_err(at(purpose))?;
    Ok(hex::encode(bytes))
}
