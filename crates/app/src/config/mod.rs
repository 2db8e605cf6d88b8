//! `prism.yaml`, read and checked.

mod abi;
mod choices;
mod contract;
#[cfg(test)]
mod contract_tests;
mod derived;
mod export;
mod files;
mod filter;
mod network;
mod schema;
mod sinks;
mod stream;
#[cfg(test)]
mod tests;
mod values;
mod yaml;

use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use contract::ContractSection;
pub(crate) use export::Export;
pub(crate) use network::Network;
use network::NetworkSection;
use prism_domain::{
    Name, SecretUrl,
    internal::{DerivedSpec, Duty, Readers, Table, suggest},
};
pub(crate) use schema::json_schema;
use schemars::JsonSchema;
use serde::Deserialize;
pub use sinks::SinkContext;
pub(crate) use sinks::SinkTypes;
pub(crate) use stream::Stream;
use values::{BadValue, ListenAddress, Parsed};
pub(crate) use values::{
    DatabaseUrl, FileLength, HttpUrl, IndexEntry, Number, StartRule, WrittenAddress,
};
pub(crate) use yaml::Digest;
use yaml::{Mistake, Node, Variables};

const DATABASE_URL: &str = "DATABASE_URL";
const API_LISTEN: &str = "PRISM_API_LISTEN";

#[derive(Debug, Clone)]
pub(crate) struct Config {
    /// The folder that paths are relative to.
    pub folder: PathBuf,
    /// `None` asks for a private PostgreSQL.
    pub database_url: Option<SecretUrl>,
    pub schema: String,
    pub networks: Vec<Network>,
    /// `None` where there is no file, and so no word on those that are stored.
    pub tables: Option<Vec<DerivedSpec>>,
    pub streams: Vec<Stream>,
    pub exports: Vec<Export>,
    pub on_reorg: OnReorg,
    pub api: ApiSection,
}

/// A file can't be used. The message gives its name and, where it can, the line and the key.
#[derive(Debug, thiserror::Error)]
pub(crate) struct ConfigError {
    origin: String,
    mistake: Mistake,
}

impl ConfigError {
    fn in_file(path: &Path, message: String) -> Self {
        Self { origin: path.display().to_string(), mistake: serde::de::Error::custom(message) }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Mistake { line, key, message } = &self.mistake;
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let key = if key.is_empty() { String::new() } else { format!(" {key}:") };
        write!(f, "{}{line}:{key} {message}", self.origin)
    }
}

/// A value that has the right type, and still can't be used.
#[derive(Debug)]
pub(crate) struct Invalid {
    key: String,
    pub message: String,
}

impl Invalid {
    fn new(key: &str, message: impl Into<String>) -> Self {
        Self { key: key.to_owned(), message: message.into() }
    }

    fn within(self, list: &str, index: usize) -> Self {
        Self { key: format!("{list}[{index}].{}", self.key), ..self }
    }
}

/// prism's config.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    #[serde(default)]
    database: DatabaseSection,
    /// The chains to follow.
    networks: Vec<NetworkSection>,
    /// The contracts whose events get tables.
    #[serde(default)]
    contracts: Vec<ContractSection>,
    /// Tables that are derived from the others by a query.
    #[serde(default)]
    tables: Vec<derived::TableSection>,
    /// Where messages go.
    #[serde(default, rename = "streams")]
    #[schemars(with = "Vec<stream::StreamSection>")]
    _streams: Vec<serde::de::IgnoredAny>,
    /// Where Parquet files go.
    #[serde(default)]
    exports: Vec<export::ExportSection>,
    #[serde(default)]
    on_reorg: OnReorg,
    #[serde(default)]
    api: ApiSection,
}

/// The read API, the metrics and the status page.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApiSection {
    /// Absent: `PRISM_API_LISTEN`, or 127.0.0.1:3000, or a free port if that is taken.
    pub listen: Option<Parsed<ListenAddress>>,
    /// When set, a bearer token guards everything but /health and /ready.
    #[schemars(with = "Option<String>")]
    pub token: Option<prism_domain::Secret>,
    /// The origins whose pages may call, such as https://app.example, or "*" for all.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub cors: Vec<Parsed<prism_infra_http::AllowedOrigin>>,
}

