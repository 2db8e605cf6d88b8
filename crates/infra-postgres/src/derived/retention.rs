//! What derived tables need of the blocks that are to be pruned.

use prism_domain::{
    ChainId,
    internal::{Hold, Holder, StoredNetwork},
};

use super::{PgDerived, build::select_builds};
use crate::{
    Database,
    sql::{Result, Tx, int, query},
};

impl PgDerived {
    pub(crate) async fn holds(&self, tx: &mut Tx, network: &StoredNetwork) -> Result<Vec<Hold>> {
        let (mut holds, pruned_before) = (Vec::new(), network.position.pruned_before);
        for table in self.table_states(tx).await?.iter().filter(|it| it.is_followed) {
            let name = &table.wanted.name;
            let builds = table.live().into_iter().chain(table.target());
            let mut readers = Vec::from_iter(builds.map(|it| (&it.layout, it.blocks.clone())));
            if let (None, Some(first)) = (table.target(), table.first_block(pruned_before)) {
                readers.push((&table.wanted, first..first));
            }
            // One that needs a pruned block can't go on, whatever else is kept.
            for (layout, blocks) in readers.into_iter().filter(|it| it.1.end >= pruned_before) {
                if layout.has_join && !table.same_block {
                    holds.push(Hold { holder: Holder::Join(name.clone()), block: blocks.start });
                } else if Some(blocks.end)
                    < self.database.end_of_sources(tx, network, layout).await?
                {
                    holds.push(Hold { holder: Holder::Derived(name.clone()), block: blocks.end });
                }
            }
        }
        holds.dedup();
        Ok(holds)
    }
}

impl Database {
    /// Those of the network's builds, as SQL.
    pub(crate) async fn journals(&self, tx: &mut Tx, chain_id: ChainId) -> Result<Vec<String>> {
        let select = query(select_builds!("WHERE chain_id = $1")).bind(int(chain_id.0));
        select.fetch_all(&mut **tx).await?.iter().map(|row| Ok(self.build(row)?.journal)).collect()
    }
}
