//! prism's tables as Parquet files, in a folder or on S3.
//!
//! Only `prism-app` uses this crate's items, and they may change.
#![doc(hidden)]

mod columns;
mod draft;
mod folder;
mod read;
mod s3;
mod storage;

use std::{collections::HashMap, path::Path, sync::Arc};

use async_trait::async_trait;
use prism_domain::{
    BlockHash, BlockRef,
    internal::{BlockSet, BlocksPerFile, Draft, Lake, LakeError, LakeFile, LakeFolder, Table},
};

use self::{
    draft::ParquetDraft,
    folder::Folder,
    s3::Bucket,
    storage::{Storage, blocking},
};

pub struct ParquetLake(Arc<dyn Storage>);

impl ParquetLake {
    /// `url` is `s3://bucket/prefix`, or a folder that is relative to `base`. The `AWS_` ones among
    /// `variables` say how S3 is reached. It makes no request.
    pub fn open(
        url: &str,
        base: &Path,
        variables: &HashMap<String, String>,
    ) -> Result<Self, LakeError> {
        let refused = |why: &str| Err(LakeError::Refused(why.into()));
        let folder = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                return Ok(Self(Arc::new(Bucket::new(rest, variables)?)));
            }
            Some(("file", _)) => url::Url::parse(url).ok().and_then(|it| it.to_file_path().ok()),
            None if url.starts_with("~/") => return refused("write the folder without `~`"),
            None if !url.is_empty() && !url.starts_with("s3:") => Some(base.join(url)),
            _ => None,
        };
        match folder {
            Some(folder) => Ok(Self(Arc::new(Folder(folder)))),
            None => refused("expected a folder, or s3://bucket/prefix"),
        }
    }
}

#[async_trait]
impl Lake for ParquetLake {
    fn place(&self) -> String {
        self.0.place()
    }

    async fn list(&self, folder: &LakeFolder, size: BlocksPerFile) -> Result<BlockSet, LakeError> {
        let blocks = |name: &String| {
            let advice = match folder.named(name).map(|file| file.blocks) {
                Some(it) if it == size.around(it.start..it.start + 1) => return Ok(it),
                Some(it) if it.end - it.start != size.get() => {
                    format!(
                        "set the blocks per file to {}, or use another place",
                        it.end - it.start
                    )
                }
                _ => "move it away".into(),
            };
            let (name, what) = (name.escape_debug(), "and readers would count its rows too");
            Err(LakeError::Refused(format!(
                "{folder}/{name} is no file of {size} blocks, {what}; {advice}"
            )))
        };
        let names = self.0.list(&folder.to_string()).await?;
        names
            .iter()
            .filter(|it| it.ends_with(".parquet") && !it.starts_with('.'))
            .map(blocks)
            .collect()
    }

    fn draft(&self, table: &Arc<Table>, file: LakeFile) -> Box<dyn Draft> {
        Box::new(ParquetDraft::new(self.0.clone(), table.clone(), file))
    }

    async fn remove(&self, file: &LakeFile) -> Result<(), LakeError> {
        self.0.remove(&file.to_string()).await
    }

    async fn links(
        &self,
        file: &LakeFile,
    ) -> Result<Option<Vec<(BlockRef, BlockHash)>>, LakeError> {
        let Some(content) = self.0.get(&file.to_string()).await? else { return Ok(None) };
        Ok(blocking(|| read::links(content)).await.ok().flatten())
    }
}
