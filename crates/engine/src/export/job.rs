//! Writing the files that a range of blocks lacks, with no store.

use std::{ops::Range, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use prism_domain::{
    BlockNumber,
    internal::{BlockSet, BlocksPerFile, ExportError, Lake, LakeError, LakeFolder, Shard, Table},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    ChainFiles,
    chain_files::Drafts,
    retry::{Retries, with_retries},
};

const FILES_AT_ONCE: usize = 4;

/// One shard's part of some files.
pub struct ExportJob {
    files: ChainFiles,
    size: BlocksPerFile,
    shard: Shard,
    /// Each table, and the blocks for which it has no file.
    lacking: Vec<(Arc<Table>, BlockSet)>,
    /// How many of the shard's files are there already.
    pub skipped: u64,
}

impl ExportJob {
    /// `tables` come with the blocks that they are to have files for.
    pub async fn plan(
        files: ChainFiles,
        lake: &dyn Lake,
        tables: Vec<(Arc<Table>, BlockSet)>,
        size: BlocksPerFile,
        shard: Shard,
    ) -> Result<Self, ExportError> {
        let mut job = Self { files, size, shard, lacking: Vec::new(), skipped: 0 };
        for (table, wanted) in tables {
            let folder = LakeFolder::new(&table, job.files.chain_id());
            let lacking =
                wanted.without(&with_retries(async || lake.list(&folder, size).await).await?);
            job.skipped += job.ranges_of(&wanted.without(&lacking)).count() as u64;
            job.lacking.push((table, lacking));
        }
        Ok(job)
    }

    fn ranges_of(&self, blocks: &BlockSet) -> impl Iterator<Item = Range<BlockNumber>> + use<> {
        let shard = self.shard;
        self.size.split(blocks).filter(move |range| shard.has(range))
    }

    fn lacking_anywhere(&self) -> BlockSet {
        self.lacking.iter().flat_map(|(_, blocks)| blocks.ranges()).cloned().collect()
    }

    /// How many blocks it has to read.
    pub fn blocks(&self) -> u64 {
        self.ranges_of(&self.lacking_anywhere()).count() as u64 * self.size.get()
    }

    /// Returns how many files it wrote. `on_progress` is told how many of its blocks are read.
    pub async fn run(mut self, on_progress: &mut dyn FnMut(u64)) -> Result<usize, ExportError> {
        let (all, mut written) = (self.lacking_anywhere(), 0);
        let mut publishing = AbortOnDropHandle::new(tokio::spawn(publish(Drafts::new())));
        let crashed = |panic: tokio::task::JoinError| LakeError::Refused(panic.to_string());
        for (blocks, done) in self.ranges_of(&all).zip((0..).step_by(self.size.get() as usize)) {
            let lacking = self.lacking.iter().filter(|(_, it)| it.contains(blocks.start));
            let tables = Vec::from_iter(lacking.map(|(table, _)| table.clone()));
            let run = all.run_with(blocks.start).filter(|_| self.shard == Shard::WHOLE);
            let mut tell = |block| on_progress(done + block + 1 - blocks.start);
            let drafts =
                self.files.draft(&tables, &blocks, run.unwrap_or(&blocks).end, &mut tell).await;
            // What was read before a failure is sound.
            (&mut publishing).await.map_err(crashed)??;
            publishing = AbortOnDropHandle::new(tokio::spawn(publish(drafts?)));
            written += tables.len();
        }
        publishing.await.map_err(crashed)?.map(|()| written)
    }
}

async fn publish(drafts: Drafts) -> Result<(), ExportError> {
    let uploads = Vec::from_iter(drafts.into_values().map(|mut draft| async move {
        let mut retries = Retries::default();
        while let Err(error) = draft.publish().await {
            retries.after(error).await?;
        }
        Ok(())
    }));
    stream::iter(uploads).buffer_unordered(FILES_AT_ONCE).try_collect().await
}
