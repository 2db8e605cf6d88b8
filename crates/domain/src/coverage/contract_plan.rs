//! What a config changes of a stored contract.

use std::{collections::BTreeSet, ops::Range};

use crate::{
    Address, BlockNumber, Checkpoint, Contract, Emitters, Lack, NewGap, StoredNetwork,
    contract::Additions,
};

/// A contract as it is to be stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContractPlan {
    /// From its start block to its checkpoint.
    pub blocks: Range<BlockNumber>,
    /// What it lacks there.
    pub gaps: Vec<NewGap>,
}

/// `None` if all is as wanted. The error has, in words, each difference that is no addition.
///
/// `with_rows` are the addresses that have rows, if the contract is one of the first release that
/// [has other addresses](Contract::has_other_addresses_than).
pub fn plan_contract(
    wanted: &Contract,
    network: &StoredNetwork,
    stored: Option<&Checkpoint>,
    with_rows: &BTreeSet<Address>,
) -> Result<Option<ContractPlan>, Vec<String>> {
    let start = wanted.start(&network.position);
    let goal = wanted.goal(network.spec.chain_id, &network.position);
    // Until a network has had a block, nothing is live, and streams are best served oldest first.
    let live = if network.is_unused() { start } else { goal.min(network.position.next_block()) };
    let mut plan = Planner { wanted, network, gaps: Vec::new() };
    let Some(stored) = stored else {
        let blocks = start..live.max(start);
        plan.announcements(None, blocks.clone());
        let from = if plan.has_factory() { blocks.end } else { start };
        plan.first_events(None, from..blocks.end);
        return Ok(Some(ContractPlan { blocks, gaps: plan.gaps }));
    };
    if (&stored.fingerprint, stored.start_block, stored.is_retired)
        == (&wanted.digest(), start, false)
    {
        return Ok(None);
    }

    let Additions { tables, addresses, is_wider, mut differences } = match &stored.definition {
        Some(was) => wanted.beyond(was),
        None => wanted.beyond_summary(&stored.fingerprint, with_rows),
    };
    let mut held = stored.start_block..stored.next_block;
    if start > held.start {
        differences.push(format!("its start block has risen from {} to {start}", held.start));
    }
    if let Some(end) = wanted.end_block.filter(|end| end + 1 < held.end) {
        differences.push(format!("it has blocks above its `end_block`, {end}"));
    }
    if !differences.is_empty() {
        return Err(differences);
    }
    if held.is_empty() && live < held.start {
        held = live.max(start)..live.max(start);
        // Streams have passed the blocks before its old start, which are no gap but are still to come.
        if start < stored.start_block {
            plan.first_events(None, held.clone());
        }
    }

    let old = wanted.events.iter().map(|it| &it.table.name).filter(|it| !tables.contains(it));
    let old: Vec<_> = old.cloned().collect();
    if !tables.is_empty() {
        plan.first_events(Some(tables), start..held.end);
    }
    if is_wider {
        plan.events(&old, Vec::new(), held.clone());
    }
    if plan.has_factory() && !addresses.is_empty() {
        plan.announcements(Some(addresses), held.clone());
    } else if !is_wider && !addresses.is_empty() {
        plan.events(&old, addresses, held.clone());
    }
    // A child that is known has no rows before the block that announced it.
    match plan.has_factory() {
        true => plan.announcements(None, start..held.start),
        false => plan.events(&old, Vec::new(), start..held.start),
    }
    // Streams have gone on without one that had stopped.
    let goes_on = wanted.end_block.is_none_or(|end| end >= held.end);
    if (stored.is_retired || stored.has_ended()) && goes_on {
        let missed = held.end..live.max(held.end);
        plan.announcements(None, missed.clone());
        held.end = missed.end;
        plan.first_events(None, missed);
    }
    Ok(Some(ContractPlan { blocks: start..held.end, gaps: plan.gaps }))
}

/// The gap of a contract that replaces one which had no block. Streams may have passed its start.
pub fn plan_replacement(wanted: &Contract, network: &StoredNetwork) -> NewGap {
    let start = wanted.start(&network.position);
    NewGap::first(wanted.name.as_str(), Lack::ALL_EVENTS, start..start, network)
}

struct Planner<'a> {
    wanted: &'a Contract,
    network: &'a StoredNetwork,
    gaps: Vec<NewGap>,
}

impl Planner<'_> {
    fn has_factory(&self) -> bool {
        matches!(self.wanted.emitters, Emitters::Children(_))
    }

    fn announcements(&mut self, factories: Option<Vec<Address>>, blocks: Range<BlockNumber>) {
        if self.has_factory() && !blocks.is_empty() {
            let lack = Lack::Children { factories };
            self.gaps.push(NewGap::new(self.wanted.name.as_str(), lack, blocks));
        }
    }

    /// No `emitters` are all.
    fn events(&mut self, tables: &[String], emitters: Vec<Address>, blocks: Range<BlockNumber>) {
        if !blocks.is_empty() {
            let (tables, has_emitters) = (Some(tables.to_vec()), !emitters.is_empty());
            let gap = NewGap::new(
                self.wanted.name.as_str(),
                Lack::Events { tables, has_emitters },
                blocks,
            );
            self.gaps.push(NewGap { emitters, ..gap });
        }
    }

    /// Even an empty one tells the streams where the tables' rows begin.
    fn first_events(&mut self, tables: Option<Vec<String>>, blocks: Range<BlockNumber>) {
        let lack = Lack::Events { tables, has_emitters: false };
        self.gaps.push(NewGap::first(self.wanted.name.as_str(), lack, blocks, self.network));
    }
}