/// What to run after a rollback, before indexing resumes.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OnReorg {
    /// A program and its arguments. It gets the reorg message on standard input.
    #[serde(default)]
    pub command: Vec<String>,
    /// How long each callback may take. Absent: 30000.
    timeout_ms: Option<std::num::NonZeroU32>,
}

impl OnReorg {
    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.map_or(30_000, |ms| ms.get().into()))
    }
}

/// Where the data is kept.
#[derive(Deserialize, Default, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DatabaseSection {
    /// Absent: `DATABASE_URL`, or else a private PostgreSQL.
    url: Option<Parsed<DatabaseUrl>>,
    /// The schema for prism's tables. Absent: `public`.
    schema: Option<String>,
}

impl Config {
    /// Reads `file`. A `database_url` from the command line overrides any other.
    pub(crate) fn load(
        file: &Path,
        database_url: Option<&str>,
        sinks: &SinkTypes,
    ) -> Result<Self, ConfigError> {
        let folder = file.parent().unwrap_or(Path::new(""));
        let mut variables = files::variables(folder)?;
        variables.extend(database_url.map(|url| (DATABASE_URL.to_owned(), url.to_owned())));
        let mut config = Self::parse(&files::read_text(file)?, folder, &variables, sinks)
            .map_err(|mistake| ConfigError { origin: file.display().to_string(), mistake })?;
        if database_url.is_some() || config.database_url.is_none() {
            config.database_url = ambient_url(&variables, database_url)?;
        }
        if config.api.listen.is_none() {
            config.api.listen = ambient(&variables, API_LISTEN)?.map(Parsed);
        }
        Ok(config)
    }

    /// The config of a run with no file: a database, and no networks yet.
    pub(crate) fn without_file(database_url: Option<&str>) -> Result<Self, ConfigError> {
        let (variables, mut config) =
            (files::variables(Path::new(""))?, Self::empty(Path::new("")));
        config.database_url = ambient_url(&variables, database_url)?;
        config.api.listen = ambient(&variables, API_LISTEN)?.map(Parsed);
        Ok(config)
    }

    /// For a config that is made up, and that no `.env` belongs to.
    pub(crate) fn listen_as_the_environment_says(&mut self) -> Result<(), ConfigError> {
        let variables = std::env::var(API_LISTEN).map(|value| (API_LISTEN.to_owned(), value));
        self.api.listen = ambient(&variables.into_iter().collect(), API_LISTEN)?.map(Parsed);
        Ok(())
    }

    /// All that an instance with it may do.
    pub(crate) fn duties(&self) -> BTreeSet<Duty> {
        let of_network = |Network { settings, .. }: &Network| {
            let (network, Readers { streams, exports }) =
                (settings.name.clone(), self.readers(&settings.name));
            let streams = streams.into_iter().chain(exports.into_keys()).map(Some).chain([None]);
            streams.map(move |stream| Duty { network: network.clone(), stream })
        };
        self.networks.iter().flat_map(of_network).collect()
    }

    pub(crate) fn readers(&self, network: &Name) -> Readers {
        let streams =
            self.streams.iter().filter(|it| it.subscriptions.iter().any(|it| it.0 == *network));
        let exports = self.exports.iter().filter(|it| it.networks.contains(network));
        Readers {
            streams: streams.map(|it| it.name.clone()).collect(),
            exports: exports
                .map(|it| (it.name.clone(), (it.target.clone(), it.lake.clone())))
                .collect(),
        }
    }

