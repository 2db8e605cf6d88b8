//! Comparing a lake with the store, and with the chain where the store lacks the blocks.

use std::{
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use prism_domain::{
    BlockNumber, BlockRef, ChainId, Name,
    internal::{
        BlockSet, ExportError, ExportPlan, ExportState, ExportTarget, Exports, Flaw, Lake,
        LakeFile, LakeFolder, Origin, Table, table_ranges,
    },
    ports::{ChainSource, StoreError},
};

use super::ChainFiles;
use crate::NetworkSettings;

#[derive(Debug, Default)]
pub struct LakeFindings {
    /// How many files were read.
    pub files: u64,
    /// How many are absent only because the running export has yet to get to them.
    pub pending: u64,
    pub flaws: Vec<(LakeFile, Flaw)>,
}

pub struct LakeAudit<'a> {
    pub name: &'a Name,
    pub target: &'a ExportTarget,
    pub lake: Arc<dyn Lake>,
    pub network: &'a NetworkSettings,
    pub chain_id: ChainId,
    pub source: Arc<dyn ChainSource>,
    /// `None` if no store has the network.
    pub exports: Option<Arc<dyn Exports>>,
    /// Told of the last block that is done, and of the range that it is in.
    pub on_progress: &'a mut dyn FnMut(BlockNumber, &RangeInclusive<BlockNumber>),
}

struct Listing {
    table: Arc<Table>,
    folder: LakeFolder,
    /// The blocks that it can have files for.
    possible: Range<BlockNumber>,
    files: BlockSet,
}

