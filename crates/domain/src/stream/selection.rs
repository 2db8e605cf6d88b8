//! Which of the stored tables a stream reads, and how far it may.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use super::{Cursor, Delivery, Subscription};
use crate::{BUILT_IN, BlockNumber, Checkpoint, Debt, Gap, Lack, Name, Owed, StoredNetwork, Table};

/// What a stream includes wholesale. Another instance may add to that, so the store says what it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    /// Whether it has no `include`, and so the usual built-in tables and every contract.
    pub is_default: bool,
    /// The contracts of which it has every event.
    pub contracts: BTreeSet<Name>,
}

impl Selection {
    /// The built-in tables of a stream with no `include`.
    pub const USUAL_TABLES: [&str; 2] = ["token_transfers", "large_transfers"];
}

/// What the store holds for a subscription.
#[derive(Debug, Clone)]
pub struct Ready {
    /// The included tables: the built-in ones in the catalog's order, and then by contract.
    pub tables: Vec<Arc<Table>>,
    /// From the lowest start of what is included, to its lowest checkpoint.
    pub blocks: Range<BlockNumber>,
    /// The first block of which all that is included is there, or will be.
    pub whole_from: BlockNumber,
    /// The blocks below this one are gone.
    pub pruned_before: BlockNumber,
}

impl Subscription {
    /// Whether it may include a contract.
    pub fn has_contracts(&self) -> bool {
        self.selection.is_default || self.tables.iter().any(|table| table.contract().is_some())
    }

    /// `None` until all that its config includes is stored.
    pub fn ready(&self, network: &StoredNetwork, checkpoints: &[Checkpoint]) -> Option<Ready> {
        let (position, index) = (&network.position, &network.spec.index);
        let is_usual = |it: &Table| Selection::USUAL_TABLES.contains(&&*it.name) && index.fills(it);
        let built_in = BUILT_IN.iter();
        let built_in = built_in
            .filter(|it| self.tables.contains(it) || self.selection.is_default && is_usual(it));
        let mut tables: Vec<_> = built_in.cloned().collect();
        let has_blocks = !tables.is_empty() || self.tables.is_empty();
        let mut starts = Vec::from_iter(has_blocks.then_some(position.history_from));
        let mut end = position.next_block();
        if self.delivery == Delivery::Finalized {
            end = end.min(position.first_unfinal());
        }

        let mut contracts = BTreeSet::from_iter(self.tables.iter().filter_map(|it| it.contract()));
        if self.selection.is_default {
            contracts.extend(Checkpoint::followed(checkpoints).map(|(it, _)| &it.name));
        }
        for name in contracts {
            let stored = Checkpoint::find(checkpoints, name)?;
            let configured = self.tables.iter().filter(|table| table.contract() == Some(name));
            let is_whole = self.selection.is_default || self.selection.contracts.contains(name);
            let is_included =
                |it: &Arc<Table>| is_whole || configured.clone().any(|own| own.name == it.name);
            match &stored.definition {
                Some(contract) => tables.extend(contract.tables().into_iter().filter(is_included)),
                None => tables.extend(configured.clone().cloned()),
            }
            starts.push(stored.start_block);
            if !stored.has_ended() && !stored.is_retired {
                end = end.min(stored.next_block);
            }
        }
        let (lowest, highest) = (*starts.iter().min()?, *starts.iter().max()?);
        // A contract that starts after its network is taken to have no events before.
        let whole_from = highest.min(position.history_from).max(lowest);
        Some(Ready {
            tables,
            blocks: lowest..end,
            whole_from,
            pruned_before: position.pruned_before,
        })
    }
}

impl Ready {
    /// Whether `gap` is of something that is included.
    pub fn includes(&self, gap: &Gap) -> bool {
        let contract = gap.contract();
        let owner = |table: &Arc<Table>| table.contract().map(Name::as_str).cmp(&contract);
        let from = self.tables.partition_point(|table| owner(table).is_lt());
        self.tables[from..].iter().take_while(|it| owner(it).is_eq()).any(|it| gap.concerns(it))
    }

    /// The blocks that follow `cursor`, as far as none lacks an included row.
    pub fn after<'a>(
        &self,
        cursor: &Cursor,
        gaps: impl Iterator<Item = &'a Gap>,
    ) -> Range<BlockNumber> {
        let start = self.blocks.start.max(cursor.next_block);
        let ahead = gaps.filter(|gap| gap.unfilled_end > start.max(gap.blocks.start));
        let ahead = ahead.filter(|gap| self.includes(gap)).map(|gap| gap.blocks.start);
        start..ahead.fold(self.blocks.end, u64::min)
    }

    /// What has to be recorded about `gaps`, which are newer than `cursor`. Each comes with what is
    /// recorded now.
    pub fn debts(&self, cursor: &Cursor, gaps: &[&(Gap, Option<Owed>)]) -> Vec<Debt> {
        let firsts = gaps.iter().filter(|(gap, _)| gap.is_first);
        let added: BTreeSet<_> = firsts.map(|(gap, _)| gap.subject()).collect();
        let changed = gaps.iter().filter(|(gap, _)| !matches!(gap.lack, Lack::Children { .. }));
        let changed = changed.filter_map(|(gap, recorded)| {
            let owed = self.owed(cursor, gap, recorded.clone(), added.contains(&gap.subject()));
            (Some(&owed) != recorded.as_ref()).then_some(Debt { gap: gap.id, owed })
        });
        changed.collect()
    }

    /// `is_added` is whether the gap's table or contract came after the stream.
    fn owed(&self, cursor: &Cursor, gap: &Gap, recorded: Option<Owed>, is_added: bool) -> Owed {
        let (start, passed) = (gap.blocks.start.max(cursor.first_block), cursor.next_block);
        // An instance whose config doesn't include a new table moves the cursor past its live rows.
        let end = if gap.is_first { passed } else { passed.min(gap.blocks.end) };
        match (recorded, self.includes(gap)) {
            (None, true) => Owed::Blocks(start..end),
            (None, false) if is_added => Owed::IfIncluded(start),
            // Including an old table sends none of its history, rather than a part.
            (None, false) => Owed::Blocks(end..end),
            (Some(Owed::IfIncluded(from)), true) => Owed::Blocks(from..end),
            (Some(Owed::Blocks(left)), false) if !left.is_empty() => Owed::IfIncluded(left.start),
            (Some(Owed::Blocks(_)), false) if gap.is_first => Owed::IfIncluded(passed),
            (Some(unchanged), _) => unchanged,
        }
    }
}
