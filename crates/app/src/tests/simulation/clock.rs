//! Skipping the time in which prism only waits. Its own pauses and deadlines stay as they are.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{advance, pause, resume, sleep};

use super::World;

const GLANCE: Duration = Duration::from_millis(6);
const IS_BUSY: &str = "SELECT EXISTS (SELECT FROM pg_stat_get_activity(NULL)
    WHERE datid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND application_name LIKE 'prism%'
      AND (state IS DISTINCT FROM 'idle' OR state_change > now() - interval '3 ms'))";
/// For a prism that never rests, or that waits with a transaction open.
const MOST_GLANCES: u32 = 150;

/// Wakes every loop whose pause ends within `time`.
pub(super) fn skip(time: Duration) {
    pause();
    // The clock moves at the first poll. While paused, it would also run on whenever all wait.
    let _ = advance(time).now_or_never();
    resume();
}

impl World {
    /// Waits until neither the node nor the database hears from prism.
    pub(super) async fn await_rest(&self) {
        for _ in 0..MOST_GLANCES {
            let requests = self.node.node.requests();
            sleep(GLANCE).await;
            if self.node.node.requests() == requests
                && !sqlx::query_scalar::<_, bool>(IS_BUSY).fetch_one(&self.db.pool).await.unwrap()
            {
                return;
            }
        }
    }

    /// Lets prism work until it rests, or only for a moment, so that the next move catches it at it.
    pub(super) async fn take_turn(&mut self) {
        skip(Duration::from_millis(self.rng.u64(..1_500)));
        match self.rng.bool() {
            true => self.await_rest().await,
            false => sleep(Duration::from_millis(self.rng.u64(..60))).await,
        }
    }
}
