//! Worlds that prune.

use fastrand::Rng;
use prism_domain::internal::NetworkRegistry;
use tokio::time::Instant;

use super::{World, operator::CHAIN};

#[derive(Debug, Clone, Copy)]
pub(super) struct Pruning {
    /// With none, only the operator prunes.
    pub retain: Option<u64>,
}

impl World {
    /// What was added to the config may lack the blocks below this one.
    pub(super) async fn first_block_with_additions(&self) -> u64 {
        let pruned_before = self.number("pruned_before").await;
        pruned_before.filter(|_| self.operator.start_before_additions.is_some()).unwrap_or(0)
    }

    /// It asks for anything, and prism has to refuse what is still needed.
    pub(super) async fn prune(&mut self, rng: &mut Rng) -> String {
        if !self.operator.has_started().await {
            return "nothing happens".to_owned();
        }
        let (config, chain) = (self.operator.config(), self.node.chain());
        let readers = config.readers(&config.networks[0].name);
        let end = (chain.finalized.unwrap() + 2).saturating_sub(rng.u64(..6));
        let pruner = self.operator.database.chain(CHAIN).pruner;
        let outcome = pruner.prune(end, Some(&readers)).await;
        // The command may be cut short.
        let is_swept = rng.bool() && pruner.sweep().await.is_ok();
        format!("prism prune --before {end}: {outcome:?}, swept: {is_swept}")
    }

    /// The fifth promise: nothing holds blocks for ever.
    pub(super) async fn check_that_it_prunes(&mut self) {
        let setup = &self.operator.setup;
        let Some(Pruning { retain: Some(blocks) }) = setup.pruning else { return };
        let (chain, since) = (self.node.chain(), Instant::now());
        let passed = chain.finalized.unwrap().min(self.sendable());
        let file = setup.lake.as_ref().map_or(0, |lake| lake.blocks_per_file);
        let due = passed
            .min((chain.head().number + 1).saturating_sub(blocks))
            .saturating_sub(2 * file + blocks / 4);
        let is_pruned = format!(
            "SELECT swept_before = pruned_before AND greatest(pruned_before, history_from) >= {due} FROM networks"
        );
        while self.db.text(&is_pruned).await != "true" {
            self.be_patient(since).await;
        }
    }
}
