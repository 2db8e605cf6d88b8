//! What a running export has written, and what it has to do next.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{BlockSet, BlocksPerFile, Extent, LakeFile, LakeFolder};
use crate::{BlockNumber, Checkpoint, Coverage, Gap, Name, RAW_LOGS};

/// Where an export writes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportTarget {
    /// As the config has it. It holds no secret.
    pub url: String,
    /// The length of its files.
    pub blocks_per_file: BlocksPerFile,
}

/// The files that are up to date, as of some moment in the store. It is stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// Where they are.
    pub target: ExportTarget,
    /// The network's epoch at that moment.
    pub epoch: u64,
    /// Its newest gap.
    pub last_gap: u64,
    tables: BTreeMap<String, Entry>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    /// Whose event it is.
    contract: Option<String>,
    filling: u64,
    written: BlockSet,
}

/// One snapshot of an export and its network.
#[derive(Debug, Clone)]
pub struct ExportState {
    /// The network.
    pub coverage: Coverage,
    /// `None` before its first step.
    pub ledger: Option<Ledger>,
    /// It rises each time that a ledger is recorded.
    pub turn: u64,
    /// The gaps that are newer than the ledger, filled or not.
    pub new_gaps: Vec<Gap>,
    /// The blocks that operators have rolled back since.
    pub rolled_back: BlockSet,
}

/// An export's row in `prism status`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExportStatus {
    /// Its name.
    pub export: Name,
    /// Its network's.
    pub network: Name,
    /// The first block for which some table has yet to get its file.
    pub next_block: Option<BlockNumber>,
    /// How many final blocks from there on fill whole files.
    pub lag: u64,
    /// How many attempts in a row have failed.
    pub failures: u64,
    /// Why the last did.
    pub error: Option<String>,
}

/// A ledger that is brought up to the present.
#[derive(Debug, Clone)]
pub struct ExportPlan {
    /// It may be recorded once `void` is removed.
    pub ledger: Ledger,
    /// The tables.
    pub extents: Vec<Extent>,
    /// The blocks whose rows the store has taken back, and whose files have to go.
    pub void: Vec<(LakeFolder, BlockSet)>,
}

impl ExportState {
    /// For an export that now has this `target`.
    pub fn plan(&self, target: &ExportTarget) -> ExportPlan {
        let (network, size) = (&self.coverage.network, target.blocks_per_file);
        let earlier = self.ledger.as_ref().filter(|it| it.target == *target);
        let mut tables = earlier.map(|it| it.tables.clone()).unwrap_or_default();
        let (extents, mut void) = (Extent::all(&self.coverage, size), Vec::new());
        // A file that has pruned blocks can't be written again, and is better than none.
        let unpruned = size.round_up(network.position.pruned_before)..u64::MAX;
        for (table, entry) in &mut tables {
            let rolled_back = self.rolled_back.ranges().iter().map(|it| size.around(it.clone()));
            let mut taken = Vec::from_iter(rolled_back);
            let owner = entry.contract.as_ref().and_then(|name| name.parse().ok());
            let owner = owner.and_then(|name| Checkpoint::find(&self.coverage.checkpoints, &name));
            if owner
                .is_some_and(|it| std::mem::replace(&mut entry.filling, it.filling) != it.filling)
            {
                taken.extend_from_slice(entry.written.within(&unpruned).ranges());
            }
            if !taken.is_empty() {
                let (table, taken) = (table.clone(), BlockSet::from_iter(taken));
                entry.written = entry.written.without(&taken);
                void.push((LakeFolder { table, chain_id: network.spec.chain_id }, taken));
            }
        }
        for Extent { table, folder, filling, kept, .. } in &extents {
            let (entry, is_shared) =
                (tables.entry(folder.table.clone()).or_default(), *table == *RAW_LOGS);
            let gaps = self.new_gaps.iter().filter(|it| it.is_first || !it.blocks.is_empty());
            let gaps =
                gaps.filter(|it| it.concerns(table) || is_shared && it.lack.is_of_contract());
            // A table that is taken up again may have a file that was whole by its end block.
            let mut outdated = Vec::from_iter(gaps.map(|it| {
                size.around(it.blocks.start..if it.is_first { u64::MAX } else { it.blocks.end })
            }));
            outdated.extend((entry.filling != *filling).then(|| kept.clone()));
            let outdated = BlockSet::from_iter(outdated).within(kept).within(&unpruned);
            let (contract, written) =
                (table.contract().map(Name::to_string), entry.written.without(&outdated));
            *entry = Entry { contract, filling: *filling, written };
        }
        let seen_gap = self.ledger.as_ref().map_or(0, |it| it.last_gap);
        let last_gap = self.new_gaps.iter().map(|gap| gap.id.0).fold(seen_gap, u64::max);
        let epoch = network.position.epoch.0;
        ExportPlan {
            ledger: Ledger { target: target.clone(), epoch, last_gap, tables },
            extents,
            void,
        }
    }
}

impl Ledger {
    /// Whether it knows of a table.
    pub fn has(&self, folder: &LakeFolder) -> bool {
        self.tables.contains_key(&folder.table)
    }

    /// The blocks of a table's files.
    pub fn written(&self, folder: &LakeFolder) -> BlockSet {
        self.tables.get(&folder.table).map(|it| it.written.clone()).unwrap_or_default()
    }

    /// Notes a file that is published.
    pub fn add(&mut self, file: &LakeFile) {
        self.tables
            .entry(file.folder.table.clone())
            .or_default()
            .written
            .insert(file.blocks.clone());
    }

    /// Forgets the files of `extent` that aren't `listed` and can be written again.
    pub fn forget_unlisted(&mut self, extent: &Extent, listed: &BlockSet) {
        if let Some(Entry { written, .. }) = self.tables.get_mut(&extent.folder.table) {
            *written = written.without(&written.within(&extent.kept).without(listed));
        }
    }
}

impl ExportPlan {
    /// The blocks of the files that `extent` has yet to get, among `blocks`.
    pub fn unwritten(&self, extent: &Extent, blocks: &Range<BlockNumber>) -> BlockSet {
        BlockSet::from(blocks.clone()).without(&self.ledger.written(&extent.folder))
    }

    /// At most this many files that can be written now, lowest first.
    pub fn due(&self, most: usize) -> Vec<(&Extent, LakeFile)> {
        let size = self.ledger.target.blocks_per_file;
        let mut files = Vec::from_iter(self.extents.iter().flat_map(|it| {
            let ranges = size.split(&self.unwritten(it, &it.ready)).take(most);
            ranges.map(move |blocks| (it, it.folder.file(blocks)))
        }));
        files.sort_by_key(|(_, file)| file.blocks.start);
        files.truncate(most);
        files
    }

    /// The first block of which it will need rows.
    pub fn next_block(&self) -> Option<BlockNumber> {
        let first = |it: &Extent| Some(self.unwritten(it, &it.kept).ranges().first()?.start);
        self.extents.iter().filter_map(first).min()
    }
}