fn hull<'a>(sets: impl Iterator<Item = &'a BlockSet>) -> Range<BlockNumber> {
    let runs = sets.flat_map(BlockSet::ranges).cloned();
    runs.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

impl LakeAudit<'_> {
    /// Audits the files that have any block from `from` to `to`. Where one of those is given, the
    /// files are expected to reach it.
    pub async fn run(
        mut self,
        from: Option<BlockNumber>,
        to: Option<BlockNumber>,
    ) -> Result<LakeFindings, ExportError> {
        let (size, mut listings) = (self.target.blocks_per_file, Vec::new());
        // Before the listing, so that no file that is written meanwhile counts as missing.
        let state = self.state().await?;
        let plan = state.as_ref().filter(|it| it.ledger.is_some()).map(|it| it.plan(self.target));
        for (table, possible) in table_ranges(&self.network.index, &self.network.contracts, 0, size)
        {
            let folder = LakeFolder::new(&table, self.chain_id);
            let files = self.lake.list(&folder, size).await?;
            listings.push(Listing { table, folder, possible, files });
        }
        let mut findings = LakeFindings::default();
        let blocks = size.around(from.unwrap_or(0)..to.map_or(u64::MAX, |to| to + 1));
        let (asked, start) = (
            (from.map(|it| size.round_up(it)), to.map(|it| size.round_down(it + 1))),
            self.start(&listings, state.as_ref()),
        );
        for listing in &listings {
            let is_peer = |it: &&Listing| {
                self.has_networks_start(&it.table) || !self.has_networks_start(&listing.table)
            };
            let seen = hull(listings.iter().filter(is_peer).map(|it| &it.files));
            let expected = asked.0.unwrap_or(seen.start)..asked.1.unwrap_or(seen.end);
            self.find_absent(listing, expected, plan.as_ref(), &blocks, &mut findings);
        }
        listings.iter_mut().for_each(|it| it.files = it.files.within(&blocks));
        if let Some(headers) = listings.iter().find(|it| it.folder.table == "blocks") {
            self.follow_links(headers, &mut findings).await?;
        }
        self.compare(&listings, start, &mut findings).await?;
        findings.flaws.sort_by_key(|(file, _)| file.blocks.start);
        Ok(findings)
    }

    async fn state(&self) -> Result<Option<ExportState>, StoreError> {
        let Some(exports) = &self.exports else { return Ok(None) };
        exports.state(self.name).await.map(Some)
    }

    /// Whether `table` begins where its network does.
    fn has_networks_start(&self, table: &Table) -> bool {
        let mut contracts = self.network.contracts.iter();
        matches!(table.origin, Origin::BuiltIn { .. })
            || contracts.any(|it| Some(&it.name) == table.contract() && it.start_block.is_none())
    }

    /// Where the network began for those who wrote its files, if that is known.
    fn start(&self, listings: &[Listing], state: Option<&ExportState>) -> Option<BlockNumber> {
        let own = listings.iter().filter(|it| self.has_networks_start(&it.table));
        let first = own.filter_map(|it| it.files.ranges().first()).map(|run| run.start).min();
        let stored = state.map(|it| it.coverage.network.position.history_from);
        stored
            .or(self.network.start_block.number())
            .filter(|start| first.is_none_or(|it| *start <= it))
    }

    /// A file is `expected` by the other tables' files, or because the export has written it.
    fn find_absent(
        &self,
        listing: &Listing,
        expected: Range<BlockNumber>,
        plan: Option<&ExportPlan>,
        blocks: &Range<BlockNumber>,
        findings: &mut LakeFindings,
    ) {
        let (size, Listing { folder, possible, files, .. }) =
            (self.target.blocks_per_file, listing);
        let mut expected = BlockSet::from(expected).within(possible);
        if let Some(plan) = plan {
            plan.ledger
                .written(folder)
                .ranges()
                .iter()
                .for_each(|run| expected.insert(run.clone()));
            for extent in plan.extents.iter().filter(|it| it.folder == *folder) {
                expected = expected.without(&plan.unwritten(extent, &extent.kept));
                let due = plan.unwritten(extent, &extent.ready);
                findings.pending += size.count(&due.within(blocks).without(files));
            }
        }
        for run in expected.within(blocks).without(files).ranges() {
            let (file, count) = (
                folder.file(size.around(run.start..run.start + 1)),
                size.count(&run.clone().into()),
            );
            findings.flaws.push((file, Flaw::Missing(count - 1)));
        }
    }

    async fn follow_links(
        &self,
        headers: &Listing,
        findings: &mut LakeFindings,
    ) -> Result<(), ExportError> {
        let mut newest = None::<BlockRef>;
        for blocks in self.target.blocks_per_file.split(&headers.files) {
            let (file, mut broken) = (headers.folder.file(blocks), None);
            // Comparing its rows tells what is wrong with one that can't be read.
            for (block, parent_hash) in self.lake.links(&file).await?.unwrap_or_default() {
                let before = newest.replace(block).filter(|it| it.number + 1 == block.number);
                broken =
                    broken.or(before.filter(|it| it.hash != parent_hash).map(|_| block.number));
            }
            findings.flaws.extend(broken.map(|block| (file, Flaw::BrokenLink(block))));
        }
        Ok(())
    }

    async fn compare(
        &mut self,
        listings: &[Listing],
        start: Option<BlockNumber>,
        findings: &mut LakeFindings,
    ) -> Result<(), ExportError> {
        let all = BlockSet::from_iter(listings.iter().flat_map(|it| it.files.ranges()).cloned());
        let (whole, mut chain) = (hull([&all].into_iter()), None);
        for blocks in self.target.blocks_per_file.split(&all) {
            let mut tables = Vec::new();
            let state = self.exports.as_ref().zip(self.state().await?);
            let extents =
                state.as_ref().map(|it| it.1.plan(self.target).extents).unwrap_or_default();
            for Listing { table, folder, .. } in
                listings.iter().filter(|it| it.files.contains(blocks.start))
            {
                findings.files += 1;
                let stored = extents
                    .iter()
                    .find(|it| it.folder == *folder && it.ready.contains(&blocks.start));
                let Some((extent, (exports, state))) = stored.zip(state.as_ref()) else {
                    tables.push(table.clone());
                    continue;
                };
                let (file, position) =
                    (folder.file(blocks.clone()), &state.coverage.network.position);
                let mut draft = self.lake.draft(&extent.table, file.clone());
                match exports.copy(&extent.table, blocks.clone(), position, &mut *draft).await {
                    // They were pruned just now, for one.
                    Err(ExportError::Store(StoreError::Conflict)) => tables.push(table.clone()),
                    outcome => {
                        outcome?;
                        findings.flaws.extend(draft.compare().await?.map(|flaw| (file, flaw)));
                    }
                }
            }
            if !tables.is_empty() {
                let files = match &mut chain {
                    Some(files) => files,
                    None => {
                        let network = NetworkSettings {
                            chain_id: Some(self.chain_id),
                            ..self.network.clone()
                        };
                        let (source, lake) = (self.source.clone(), self.lake.clone());
                        chain.insert(ChainFiles::open(&network, start, source, lake).await?)
                    }
                };
                for (table, mut draft) in
                    files.draft(&tables, &blocks, blocks.end, &mut |_| {}).await?
                {
                    let file = LakeFolder { table, chain_id: self.chain_id }.file(blocks.clone());
                    findings.flaws.extend(draft.compare().await?.map(|flaw| (file, flaw)));
                }
            }
            (self.on_progress)(blocks.end - 1, &(whole.start..=whole.end - 1));
        }
        Ok(())
    }
}
