//! Finding the config that a command's flags point to.

use std::path::Path;

use crate::{Prism, cli::Project, config::Config, error::Error};

const DEFAULT_CONFIG: &str = "prism.yaml";

impl Project {
    /// The config file, which has to exist.
    pub(super) fn config(&self, prism: &Prism) -> Result<Config, Error> {
        self.load(prism, false)
    }

    /// The same, for a command that can take `--rpc` in its place.
    pub(super) fn config_with_rpc_hint(&self, prism: &Prism) -> Result<Config, Error> {
        self.load(prism, true)
    }

    fn load(&self, prism: &Prism, takes_rpc: bool) -> Result<Config, Error> {
        let usage = |message: &str, hint: &str| {
            Error::Usage(format!("{message}{}", if takes_rpc { hint } else { "" }))
        };
        if !self.has_config() {
            let message = format!(
                "there is no {DEFAULT_CONFIG} here; write one with `prism init`, or give --config FILE"
            );
            return Err(usage(&message, " or --rpc URL"));
        }
        let file = self.config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG));
        if file.to_string_lossy().contains("://") {
            return Err(usage("--config takes a file", "; for an endpoint, use --rpc"));
        }
        prism.load(file, self.database_url.as_deref())
    }

    /// For a command that needs only the database.
    pub(super) fn config_if_any(&self, prism: &Prism) -> Result<Config, Error> {
        if self.has_config() { self.config(prism) } else { self.database_only() }
    }

    pub(super) fn database_only(&self) -> Result<Config, Error> {
        Ok(Config::without_file(self.database_url.as_deref())?)
    }

    pub(super) fn has_config(&self) -> bool {
        self.config.is_some() || Path::new(DEFAULT_CONFIG).exists()
    }
}
