//! Reading the tokens of a network's transfers, beside its follower.

use std::time::Duration;

use prism_domain::{
    ChainError,
    internal::{Activity, NetworkSpec, TokenRegistry},
};
use tokio::time::timeout;

use super::NetworkTask;
use crate::{Backoff, Progress, progress::TokenReading, waiting::Lull};

const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// How long a run that has stored its end block goes on for tokens alone.
const LAST_CHANCE: Duration = Duration::from_secs(30);

impl NetworkTask {
    pub(super) async fn read_tokens(&self, spec: &NetworkSpec) {
        if !self.network.reads_tokens || !self.network.index.has("token_transfers") {
            return;
        }
        let (network, tokens) = (&self.network.name, self.store.chain(spec.chain_id).tokens);
        self.progress.send_modify(|now| now.tokens = TokenReading::Running);
        let (mut progress, mut committed) = (self.progress.subscribe(), self.committed.subscribe());
        let is_ending = |now: &Progress| now.tokens == TokenReading::Ending;
        let (mut backoff, mut has_warned) = (Backoff::up_to(LONGEST_RETRY), false);
        let mut lull = Lull::new(&self.committed);
        loop {
            // A backfill can use every call that the endpoint allows.
            let is_at_head = |now: &Progress| {
                matches!(now.follower.activity, Activity::Following | Activity::Finished)
            };
            let is_last = progress.wait_for(is_at_head).await.is_ok_and(|now| is_ending(&now));
            committed.mark_unchanged();
            let (pause, is_idle) = match self.read_some(&*tokens).await {
                Ok(true) => {
                    backoff = Backoff::up_to(LONGEST_RETRY);
                    continue;
                }
                Ok(false) => (PAUSE, true),
                Err(error) => {
                    // The follower reports a database that is down.
                    if matches!(error, ChainError::Source(_)) && !has_warned {
                        tracing::warn!(%network, "a token could not be read, and will be asked again (`read_tokens: false` turns that off): {error}");
                        has_warned = true;
                    }
                    (PAUSE + backoff.pause(), false)
                }
            };
            if is_last {
                self.progress.send_modify(|now| now.tokens = TokenReading::Running);
            }
            let rest = async {
                tokio::time::sleep(pause).await;
                if is_idle {
                    tokio::select! { () = lull.pause(4 * PAUSE) => {}, _ = committed.changed() => {} }
                }
            };
            tokio::select! { () = rest => {}, _ = progress.wait_for(is_ending) => {} }
        }
    }

    /// Returns whether there was anything to do.
    async fn read_some(&self, tokens: &dyn TokenRegistry) -> Result<bool, ChainError> {
        let (has_searched, unread) = (tokens.discover().await?, tokens.unread().await?);
        for &(address, seen_in) in &unread {
            match self.source.token(address, seen_in).await {
                Ok(token) => tokens.record(address, &token).await?,
                Err(error) => {
                    return tokens
                        .postpone(address)
                        .await
                        .map_err(Into::into)
                        .and(Err(error.into()));
                }
            }
        }
        Ok(has_searched || !unread.is_empty())
    }

    /// For a run that is about to end: waits until the tokens are read, or one fails.
    pub async fn finish_tokens(&self) {
        self.progress.send_if_modified(|now| {
            let is_running = now.tokens == TokenReading::Running;
            is_running.then(|| now.tokens = TokenReading::Ending).is_some()
        });
        let mut progress = self.progress.subscribe();
        let done = progress.wait_for(|now| now.tokens != TokenReading::Ending);
        if timeout(LAST_CHANCE, done).await.is_err() {
            tracing::info!(network = %self.network.name, "some tokens are not read yet; the next run goes on with them");
        }
    }
}
