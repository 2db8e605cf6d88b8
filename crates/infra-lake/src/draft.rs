//! Making one file, in a temporary one, so that its size costs no memory.

use std::{fs::File, io::Seek, sync::Arc};

use async_trait::async_trait;
use parquet::{arrow::ArrowWriter, errors::ParquetError};
use prism_domain::internal::{DatedRow, Draft, Flaw, LakeError, LakeFile, Table};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{
    columns, read,
    storage::{Storage, blocking, temporary_file_failed},
};

/// Rows are encoded once they have this weight.
const BATCH_BYTES: usize = 1 << 20;

type Writer = ArrowWriter<File>;

enum Stage {
    /// A network may have thousands of tables with few rows, so none has a file before it must.
    Unopened,
    Encoding(JoinHandle<Result<Writer, ParquetError>>),
    Finished(File),
    /// It has failed, or was interrupted.
    Spoilt,
}

pub(crate) struct ParquetDraft {
    storage: Arc<dyn Storage>,
    table: Arc<Table>,
    file: LakeFile,
    rows: Vec<DatedRow>,
    weight: usize,
    stage: Stage,
}

impl ParquetDraft {
    pub(crate) fn new(storage: Arc<dyn Storage>, table: Arc<Table>, file: LakeFile) -> Self {
        Self { storage, table, file, rows: Vec::new(), weight: 0, stage: Stage::Unopened }
    }

    /// Waits for the batch before, and gives the work of adding the waiting rows to the file.
    async fn next_batch(
        &mut self,
    ) -> Result<impl FnOnce() -> Result<Writer, ParquetError> + use<>, LakeError> {
        let writer = match std::mem::replace(&mut self.stage, Stage::Spoilt) {
            Stage::Unopened => None,
            Stage::Encoding(task) => {
                Some(task.await.map_err(temporary_file_failed)?.map_err(temporary_file_failed)?)
            }
            Stage::Finished(_) | Stage::Spoilt => {
                return Err(LakeError::Refused(format!("{} could not be made", self.file)));
            }
        };
        let (table, rows) = (self.table.clone(), std::mem::take(&mut self.rows));
        self.weight = 0;
        Ok(move || {
            let batch = columns::batch(&table, &rows)?;
            let mut writer = match writer {
                Some(writer) => writer,
                None => {
                    let properties = Some(columns::properties(&table));
                    ArrowWriter::try_new(tempfile::tempfile()?, batch.schema(), properties)?
                }
            };
            writer.write(&batch).map(|()| writer)
        })
    }

    /// The finished file, at its start.
    async fn content(&mut self) -> Result<File, LakeError> {
        loop {
            if let Stage::Finished(file) = &mut self.stage {
                return file
                    .rewind()
                    .and_then(|()| file.try_clone())
                    .map_err(temporary_file_failed);
            }
            let encode = self.next_batch().await?;
            let file = blocking(|| encode()?.into_inner()).await?;
            self.stage = Stage::Finished(file.map_err(temporary_file_failed)?);
        }
    }
}

#[async_trait]
impl Draft for ParquetDraft {
    async fn append(&mut self, rows: Vec<DatedRow>) -> Result<(), LakeError> {
        for row in rows {
            self.weight += row.weight();
            self.rows.push(row);
            if self.weight >= BATCH_BYTES {
                self.stage = Stage::Encoding(spawn_blocking(self.next_batch().await?));
            }
        }
        Ok(())
    }

    async fn publish(&mut self) -> Result<(), LakeError> {
        let content = self.content().await?;
        self.storage.put(&self.file.to_string(), content).await
    }

    async fn compare(&mut self) -> Result<Option<Flaw>, LakeError> {
        let ours = self.content().await?;
        let Some(theirs) = self.storage.get(&self.file.to_string()).await? else {
            return Ok(Some(Flaw::Missing(0)));
        };
        let ours = blocking(|| read::Summary::of(ours)).await?.map_err(temporary_file_failed)?;
        // The reader may panic at a damaged file.
        Ok(match blocking(|| read::Summary::of(theirs)).await {
            Ok(Ok(theirs)) => ours.flaw_of(&theirs),
            Ok(Err(why)) => Some(Flaw::Unreadable(why.to_string())),
            Err(why) => Some(Flaw::Unreadable(why.to_string())),
        })
    }
}
