//! What each derived table covers, how far it lags and whether it fails.

use prism_domain::{
    BlockNumber,
    internal::{DerivedState, DerivedStatus},
};

use super::{PgDerived, build::Build};
use crate::{
    networks::read_network,
    sql::{Result, Tx, int, query},
};

impl PgDerived {
    pub(super) async fn read_statuses(&self) -> Result<Vec<DerivedStatus>> {
        let (mut tx, mut statuses) = (self.database.snapshot().await?, Vec::new());
        for table in self.table_states(&mut tx).await? {
            let (live, target) = (table.live(), table.target());
            if live.is_none() && (table.sources.is_none() || !table.is_followed) {
                continue;
            }
            let is_filling = table.sources.as_ref().is_none_or(|sources| sources.is_filling);
            let state = match (target, live) {
                _ if !table.is_followed => DerivedState::Retired,
                _ if table.error.is_some() || target.is_some_and(|it| it.is_stuck) => {
                    DerivedState::Failing
                }
                (None, _) if is_filling => DerivedState::Waiting,
                (Some(build), _) if build.is_live => DerivedState::Following,
                (None, None) => DerivedState::Following,
                _ => DerivedState::Rebuilding,
            };
            let network = read_network(&mut tx, self.chain_id).await?;
            let end = self.database.end_of_sources(&mut tx, &network, &table.wanted).await?;
            let reached =
                target.map(|it| it.blocks.end).or(table.sources.as_ref().map(|it| it.first_block));
            let lag = end.zip(reached).map_or(0, |(end, reached)| end.saturating_sub(reached));
            let is_finished =
                target.is_some_and(|it| it.is_live && (it.is_ready || it.blocks.is_empty()));
            let covered = match live {
                Some(build) => self.covered(&mut tx, build).await?,
                None => 0..0,
            };
            let failing = target.filter(|_| table.is_followed);
            statuses.push(DerivedStatus {
                name: table.wanted.name.clone(),
                state,
                covered,
                lag,
                is_done: !table.is_followed
                    || table.sources.is_none()
                    || (is_finished && lag == 0 && !table.is_missing),
                error: table.error.clone().or(failing.and_then(|it| it.error.clone())),
                is_stuck: table.error.is_some()
                    || table.is_held_back
                    || failing.is_some_and(|it| it.is_stuck),
            });
        }
        Ok(statuses)
    }

    /// The blocks over which `build` equals its definition.
    pub(super) async fn covered(
        &self,
        tx: &mut Tx,
        build: &Build,
    ) -> Result<std::ops::Range<BlockNumber>> {
        let select =
            query("SELECT FROM derived_sources WHERE (layout, chain_id, signature) = ($1, $2, $3)");
        let select =
            select.bind(int(build.layout_id)).bind(int(self.chain_id.0)).bind(&build.signature);
        Ok(select.fetch_optional(&mut **tx).await?.map_or(0..0, |_| build.blocks.clone()))
    }
}
