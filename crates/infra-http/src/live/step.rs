//! One update, as each reader's events.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Write,
    sync::{Mutex, OnceLock, PoisonError},
};

use axum::body::Bytes;
use prism_domain::{
    Address, Message,
    internal::{Bookmark, Cell, Change, StoredBlock, TableBlock, Update},
};

use super::filter::AddressFilter;

/// Steps are sized for this many rows, since each reader may be at another.
const ROWS: u64 = 500;
const MOST_BLOCKS: u64 = 512;

/// How a step is read.
#[derive(Clone, Copy)]
pub(super) struct ReadPlan {
    /// At most this many.
    pub blocks: u64,
    /// Whether the store is thought to have it already.
    pub is_behind: bool,
}

impl ReadPlan {
    pub(super) const AT_TIP: Self = Self { blocks: 2, is_behind: false };
    pub(super) const BEHIND: Self = Self { is_behind: true, ..Self::AT_TIP };
}

/// A row's block, and its place there, as positions in the step.
type Spot = (usize, usize);

pub(super) struct Step {
    update: Update,
    /// How the next step is read.
    pub plan: ReadPlan,
    /// So that a reader with a filter costs what it gets, and not what the step has.
    by_address: OnceLock<HashMap<Address, Vec<Spot>>>,
    written: Mutex<HashMap<AddressFilter, Bytes>>,
}

impl Step {
    /// `plan` is what it was read with.
    pub(super) fn new(update: Update, mut plan: ReadPlan) -> Self {
        if let (Change::Blocks(blocks), true) = (&update.change, update.has_more) {
            let rows = blocks.iter().map(|block| block.content.rows.len() as u64).sum::<u64>();
            let most = MOST_BLOCKS.min(2 * plan.blocks);
            plan.blocks = (plan.blocks * ROWS / rows.max(1)).clamp(1, most);
        }
        plan.is_behind = update.has_more;
        Self { update, plan, by_address: OnceLock::new(), written: Mutex::default() }
    }

    pub(super) fn next(&self) -> &Bookmark {
        &self.update.next
    }

    /// They may be none.
    pub(super) fn events(&self, filter: &AddressFilter) -> Bytes {
        let spots = self.spots(filter);
        if spots.as_ref().is_some_and(Vec::is_empty) {
            return Bytes::new();
        }
        if !filter.is_common() {
            return self.write(spots.as_deref());
        }
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        written.entry(filter.clone()).or_insert_with(|| self.write(spots.as_deref())).clone()
    }

    /// The rows that pass, in order; `None` for everything.
    fn spots(&self, filter: &AddressFilter) -> Option<Vec<Spot>> {
        let Change::Blocks(blocks) = &self.update.change else { return None };
        let addresses = filter.needs_one_of()?;
        let index = self.by_address.get_or_init(|| index(blocks));
        let spots = addresses.iter().filter_map(|address| index.get(address)).flatten();
        let spots = spots.filter(|(block, row)| filter.accepts(&blocks[*block].content.rows[*row]));
        Some(BTreeSet::from_iter(spots.copied()).into_iter().collect())
    }

    fn write(&self, spots: Option<&[Spot]>) -> Bytes {
        let (Update { change, composer, next, .. }, mut text) = (&self.update, String::new());
        // With no size limit, a block or a reorg is one message, and JSON has no line break.
        let mut send = |id: &Bookmark, messages: Vec<Message>| {
            for Message { body, .. } in messages {
                let _ = write!(text, "id: {id}\ndata: {body}\n\n");
            }
        };
        let mut send_block = |block: &StoredBlock| {
            let id = Bookmark { next_block: block.content.id.number + 1, ..next.clone() };
            send(&id, composer.events(block, |_| true));
        };
        match (change, spots) {
            (Change::Reorg(reorg), _) => send(next, composer.reorg(reorg)),
            (Change::Blocks(blocks), None) => blocks.iter().for_each(send_block),
            (Change::Blocks(blocks), Some(spots)) => {
                for run in spots.chunk_by(|a, b| a.0 == b.0) {
                    let StoredBlock { epoch, content } = &blocks[run[0].0];
                    let rows = run.iter().map(|(_, row)| content.rows[*row].clone()).collect();
                    let content = TableBlock { id: content.id, timestamp: content.timestamp, rows };
                    send_block(&StoredBlock { epoch: *epoch, content });
                }
            }
        }
        text.into()
    }
}

fn index(blocks: &[StoredBlock]) -> HashMap<Address, Vec<Spot>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for (block_at, block) in blocks.iter().enumerate() {
        for (row_at, row) in block.content.rows.iter().enumerate() {
            for cell in &row.cells {
                if let Cell::Address(address) = cell {
                    index.entry(*address).or_default().push((block_at, row_at));
                }
            }
        }
    }
    index
}
