//! Which files each table has, and which of them the store can give.

use std::{ops::Range, sync::Arc};

use super::{BlocksPerFile, LakeFolder};
use crate::{BlockNumber, Checkpoint, Contract, Coverage, IndexSettings, RAW_LOGS, Table};

/// A contract has no rows beyond its own start and end, so a file that reaches past them is whole.
/// The blocks before a network's `start` have rows that were only left out.
fn files_of(contract: &Contract, start: BlockNumber, size: BlocksPerFile) -> Range<BlockNumber> {
    let first = contract.start_block.map_or(size.round_up(start), |own| size.round_down(own));
    first..size.round_up(contract.end_block.map_or(u64::MAX, |end| end + 1))
}

fn hull(a: Range<BlockNumber>, b: Range<BlockNumber>) -> Range<BlockNumber> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// Each table that has files on a network which begins at `start`, with their blocks.
pub fn table_ranges(
    index: &IndexSettings,
    contracts: &[Arc<Contract>],
    start: BlockNumber,
    size: BlocksPerFile,
) -> Vec<(Arc<Table>, Range<BlockNumber>)> {
    // Headers alone are not kept whole.
    let built_in = index.tables().filter(|_| index.needs_bodies());
    let mut tables = Vec::from_iter(built_in.map(|it| (it.clone(), size.inside(start..u64::MAX))));
    let contracts = contracts.iter().map(|it| (it.tables(), files_of(it, start, size)));
    for (events, blocks) in contracts.clone() {
        tables.extend(events.into_iter().map(|table| (table, blocks.clone())));
    }
    tables.extend(contracts.map(|it| it.1).reduce(hull).map(|blocks| (RAW_LOGS.clone(), blocks)));
    tables
}

/// One stored table's files. Each range is that of whole ones.
#[derive(Debug, Clone)]
pub struct Extent {
    /// The table.
    pub table: Arc<Table>,
    /// Where they are.
    pub folder: LakeFolder,
    /// It changes when the table is emptied and filled again.
    pub filling: u64,
    /// Those whose rows the store has, or will have.
    pub kept: Range<BlockNumber>,
    /// Those of them that are whole and final now.
    pub ready: Range<BlockNumber>,
}

impl Extent {
    /// One for each table that is followed.
    pub fn all(coverage: &Coverage, size: BlocksPerFile) -> Vec<Self> {
        let (spec, position) = (&coverage.network.spec, &coverage.network.position);
        let final_end = position.first_unfinal().min(position.next_block());
        let followed = Vec::from_iter(Checkpoint::followed(&coverage.checkpoints));
        let contracts = Vec::from_iter(followed.iter().map(|it| it.0.clone()));
        let extent = |(table, files): (Arc<Table>, Range<BlockNumber>)| {
            let owners = match table.contract() {
                Some(name) => Vec::from_iter(Checkpoint::find(&coverage.checkpoints, name)),
                None if table == *RAW_LOGS => followed.iter().map(|it| it.1).collect(),
                None => Vec::new(),
            };
            let start = owners.iter().map(|it| it.start_block).min();
            let is_pruned = position.pruned_before > start.unwrap_or(position.history_from);
            let pruned_end = if is_pruned { size.round_up(position.pruned_before) } else { 0 };
            let kept = files.start.max(pruned_end)..files.end;
            let whole = match owners.is_empty() {
                true => coverage.table_whole_from(&table.name)..final_end,
                false => whole_blocks(coverage, &owners, final_end),
            };
            let whole = size.inside(whole);
            Self {
                folder: LakeFolder::new(&table, spec.chain_id),
                filling: owners.iter().map(|it| it.filling).max().unwrap_or_default(),
                ready: kept.start.max(whole.start)..kept.end.min(whole.end),
                kept,
                table,
            }
        };
        let tables = table_ranges(&spec.index, &contracts, position.history_from, size);
        tables.into_iter().map(extent).collect()
    }
}

/// The blocks in which none of `contracts` lacks a row, or has one that isn't final.
fn whole_blocks(
    coverage: &Coverage,
    contracts: &[&Checkpoint],
    final_end: BlockNumber,
) -> Range<BlockNumber> {
    contracts.iter().fold(0..u64::MAX, |whole, it| {
        let own_start = it.definition.as_ref().and_then(|it| it.start_block);
        let start = own_start.unwrap_or(coverage.network.position.history_from);
        let from = Some(coverage.contract_whole_from(it)).filter(|from| *from > start);
        let is_done = it.has_ended() && it.next_block <= final_end;
        let end = if is_done { u64::MAX } else { it.next_block.min(final_end) };
        whole.start.max(from.unwrap_or(0))..whole.end.min(end)
    })
}
