//! A lake in a bucket.

use std::{collections::HashMap, fs::File, sync::Arc};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, buffered::BufWriter,
    path::Path, prefix::PrefixStore,
};
use prism_domain::{Secret, internal::LakeError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::storage::{Storage, temporary_file_failed};

/// The variables that a server may repeat in an error.
const SECRETS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// A larger file goes up in parts of this size.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 2;

pub(crate) struct Bucket {
    store: Arc<dyn ObjectStore>,
    /// As a URL.
    name: String,
    secrets: Vec<Secret>,
}

impl Bucket {
    /// `place` is the bucket's name, and any prefix after a `/`.
    pub(crate) fn new(place: &str, variables: &HashMap<String, String>) -> Result<Self, LakeError> {
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_plain = |it: char| it.is_ascii_alphanumeric() || ".-_".contains(it);
        let is_named = !bucket.is_empty() && bucket.chars().all(is_plain);
        let Some(prefix) =
            Path::parse(prefix).ok().filter(|_| is_named && !place.contains(['?', '@']))
        else {
            let why =
                "expected s3://bucket/prefix; the keys and the endpoint go in `AWS_` variables";
            return Err(LakeError::Refused(why.into()));
        };
        // prism has retries of its own, and says why it waits.
        let retry = RetryConfig { max_retries: 2, ..<_>::default() };
        let mut builder = AmazonS3Builder::new().with_retry(retry).with_allow_http(true);
        let settings = variables.iter().map(|(name, value)| (name, value.trim()));
        for (name, value) in settings.filter(|it| it.0.starts_with("AWS_") && !it.1.is_empty()) {
            let is_bare_url =
                |url: url::Url| url.scheme().starts_with("http") && url.password().is_none();
            if name.starts_with("AWS_ENDPOINT") && !value.parse().is_ok_and(is_bare_url) {
                let why = format!(
                    "{name} has to be a URL with no password, such as http://localhost:8333"
                );
                return Err(LakeError::Refused(why));
            }
            if let Ok(key) = name.to_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        let secrets = SECRETS.iter().filter_map(|name| variables.get(*name)).map(Secret::new);
        let store = builder.with_bucket_name(bucket).build();
        let store = store.map_err(|error| LakeError::Refused(error.to_string()))?;
        Ok(Self {
            store: Arc::new(PrefixStore::new(store, prefix)),
            name: format!("s3://{place}"),
            secrets: secrets.collect(),
        })
    }

    fn failed(&self, error: impl std::error::Error) -> LakeError {
        let causes = std::iter::successors(error.source(), |it| it.source());
        let (message, cause) = (error.to_string(), causes.last().map(ToString::to_string));
        let cause = cause.filter(|it| !message.contains(it)).map(|it| format!(": {it}"));
        let message = format!("{}: {message}{}", self.name, cause.unwrap_or_default());
        let message = self.secrets.iter().fold(message, |text, secret| secret.redact(&text));
        LakeError::Unavailable(Vec::from_iter(message.split_whitespace()).join(" "))
    }
}

#[async_trait]
impl Storage for Bucket {
    fn place(&self) -> String {
        self.name.trim_end_matches('/').to_owned()
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>, LakeError> {
        let listing = self.store.list_with_delimiter(Some(&folder.into())).await;
        let objects = listing.map_err(|error| self.failed(error))?.objects;
        Ok(objects.iter().filter_map(|it| it.location.filename()).map(str::to_owned).collect())
    }

    async fn put(&self, path: &str, content: File) -> Result<(), LakeError> {
        let upload = BufWriter::with_capacity(self.store.clone(), path.into(), PART_BYTES);
        let mut upload = upload.with_max_concurrency(PARTS_AT_ONCE);
        let mut content = tokio::fs::File::from_std(content);
        loop {
            let mut piece = Vec::new();
            let read = (&mut content).take(1 << 20).read_to_end(&mut piece).await;
            if read.map_err(temporary_file_failed)? == 0 {
                return upload.shutdown().await.map_err(|error| self.failed(error));
            }
            if let Err(error) = upload.put(piece.into()).await {
                // The parts would be kept, and paid for.
                let _ = upload.abort().await;
                return Err(self.failed(error));
            }
        }
    }

    async fn get(&self, path: &str) -> Result<Option<File>, LakeError> {
        let mut pieces = match self.store.get(&path.into()).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            outcome => outcome.map_err(|error| self.failed(error))?.into_stream(),
        };
        let copy = tempfile::tempfile().map_err(temporary_file_failed)?;
        let mut copy = tokio::fs::File::from_std(copy);
        while let Some(piece) = pieces.try_next().await.map_err(|error| self.failed(error))? {
            copy.write_all(&piece).await.map_err(temporary_file_failed)?;
        }
        copy.flush().await.map_err(temporary_file_failed)?;
        Ok(Some(copy.into_std().await))
    }

    async fn remove(&self, path: &str) -> Result<(), LakeError> {
        match self.store.delete(&path.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(|error| self.failed(error)),
        }
    }
}
