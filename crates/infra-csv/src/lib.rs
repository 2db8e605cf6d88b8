//! A [`Sink`] that appends to CSV files: `<network>/<kind>.csv` and `<network>/invalidations.csv`.

mod file;
mod rows;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use prism_domain::{
    Message,
    ports::{Sink, SinkError},
};
use serde::Deserialize;

/// The keys of a `csv` stream.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CsvOptions {
    /// A folder, relative to the config.
    path: PathBuf,
}

/// Syncs each batch to disk before it acknowledges it.
pub struct CsvSink {
    root: PathBuf,
}

impl CsvSink {
    /// A relative `path` starts from `folder`.
    pub fn new(options: CsvOptions, folder: &Path) -> Self {
        Self { root: folder.join(options.path) }
    }
}

#[async_trait]
impl Sink for CsvSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        let (root, messages) = (self.root.clone(), messages.to_vec());
        let write = move || {
            for (name, rows) in
                rows::by_file(&messages).map_err(|error| SinkError::caused_by(&error))?
            {
                let path = root.join(name);
                file::append(&path, &rows)
                    .map_err(|error| SinkError::new(format!("{}: {error}", path.display())))?;
            }
            Ok(())
        };
        tokio::task::spawn_blocking(write).await.map_err(|error| SinkError::caused_by(&error))?
    }

    /// A file has no limit. This one only bounds memory.
    fn max_message_bytes(&self) -> usize {
        4_000_000
    }

    fn max_batch(&self) -> usize {
        256
    }
}
