//! What a network's tables hold, what they lack, and what a config adds to that.

mod contract_plan;
mod network_plan;

pub use contract_plan::{ContractPlan, plan_contract, plan_replacement};
pub use network_plan::{NetworkPlan, Registration, plan_network, plan_unused_network};

use crate::{ACCOUNTS, BlockNumber, Checkpoint, Gap, Lack, StoredNetwork};

/// One snapshot of a network's bookkeeping.
#[derive(Debug, Clone)]
pub struct Coverage {
    /// The network.
    pub network: StoredNetwork,
    /// Its contracts, by name.
    pub checkpoints: Vec<Checkpoint>,
    /// The gaps that have yet to be filled: those of built-in tables, and then by contract.
    pub gaps: Vec<Gap>,
}

impl Coverage {
    /// The gaps of a built-in table, or of `accounts`.
    pub fn gaps_of_table(&self, name: &str) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(move |gap| !gap.lack.is_of_contract() && gap.name == name)
    }

    /// The gaps of a contract.
    pub fn gaps_of_contract(&self, name: &str) -> impl Iterator<Item = &Gap> {
        let from = self.gaps.partition_point(|gap| gap.contract() < Some(name));
        self.gaps[from..].iter().take_while(move |gap| gap.name == name)
    }

    /// The block from which a built-in table has no gap. `accounts` keeps what pruned blocks added.
    pub fn table_whole_from(&self, name: &str) -> BlockNumber {
        let tops = self.gaps_of_table(name).map(|gap| gap.unfilled_end);
        let position = &self.network.position;
        let kept = position.start_block.max(position.pruned_before);
        tops.fold(if name == ACCOUNTS { position.history_from } else { kept }, u64::max)
    }

    /// The block from which a contract has no gap. A child that is not found yet may have rows
    /// in any.
    pub fn contract_whole_from(&self, checkpoint: &Checkpoint) -> BlockNumber {
        let tops = self.gaps_of_contract(checkpoint.contract.as_str()).map(|gap| match gap.lack {
            Lack::Children { .. } => checkpoint.next_block,
            _ => gap.unfilled_end,
        });
        tops.fold(checkpoint.start_block.max(self.network.position.pruned_before), u64::max)
    }
}
