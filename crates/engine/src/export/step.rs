//! One step of one export on one network: publish, then record.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use prism_domain::{
    Name, Position,
    internal::{
        ExportError, ExportPlan, ExportState, ExportTarget, Exports, Lake, LakeFile, Table,
    },
};
use tokio::time::Instant;

const FILES_IN_A_STEP: usize = 32;
const FILES_AT_ONCE: usize = 2;
/// A file that somebody has removed is missed within this time.
const LISTING_LIFETIME: Duration = Duration::from_secs(3_600);

/// Keeps a lake equal to the final blocks of one network's tables.
pub(super) struct Exporter {
    name: Name,
    target: ExportTarget,
    exports: Arc<dyn Exports>,
    lake: Arc<dyn Lake>,
    /// The turn of the ledger that is known to agree with the lake, and when that was listed. Any
    /// other is from another owner, or from a backup.
    listed: Option<(u64, Instant)>,
}

impl Exporter {
    pub(super) fn new(
        name: Name,
        target: ExportTarget,
        exports: Arc<dyn Exports>,
        lake: Arc<dyn Lake>,
    ) -> Self {
        Self { name, target, exports, lake, listed: None }
    }

    /// Removes the files that are void, and writes some that are due. Returns how many it wrote.
    /// Safe to drop at any point.
    pub(super) async fn step(&mut self) -> Result<usize, ExportError> {
        let state = self.exports.state(&self.name).await?;
        let mut plan = state.plan(&self.target);
        let listed = self.listed.take().filter(|it| it.0 == state.turn);
        let listed = listed.map(|it| it.1).filter(|at| at.elapsed() < LISTING_LIFETIME);
        let is_new = |it: &_| state.ledger.as_ref().is_none_or(|was| !was.has(it));
        let mut has_listed = false;
        for extent in plan.extents.iter().filter(|it| listed.is_none() || is_new(&it.folder)) {
            let files = self.lake.list(&extent.folder, self.target.blocks_per_file).await?;
            plan.ledger.forget_unlisted(extent, &files);
            has_listed = true;
        }
        // The ledger doesn't know of a file that was published just before a crash.
        for (folder, void) in &plan.void {
            let size = self.target.blocks_per_file;
            let files = self.lake.list(folder, size).await?;
            for blocks in size.split(&files.without(&files.without(void))) {
                self.lake.remove(&folder.file(blocks)).await?;
            }
        }

        let position = state.coverage.network.position;
        let due = plan.due(FILES_IN_A_STEP).into_iter().map(|(it, file)| (it.table.clone(), file));
        let writes = Vec::from_iter(due.map(|(table, file)| self.write(table, file, &position)));
        let (mut writes, mut outcome) = (stream::iter(writes).buffered(FILES_AT_ONCE), Ok(0));
        while let Ok(count) = outcome
            && let Some(written) = writes.next().await
        {
            outcome = written.map(|file| plan.ledger.add(&file)).map(|()| count + 1);
        }
        drop(writes);
        // A step that follows a failure has listed the lake, and its record clears the failure.
        let turn = self.record(&state, &plan, has_listed && outcome.is_ok()).await?;
        self.listed = outcome.is_ok().then(|| (turn, listed.unwrap_or_else(Instant::now)));
        outcome
    }

    async fn write(
        &self,
        table: Arc<Table>,
        file: LakeFile,
        position: &Position,
    ) -> Result<LakeFile, ExportError> {
        let mut draft = self.lake.draft(&table, file.clone());
        self.exports.copy(&table, file.blocks.clone(), position, &mut *draft).await?;
        draft.publish().await?;
        Ok(file)
    }

    /// Returns the ledger's turn.
    async fn record(
        &self,
        state: &ExportState,
        plan: &ExportPlan,
        even_if_unchanged: bool,
    ) -> Result<u64, ExportError> {
        if state.ledger.as_ref() == Some(&plan.ledger) && !even_if_unchanged {
            return Ok(state.turn);
        }
        self.exports.record(&self.name, state.turn, plan).await?;
        Ok(state.turn + 1)
    }
}
