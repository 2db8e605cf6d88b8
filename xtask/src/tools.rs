//! Finding or installing the programs that tests and benchmarks need.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::shell::{Error, Result, run, target_dir};

/// Where a program comes from.
#[derive(Clone, Copy)]
enum Origin {
    /// A Debian package, installed for the whole system.
    Apt(&'static str),
    /// npm packages, with spaces between them. They go under `target/tools`.
    Npm(&'static str),
    /// A PyPI package, in a virtual environment under `target/tools`.
    Pip(&'static str),
    /// A conda-forge package, in an environment under `target/tools`. It needs micromamba.
    Conda(&'static str),
    /// An npm package, in an environment of its own with this conda-forge package of Node.js.
    NpmOn { package: &'static str, node: &'static str },
}

/// A program, by the name that it has on the PATH.
#[derive(Clone, Copy)]
pub(crate) struct Tool(&'static str, Origin);

pub(crate) const POSTGRES: Tool = Tool("initdb", Origin::Apt("postgresql"));
pub(crate) const HELM: Tool = Tool("helm", Origin::Conda("kubernetes-helm"));
pub(crate) const HARDHAT: Tool =
    Tool("hardhat", Origin::NpmOn { package: "hardhat@3.18.0", node: "nodejs=22" });
pub(crate) const SEAWEEDFS: Tool = Tool("weed", Origin::Conda("seaweedfs"));
const NPM: Tool = Tool("npm", Origin::Apt("npm"));

pub(crate) const FOR_TESTS: &[Tool] = &[
    POSTGRES,
    Tool("anvil", Origin::Npm("@foundry-rs/anvil@1.7.1")),
    Tool("cast", Origin::Npm("@foundry-rs/cast@1.7.1")),
    Tool("curl", Origin::Apt("curl")),
    Tool(
        "graphql-codegen",
        Origin::Npm("@graphql-codegen/cli@6.3.1 graphql@16.16.0 graphql-request@7.4.0"),
    ),
    Tool("pgbouncer", Origin::Apt("pgbouncer")),
    Tool("redis-server", Origin::Apt("redis-server")),
    Tool("rabbitmq-server", Origin::Apt("rabbitmq-server")),
    Tool("moto_server", Origin::Pip("moto[server]==5.2.7")),
    Tool("schemathesis", Origin::Pip("schemathesis==4.32.5")),
    Tool("duckdb", Origin::Pip("duckdb-cli==2.0.1")),
    Tool("chdb", Origin::Pip("chdb==4.6.0")),
    Tool("promtool", Origin::Apt("prometheus")),
    Tool("chromedriver", Origin::Apt("chromium-driver")),
];

fn home() -> PathBuf {
    target_dir().join("tools")
}

/// The PATH, and then the folders that installers keep off it.
pub(crate) fn search_path() -> OsString {
    let bins_under = |parent: &Path| {
        let mut bins: Vec<_> = fs::read_dir(parent)
            .into_iter()
            .flatten()
            .flatten()
            .map(|child| child.path().join("bin"))
            .collect();
        bins.sort_by(|a, b| b.cmp(a));
        bins
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path)
        .chain(bins_under(Path::new("/usr/lib/postgresql")))
        .chain(bins_under(&home().join("node_modules/@foundry-rs")))
        .chain(bins_under(&home()))
        .chain([home().join("node_modules/.bin"), "/usr/sbin".into()]);
    env::join_paths(folders).unwrap_or(path.clone())
}

impl Tool {
    fn is_present(self) -> bool {
        which::which_in(self.0, Some(search_path()), ".").is_ok()
    }

    pub(crate) fn ensure(self) -> Result {
        if self.is_present() {
            return Ok(());
        }
        fs::create_dir_all(home())?;
        match self.1 {
            Origin::Apt(package) => {
                apt_install(package, self.0)?;
            }
            Origin::Pip(package) => install_python_package(package)?,
            Origin::Conda(package) => drop(self.conda_environment(package)?),
            Origin::NpmOn { package, node } => {
                let environment = self.conda_environment(node)?;
                eprintln!("installing {package} with npm, into {}", environment.display());
                run(Command::new(environment.join("bin/node"))
                    .arg(environment.join("bin/npm"))
                    .args(["install", "--global", "--no-audit", "--no-fund", package, "--prefix"])
                    .arg(&environment))?;
            }
            Origin::Npm(package) => {
                NPM.ensure()?;
                eprintln!("installing {package} with npm, into {}", home().display());
                run(Command::new("npm")
                    .args(["install", "--no-audit", "--no-fund"])
                    .args(package.split(' '))
                    .arg("--prefix")
                    .arg(home()))?;
            }
        }
        if self.is_present() { Ok(()) } else { Err(Error::Missing(self.0)) }
    }

    fn conda_environment(self, package: &str) -> Result<PathBuf> {
        which::which("micromamba").map_err(|_| Error::Missing(self.0))?;
        let environment = home().join(self.0);
        eprintln!("installing {package} with micromamba, into {}", environment.display());
        run(Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", package, "--prefix"])
            .arg(&environment))?;
        Ok(environment)
    }
}

/// The interpreter that has the packages from PyPI.
pub(crate) fn python() -> PathBuf {
    home().join("python/bin/python")
}

pub(crate) fn install_python_package(package: &str) -> Result {
    let environment = home().join("python");
    let create = || run(Command::new("python3").args(["-m", "venv"]).arg(&environment));
    create().or_else(|_| apt_install("python3-venv", "python3").and_then(|()| create()))?;
    eprintln!("installing {package} with pip, into {}", environment.display());
    run(Command::new(python()).args(["-m", "pip", "install", "--quiet", package]))
}

fn apt_install(package: &str, program: &'static str) -> Result {
    which::which("apt-get").map_err(|_| Error::Missing(program))?;
    eprintln!("installing {package} with apt-get, for {program}");
    run(as_root().args(["apt-get", "update", "-qq"]))?;
    run(as_root().args(["apt-get", "install", "-qqy", "--no-install-recommends", package]))
}

fn as_root() -> Command {
    let mut command = Command::new(if nix::unistd::geteuid().is_root() { "env" } else { "sudo" });
    command.arg("DEBIAN_FRONTEND=noninteractive");
    command
}
