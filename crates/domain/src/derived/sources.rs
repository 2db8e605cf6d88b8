use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{BlockNumber, ChainId, Checkpoint, StoredNetwork};

/// What a derived table's query reads.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceNames {
    /// Built-in tables.
    pub built_in: BTreeSet<String>,
    /// The contracts whose events' tables it reads.
    pub contracts: BTreeSet<String>,
}

impl SourceNames {
    /// The first block that some of them lacks on `network`, where it has any.
    pub fn end(&self, network: &StoredNetwork, checkpoints: &[Checkpoint]) -> Option<BlockNumber> {
        let stored_end = network.position.next_block();
        let has_built_in = network.spec.index.tables().any(|it| self.built_in.contains(&it.name));
        let own = self.among(checkpoints);
        let growing = own.clone().filter(|it| !it.has_ended()).map(|it| it.next_block);
        let growing = growing.chain(has_built_in.then_some(stored_end)).min();
        Some(growing.or(own.map(|it| it.next_block).max())?.min(stored_end))
    }

    /// Whether each has the blocks before `end`, as far as its end block and safe distance allow.
    pub fn reach(&self, end: BlockNumber, chain_id: ChainId, checkpoints: &[Checkpoint]) -> bool {
        self.among(checkpoints).all(|it| {
            let distance = it.definition.as_ref().map_or(0, |it| it.safe_distance.on(chain_id));
            it.has_ended() || it.next_block.saturating_add(distance) >= end
        })
    }

    fn among<'a>(&self, all: &'a [Checkpoint]) -> impl Iterator<Item = &'a Checkpoint> + Clone {
        all.iter().filter(|it| self.contracts.contains(it.contract.as_str()))
    }
}
