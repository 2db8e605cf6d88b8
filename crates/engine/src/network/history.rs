//! Running the fillers of a network's gaps.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use prism_domain::internal::{
    Activity, Checkpoint, Condition, Coverage, Gap, NetworkSpec, NetworkStore,
};
use tokio::time::sleep;

use super::{NetworkTask, may_fill};
use crate::{EventHistory, HistoryProgress, Progress, RightOfWay, TableHistory, waiting::Lull};

/// How soon a gap that waits is looked at again.
const PAUSE: Duration = Duration::from_millis(100);
/// For a revision that the follower has yet to see.
const POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Filler {
    Tables,
    Events,
}

impl NetworkTask {
    /// What it has yet to fill.
    pub(super) fn history_of(&self, coverage: &Coverage) -> HistoryProgress {
        let followed: HashSet<_> =
            Checkpoint::followed(&coverage.checkpoints).map(|it| it.0.name.as_str()).collect();
        let mut gaps = coverage.gaps.clone();
        gaps.retain(|gap| gap.contract().is_none_or(|name| followed.contains(name)));
        HistoryProgress {
            revision: coverage.network.position.revision,
            gaps,
            troubles: <_>::default(),
        }
    }

    /// Two loops, so that trouble with one kind of request doesn't slow the other down.
    pub(super) async fn fill_history(
        &self,
        spec: &NetworkSpec,
        right_of_way: &RightOfWay,
    ) -> Infallible {
        let (network, source, metrics) = (&self.network, &self.source, &self.metrics);
        let store = self.store.chain(spec.chain_id);
        let of_tables = async {
            let mut tables = TableHistory::new(
                network,
                source.clone(),
                store.clone(),
                metrics.clone(),
                right_of_way.clone(),
            );
            loop {
                let coverage = self.await_gaps(&store, Filler::Tables).await;
                // The follower's overlapping writes would lose to these, and new blocks come first.
                let is_at_head = self.progress.borrow().follower.activity != Activity::Backfilling;
                let has_tried = is_at_head && tables.step(&coverage).await;
                self.end_step(Filler::Tables, tables.trouble(), has_tried).await;
            }
        };
        let of_events = async {
            let mut events = EventHistory::new(
                source.clone(),
                store.clone(),
                metrics.clone(),
                right_of_way.clone(),
            );
            loop {
                let has_tried = events.step(&self.await_gaps(&store, Filler::Events).await).await;
                self.end_step(Filler::Events, events.trouble(), has_tried).await;
            }
        };
        tokio::select! { never = of_tables => never, never = of_events => never }
    }

    /// Publishes the gaps each time that it reads them, until there is one for `filler`.
    async fn await_gaps(&self, store: &NetworkStore, filler: Filler) -> Coverage {
        let (mut progress, is_own) = (self.progress.subscribe(), |gap: &Gap| {
            gap.lack.is_of_contract() == (filler == Filler::Events)
        });
        let mut lull = Lull::new(&self.committed);
        loop {
            let _ = progress.wait_for(may_fill).await;
            // The follower reports a database that is down.
            let Ok(coverage) = store.coverage.coverage().await else {
                sleep(POLL).await;
                continue;
            };
            let mut history = self.history_of(&coverage);
            let (revision, has_gaps) = (history.revision, history.gaps.iter().any(is_own));
            let is_news = self.progress.send_if_modified(|now| {
                history.troubles =
                    now.history.as_ref().map(|it| it.troubles.clone()).unwrap_or_default();
                history.troubles[filler as usize].take_if(|_| !has_gaps);
                now.history.replace(history) != now.history
            });
            if is_news {
                self.committed.send_replace(());
            }
            if has_gaps {
                return coverage;
            }
            let is_revised = |now: &Progress| now.position.is_some_and(|at| at.revision > revision);
            tokio::select! { () = lull.pause(POLL) => {}, _ = progress.wait_for(is_revised) => {} }
        }
    }

    async fn end_step(&self, filler: Filler, trouble: Option<Condition>, has_tried: bool) {
        self.progress.send_if_modified(|now| {
            let slot = now.history.as_mut().map(|it| &mut it.troubles[filler as usize]);
            slot.is_some_and(|slot| std::mem::replace(slot, trouble) != *slot)
        });
        if !has_tried {
            sleep(PAUSE).await;
        }
    }
}
