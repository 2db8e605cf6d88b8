//! Waiting for what follows a bookmark.

use std::{sync::Arc, time::Duration};

use prism_domain::{
    BlockNumber, Epoch, Name,
    internal::{Bookmark, News, Subscription},
    ports::StoreError,
};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use super::step::{ReadPlan, Step};
use crate::Api;

/// For what no signal announces: another instance's commit.
const POLL: Duration = Duration::from_millis(250);
const PAUSE_IN_BACKFILL: Duration = Duration::from_secs(1);

/// Where the tables ended a moment ago.
pub(super) struct Horizon {
    seen_at: Instant,
    epoch: Epoch,
    end: BlockNumber,
}

/// What a feed reads.
pub(super) struct Source {
    pub api: Arc<Api>,
    pub network: Name,
    pub subscription: Subscription,
    pub committed: watch::Sender<()>,
    pub reads_behind: Arc<Semaphore>,
    pub horizon: Mutex<Option<Horizon>>,
    /// The last error, so that it is logged once.
    pub trouble: Mutex<Option<StoreError>>,
}

impl Source {
    /// `None` if `bookmark` is of another database.
    pub(super) async fn step_after(&self, bookmark: &Bookmark, mut plan: ReadPlan) -> Option<Step> {
        // Storing blocks comes first. Readers lose nothing by falling behind.
        if self.api.monitor.is_backfilling(&self.network) {
            sleep(PAUSE_IN_BACKFILL).await;
        }
        let (mut committed, mut is_early) = (self.committed.subscribe(), false);
        loop {
            committed.mark_unchanged();
            let news = match is_early {
                true => self.read_early(bookmark, plan).await,
                false => self.read(bookmark, plan).await,
            };
            match news {
                Some(News::Update(update)) => return Some(Step::new(*update, plan)),
                Some(News::Foreign) => return None,
                Some(News::Nothing(end)) => {
                    is_early = end < bookmark.next_block;
                    plan.is_behind = end != bookmark.next_block;
                }
                // It may have taken too long.
                None => plan.blocks = 1,
            }
            match plan.is_behind {
                true => sleep(POLL).await,
                false => drop(timeout(POLL, committed.changed()).await),
            }
        }
    }

    /// `None` if it failed.
    async fn read(&self, bookmark: &Bookmark, plan: ReadPlan) -> Option<News> {
        let _turn = if plan.is_behind { self.reads_behind.acquire().await.ok() } else { None };
        let news = self.api.live.after(&self.subscription, bookmark, plan.blocks).await;
        let mut trouble = self.trouble.lock().await;
        match &news {
            Err(error) if trouble.replace(error.clone()).as_ref() != Some(error) => {
                tracing::warn!(network = %self.network, "live readers wait: {error}");
            }
            Ok(News::Update(_)) => *trouble = None,
            _ => {}
        }
        news.ok()
    }

    /// Readers that are ahead of the tables may each be at another block, and one look serves all.
    async fn read_early(&self, bookmark: &Bookmark, plan: ReadPlan) -> Option<News> {
        let mut horizon = self.horizon.lock().await;
        let is_still_early = |it: &&Horizon| {
            it.seen_at.elapsed() < POLL
                && it.epoch == bookmark.epoch
                && it.end < bookmark.next_block
        };
        if let Some(known) = horizon.as_ref().filter(is_still_early) {
            return Some(News::Nothing(known.end));
        }
        let news = self.read(bookmark, plan).await;
        if let Some(News::Nothing(end)) = news {
            *horizon = Some(Horizon { seen_at: Instant::now(), epoch: bookmark.epoch, end });
        }
        news
    }
}
