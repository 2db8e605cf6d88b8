//! Reading once for all the readers that are at the same place.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, PoisonError, Weak},
};

use prism_domain::internal::Bookmark;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    source::Source,
    step::{ReadPlan, Step},
};

/// How many steps are kept for readers that are a moment behind the others.
const RECENT: usize = 4;

/// The step after one bookmark. A task of its own reads it, so that no reader can hold it up.
pub(super) struct Slot {
    outcome: watch::Receiver<Option<Arc<Step>>>,
    _reading: AbortOnDropHandle<()>,
}

impl Slot {
    pub(super) async fn step(&self) -> Option<Arc<Step>> {
        self.outcome.clone().wait_for(Option::is_some).await.ok()?.clone()
    }
}

#[derive(Default)]
struct Slots {
    by_bookmark: BTreeMap<Bookmark, Weak<Slot>>,
    recent: VecDeque<Arc<Slot>>,
}

/// The steps of one network and `include`.
pub(super) struct Feed {
    source: Arc<Source>,
    slots: Mutex<Slots>,
}

impl Feed {
    pub(super) fn new(source: Source) -> Self {
        Self { source: Arc::new(source), slots: Mutex::default() }
    }

    /// `plan` counts only if no other reader has asked for the same.
    pub(super) fn slot(&self, bookmark: &Bookmark, plan: ReadPlan) -> Arc<Slot> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(slot) = slots.by_bookmark.get(bookmark).and_then(Weak::upgrade) {
            return slot;
        }
        let (source, from, (sender, outcome)) =
            (self.source.clone(), bookmark.clone(), watch::channel(None));
        let reading = tokio::spawn(async move {
            if let Some(step) = source.step_after(&from, plan).await {
                sender.send_replace(Some(Arc::new(step)));
            }
        });
        let slot = Arc::new(Slot { outcome, _reading: AbortOnDropHandle::new(reading) });
        slots.recent.push_front(slot.clone());
        slots.recent.truncate(RECENT);
        slots.by_bookmark.retain(|_, slot| slot.strong_count() > 0);
        slots.by_bookmark.insert(bookmark.clone(), Arc::downgrade(&slot));
        slot
    }
}
