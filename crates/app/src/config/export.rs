//! An entry of `exports`.

use std::{fmt, path::Path, sync::Arc};

use prism_domain::{
    Name,
    internal::{ExportTarget, Lake, LakeError},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Config, ConfigError, Invalid, files, find_network,
    values::{FileLength, Parsed},
    yaml::Variables,
};

#[derive(Clone)]
pub(crate) struct Export {
    pub name: Name,
    pub target: ExportTarget,
    pub networks: Vec<Name>,
    pub lake: Arc<dyn Lake>,
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A place for Parquet files of the final blocks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExportSection {
    /// Its name in commands, and the key of its cursors.
    name: Parsed<Name>,
    /// A folder, or s3://bucket/prefix.
    url: String,
    /// Absent: 1000.
    blocks_per_file: Option<Parsed<FileLength>>,
    /// Absent means all.
    networks: Option<Vec<String>>,
}

#[cfg(feature = "lake")]
fn open(url: &str, folder: &Path, variables: &Variables) -> Result<Arc<dyn Lake>, LakeError> {
    Ok(Arc::new(prism_infra_lake::ParquetLake::open(url.trim(), folder, variables)?))
}

#[cfg(not(feature = "lake"))]
fn open(_: &str, _: &Path, _: &Variables) -> Result<Arc<dyn Lake>, LakeError> {
    Err(LakeError::Refused("this prism can't export; build it with the feature `lake`".into()))
}

impl ExportSection {
    /// `config` has its networks and streams.
    pub(super) fn resolve(self, config: &Config, variables: &Variables) -> Result<Export, Invalid> {
        let name = self.name.0;
        // They share the names of leases.
        let mut taken = config
            .streams
            .iter()
            .map(|it| &it.name)
            .chain(config.exports.iter().map(|it| &it.name));
        if taken.any(|other| *other == name) {
            return Err(Invalid::new("name", "a stream or an export has this name already"));
        }
        let mut networks = Vec::from_iter(config.networks.iter().map(|it| it.name.clone()));
        if let Some(names) = self.networks {
            for name in &names {
                find_network(&config.networks, name)
                    .map_err(|why| Invalid::new("networks", why))?;
            }
            networks.retain(|it| names.iter().any(|name| name == it.as_str()));
        }
        if networks.is_empty() {
            return Err(Invalid::new(
                "networks",
                "list at least one, or leave the key out for all",
            ));
        }
        let lake = open(&self.url, &config.folder, variables)
            .map_err(|why| Invalid::new("url", why.to_string()))?;
        let url = self.url.trim().trim_end_matches('/').to_owned();
        let is_rival = |it: &&Export| {
            it.lake.place() == lake.place() && it.networks.iter().any(|it| networks.contains(it))
        };
        if let Some(other) = config.exports.iter().find(is_rival) {
            return Err(Invalid::new(
                "url",
                format!("export `{}` writes there already", other.name),
            ));
        }
        let blocks_per_file = self.blocks_per_file.map(|it| it.0.0).unwrap_or_default();
        Ok(Export { name, target: ExportTarget { url, blocks_per_file }, networks, lake })
    }
}

impl Config {
    /// The lake that `--out` names. A folder is relative to the working directory.
    pub(crate) fn lake_at(&self, url: &str) -> Result<Arc<dyn Lake>, ConfigError> {
        let lake = open(url, Path::new(""), &files::variables(&self.folder)?);
        lake.map_err(|why| ConfigError::in_file(Path::new("--out"), why.to_string()))
    }
}
