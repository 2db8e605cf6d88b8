//! Keeping a network's derived tables up with their sources. It needs no endpoint.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use futures_util::{StreamExt, future::abortable, stream::FuturesUnordered};
use prism_domain::{
    internal::{Activity, Advance, BuildId, DerivedStatus, DerivedTables, Remaining},
    ports::StoreError,
};
use tokio::time::{Instant, sleep, timeout};

use super::NetworkTask;
use crate::{
    Backoff, Complaints, Progress,
    waiting::{Lull, await_network},
};

/// For what no commit announces: a new definition, or a change to a source's history.
const POLL: Duration = Duration::from_secs(1);
/// While something is left that only waits for its moment.
const SOON: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// How many blocks a step takes. A rollback may have to wait for one, and to repeat one.
struct Stride(u64);

impl Stride {
    const FIRST: Self = Self(16);
    const BYTES: f64 = 4e6;
    /// Far above what a step takes whatever its size, and well within its time limit.
    const SECONDS: f64 = 10.0;

    fn after(&mut self, blocks: u64, bytes: usize, time: Duration) {
        let room = (Self::BYTES / bytes as f64).min(Self::SECONDS / time.as_secs_f64());
        self.0 = ((blocks as f64 * room) as u64).clamp(1, self.0.saturating_mul(4));
    }

    /// That also leads a table right up to the block that it fails at.
    fn after_failure(&mut self, blocks: u64) {
        self.0 = (blocks / 4).max(1);
    }
}

/// A follower that has yet to say anything waits with no reason.
fn may_be_backfilling(progress: &Progress) -> bool {
    let condition = progress.condition();
    condition.activity == Activity::Backfilling || condition == Activity::Waiting.into()
}

impl NetworkTask {
    /// `None` until the network is stored, or while the database is down.
    async fn derived_tables(&self) -> Option<std::sync::Arc<dyn DerivedTables>> {
        let stored = self.store.network_named(&self.network.name).await.ok()??;
        Some(self.store.chain(stored.spec.chain_id).derived)
    }

    /// Each build has a loop of its own, so that one that is slow or fails holds up no other.
    pub(super) async fn derive(&self) -> Infallible {
        let mut committed = self.committed.subscribe();
        let stored =
            await_network(&*self.store, &self.network.name, &mut committed, POLL, |_| true).await;
        let tables = self.store.chain(stored.spec.chain_id).derived;
        let (wanted, mut running) = (tokio::sync::watch::Sender::new(BTreeSet::new()), Vec::new());
        let survey = async {
            let mut lull = Lull::new(&self.committed);
            loop {
                // The follower reports a database that is down.
                if let Ok(builds) = tables.builds().await {
                    wanted.send_replace(BTreeSet::from_iter(builds));
                }
                // A build moves on, and is promoted, with no commit of the network's.
                let has_builds = !wanted.borrow().is_empty();
                if has_builds { sleep(POLL).await } else { lull.pause(POLL).await }
            }
        };
        let work = async {
            let (mut loops, mut wanted) = (FuturesUnordered::new(), wanted.subscribe());
            loop {
                tokio::select! { _ = wanted.changed() => {}, Some(_) = loops.next() => continue }
                let mut builds = wanted.borrow_and_update().clone();
                let ended = running.extract_if(.., |(build, _)| !builds.remove(build));
                ended
                    .for_each(|(_, handle): (_, futures_util::future::AbortHandle)| handle.abort());
                for (build, name) in builds {
                    let (future, handle) = abortable(self.advance(&*tables, build, name.clone()));
                    loops.push(future);
                    running.push(((build, name), handle));
                }
            }
        };
        tokio::select! { never = survey => never, never = work => never }
    }

    async fn advance(
        &self,
        tables: &dyn DerivedTables,
        build: BuildId,
        table: String,
    ) -> Infallible {
        let (network, mut committed) = (&self.network.name, self.committed.subscribe());
        let (mut stride, mut backoff, mut complaints) =
            (Stride::FIRST, Backoff::up_to(LONGEST_RETRY), Complaints::default());
        let (mut finishing, mut next_finish) = (Backoff::up_to(6 * LONGEST_RETRY), Instant::now());
        loop {
            committed.mark_unchanged();
            let started = Instant::now();
            let then = match tables.advance(build, stride.0).await {
                Ok(Advance::Made { blocks, bytes, then }) => {
                    if blocks > 0 {
                        stride.after(blocks, bytes, started.elapsed());
                        backoff = Backoff::up_to(LONGEST_RETRY);
                    }
                    // More has come during so long a step, and indexes would slow its merge.
                    if blocks > Stride::FIRST.0 { Remaining::Blocks } else { then }
                }
                Ok(Advance::TooMuch(blocks) | Advance::Failed { blocks: blocks @ 2.., .. }) => {
                    stride.after_failure(blocks);
                    continue;
                }
                Ok(Advance::Failed { message, .. }) => {
                    if complaints.is_due(&message) {
                        tracing::warn!(%network, %table, "a derived table failed, and will be tried again: {message}");
                    }
                    stride.after_failure(1);
                    sleep(backoff.pause()).await;
                    continue;
                }
                Err(StoreError::Conflict) => continue,
                Err(error) => {
                    if complaints.is_due(&error.to_string()) {
                        tracing::warn!(%network, %table, "a derived table waits: {error}");
                    }
                    stride.after_failure(stride.0);
                    sleep(backoff.pause()).await;
                    continue;
                }
            };
            let pause = match then {
                Remaining::Blocks => continue,
                Remaining::Nothing => POLL,
                Remaining::Indexes if may_be_backfilling(&self.progress.borrow()) => SOON * 2,
                Remaining::Indexes | Remaining::Takeover => {
                    // The store records a failure.
                    if Instant::now() >= next_finish {
                        let _ = tables.finish(build).await;
                        next_finish = Instant::now() + finishing.pause();
                    }
                    POLL
                }
            };
            let _ = timeout(pause, committed.changed()).await;
        }
    }

    /// For a run that is about to end: waits until each derived table is done or stuck, and returns
    /// those that are stuck.
    pub async fn finish_derived(&self) -> Vec<DerivedStatus> {
        loop {
            let statuses = async { self.derived_tables().await?.statuses().await.ok() };
            match statuses.await {
                Some(all) if all.iter().all(|it| it.is_done || it.is_stuck) => {
                    return all.into_iter().filter(|it| !it.is_done).collect();
                }
                _ => sleep(SOON).await,
            }
        }
    }
}
