//! What a folder and a bucket have in common.

use std::{fmt::Display, fs::File};

use async_trait::async_trait;
use prism_domain::internal::LakeError;

/// Paths are relative to the lake, with `/` between their parts.
#[async_trait]
pub(crate) trait Storage: Send + Sync {
    /// As a path or a URL, in one spelling.
    fn place(&self) -> String;

    /// The names in `folder`, which needn't exist.
    async fn list(&self, folder: &str) -> Result<Vec<String>, LakeError>;

    /// The file appears whole or not at all. `content` is at its start.
    async fn put(&self, path: &str, content: File) -> Result<(), LakeError>;

    async fn get(&self, path: &str) -> Result<Option<File>, LakeError>;

    async fn remove(&self, path: &str) -> Result<(), LakeError>;
}

pub(crate) fn temporary_file_failed(error: impl Display) -> LakeError {
    let folder = std::env::temp_dir();
    LakeError::Unavailable(format!("a temporary file in {} failed: {error}", folder.display()))
}

/// Runs work on files, or on a file's bytes, where it holds up no task.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, LakeError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|panic| LakeError::Unavailable(panic.to_string()))
}
