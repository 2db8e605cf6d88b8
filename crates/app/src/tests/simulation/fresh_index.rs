//! What additions have led to, against an index that had the final config from the start.

use std::time::Duration;

use prism_testkit::SimNode;

use super::{World, clock::skip, instance::Instance};
use crate::tests::support::eventually;

const CONTRACTS: &str = "name, start_block, next_block, undecoded_logs, definition";

impl World {
    pub(super) async fn check_against_a_fresh_index(&mut self) {
        let node = SimNode::start((*self.node.chain()).clone()).await.unwrap();
        let setup = &mut self.operator.setup;
        setup.start = self.db.text("SELECT history_from FROM networks").await.parse().ok();
        let config = setup.yaml(&self.db.url, &node.url());
        let config =
            config.split("streams:").next().unwrap().replace("{ url:", "{ schema: fresh, url:");
        let _fresh = Instance::start(&self.operator.prism, &config);

        let difference = |columns: &str, ours: &str, theirs: &str| {
            let [ours, theirs] =
                [ours, theirs].map(|table| format!("SELECT {columns} FROM {table}"));
            format!(
                "SELECT json_agg(t) FROM (({ours} EXCEPT ALL {theirs}) UNION ALL ({theirs} EXCEPT ALL {ours})) t"
            )
        };
        let is_level = format!(
            "SELECT ({}) IS NULL AND tip_hash = (SELECT tip_hash FROM networks) FROM fresh.networks",
            difference("name, next_block", "contracts", "fresh.contracts")
        );
        eventually("the fresh index was complete", async || {
            skip(Duration::from_millis(100));
            self.db.text(&is_level).await == "true"
        })
        .await;

        let shared = setup.tables().into_iter().chain(["raw_logs", "factory_children"]);
        let mut pairs =
            Vec::from_iter(shared.map(|it| ("*", it.to_owned(), format!("fresh.{it}"))));
        let events = setup.contracts.iter().flat_map(|contract| contract.tables());
        pairs.extend(events.map(|it| ("*", it.to_owned(), format!("fresh_{it}"))));
        pairs.push((CONTRACTS, "contracts".into(), "fresh.contracts".into()));
        // With no other table, old headers may be left out.
        let headers = if setup.index.is_empty() { "blocks" } else { "" };
        let covered = format!("coverage WHERE name NOT IN ('balances', 'candles', '{headers}')");
        pairs.push(("*", covered.clone(), format!("fresh.{covered}")));
        for (columns, ours, theirs) in pairs {
            assert_eq!(self.db.text(&difference(columns, &ours, &theirs)).await, "", "{ours}");
        }
    }
}