    pub(crate) fn empty(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            database_url: None,
            schema: "public".into(),
            networks: Vec::new(),
            tables: None,
            streams: Vec::new(),
            exports: Vec::new(),
            on_reorg: OnReorg::default(),
            api: ApiSection::default(),
        }
    }

    /// The built-in tables and the events' tables of all its networks.
    pub(crate) fn catalog(&self) -> Vec<Arc<Table>> {
        let of_network = |it: &Network| {
            Vec::from_iter(
                it.index.tables().cloned().chain(it.contracts.iter().flat_map(|it| it.tables())),
            )
        };
        self.networks.iter().flat_map(of_network).collect()
    }

    pub(crate) fn parse(
        text: &str,
        folder: &Path,
        variables: &Variables,
        sinks: &SinkTypes,
    ) -> Result<Self, Mistake> {
        let root = Node::parse(text, variables)?;
        let mut file = ConfigFile::deserialize(&root)?;
        let exports = std::mem::take(&mut file.exports);
        let mut config = Self::resolve(file, folder)
            .map_err(|invalid| root.mistake(&invalid.key, invalid.message))?;
        for (network, node) in config.networks.iter_mut().zip(root.list("networks")) {
            network.digest = node.digest();
            network.source_digest = node.without(network::DATA_KEYS).digest();
        }
        for (index, node) in root.list("streams").iter().enumerate() {
            let key = format!("streams[{index}]");
            let stream = Stream::read(node, &config.networks, sinks, folder)
                .map_err(|mistake| mistake.within(&key, node.line()))?;
            if config.streams.iter().any(|other| other.name == stream.name) {
                return Err(root.mistake(
                    &key,
                    format!(
                        "another stream is called `{}`; give each a `name` of its own",
                        stream.name
                    ),
                ));
            }
            config.streams.push(stream);
        }
        for (index, section) in exports.into_iter().enumerate() {
            let export =
                section.resolve(&config, variables).map_err(|it| it.within("exports", index));
            config.exports.push(export.map_err(|it| root.mistake(&it.key, it.message))?);
        }
        Ok(config)
    }

    fn resolve(file: ConfigFile, folder: &Path) -> Result<Self, Invalid> {
        let mut config = Self::empty(folder);
        config.database_url = file.database.url.map(|url| url.0.0);
        config.schema = file.database.schema.unwrap_or(config.schema);
        // Room is left for the suffix of the schema that holds contract events.
        if !(1..=56).contains(&config.schema.len()) || config.schema.contains(char::is_control) {
            return Err(Invalid::new(
                "database.schema",
                "a schema's name is 1 to 56 bytes of plain text",
            ));
        }
        if file.networks.is_empty() {
            return Err(Invalid::new(
                "networks",
                "list at least one network, with its `name` and `rpc`",
            ));
        }
        for (index, section) in file.networks.into_iter().enumerate() {
            let network = section.resolve().map_err(|invalid| invalid.within("networks", index))?;
            if config.networks.iter().any(|other| other.name == network.name) {
                return Err(
                    Invalid::new("name", "another network has this name").within("networks", index)
                );
            }
            config.networks.push(network);
        }
        for (index, section) in file.contracts.into_iter().enumerate() {
            section
                .resolve(&mut config.networks, folder)
                .map_err(|invalid| invalid.within("contracts", index))?;
        }
        config.tables = Some(derived::resolve(file.tables, &config.networks, folder)?);
        (config.on_reorg, config.api) = (file.on_reorg, file.api);
        Ok(config)
    }
}

/// The URL from the command line, or else from `DATABASE_URL`.
fn ambient_url(
    variables: &Variables,
    flag: Option<&str>,
) -> Result<Option<SecretUrl>, ConfigError> {
    let url = match flag {
        Some(text) => Some(parse_from("--database-url", text)?),
        None => ambient(variables, DATABASE_URL)?,
    };
    Ok(url.map(|DatabaseUrl(url)| url))
}

/// A variable's value, unless it is unset or empty.
fn ambient<T: FromStr<Err = BadValue>>(
    variables: &Variables,
    name: &str,
) -> Result<Option<T>, ConfigError> {
    let text = variables.get(name).map(|text| text.trim()).filter(|text| !text.is_empty());
    text.map(|text| parse_from(name, text)).transpose()
}

fn parse_from<T: FromStr<Err = BadValue>>(origin: &str, text: &str) -> Result<T, ConfigError> {
    text.parse().map_err(|BadValue(message)| ConfigError::in_file(Path::new(origin), message))
}

fn find_network(networks: &[Network], name: &str) -> Result<usize, String> {
    let names: Vec<_> = networks.iter().map(|network| network.name.as_str()).collect();
    names
        .iter()
        .position(|known| *known == name)
        .ok_or_else(|| format!("no network has this name; {}", suggest(name, &names)))
}
