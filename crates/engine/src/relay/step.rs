//! Moving one stream's cursor over one network: read, send, then acknowledge.

use std::{sync::Arc, time::Duration};

use prism_domain::{
    BlockNumber, ChainId, Message, Name,
    internal::{
        Backlog, Composer, Cursor, Debt, Lateness, Outbox, Owed, StoredBlock, Subscription,
    },
    ports::{Sink, StoreError},
};
use tokio::time::Instant;

use super::sender::{Sender, Undelivered};
use crate::progress::Relayed;

/// The most blocks with events that are read at once. The store also bounds their bytes.
const MAX_PAGE: u64 = 512;
const FIRST_PAGE: u64 = 8;
/// A slow destination's progress is recorded this often, and reorgs are looked for.
const SLICE: Duration = Duration::from_secs(1);

/// A relay could not take its step.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RelayError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Sink(#[from] Undelivered),
}

impl RelayError {
    /// The message that the destination did not take, if it was given only that one.
    pub(super) fn refused(&self) -> Option<&Message> {
        if let Self::Sink(undelivered) = self { undelivered.message.as_deref() } else { None }
    }
}

/// Delivers one network to one stream, at least once and in order.
pub struct Relay {
    stream: Name,
    network: Name,
    chain_id: ChainId,
    subscription: Subscription,
    outbox: Arc<dyn Outbox>,
    sender: Sender,
    page: u64,
}

impl Relay {
    /// `outbox` is that of `stream` on `network`.
    pub fn new(
        stream: Name,
        network: Name,
        chain_id: ChainId,
        subscription: Subscription,
        outbox: Arc<dyn Outbox>,
        sink: Arc<dyn Sink>,
    ) -> Self {
        let (sender, page) = (Sender::new(sink), FIRST_PAGE);
        Self { stream, network, chain_id, subscription, outbox, sender, page }
    }

    /// A step that has no message succeeds even then.
    pub(super) fn was_last_refused(&self) -> bool {
        self.sender.was_refused
    }

    /// Sends one reorg, one page of blocks or of history, or one finality notice. Safe to drop at any point.
    /// `None` until the network has come far enough for the stream to have a cursor.
    pub async fn step(&mut self) -> Result<Option<Relayed>, RelayError> {
        let Some(page) = self.outbox.read(&self.subscription, self.page).await? else {
            return Ok(None);
        };
        let (cursor, position) = (page.cursor, page.position);
        self.sender.skipped = page.skipped;
        let composer = Composer {
            scope: format!("{} {} {}", page.store.id, self.stream, cursor.replays),
            store: page.store.name,
            store_from: page.store_from,
            network: self.network.clone(),
            chain_id: self.chain_id,
            max_bytes: self.sender.sink.max_message_bytes(),
        };
        let busy = Relayed { position, cursor, idle: false, owes_history: false };
        let moved = match page.backlog {
            Backlog::Empty => return Ok(Some(Relayed { idle: true, ..busy })),
            Backlog::Awaited => {
                let (idle, owes_history) = (true, true);
                return Ok(Some(Relayed { position, cursor, idle, owes_history }));
            }
            Backlog::Debts(debts) => {
                self.outbox.owe(cursor, &debts).await?;
                return Ok(Some(busy));
            }
            Backlog::History { cause, blocks, owed, next_block } => {
                let scope = match cause {
                    Lateness::Gap(gap) => format!("{} {}", composer.scope, gap.0),
                    Lateness::Addresses(replay) => {
                        format!("{} addresses {}", composer.scope, replay.0)
                    }
                };
                let (composer, mut reached) = (Composer { scope, ..composer }, owed.start);
                let outcome = self.forward(&composer, &blocks, next_block, &mut reached).await;
                if reached > owed.start || outcome.is_ok() {
                    let announced = reached.min(cursor.next_final).min(position.first_unfinal());
                    self.announce_again(&composer, &blocks, announced).await?;
                    let left = reached..owed.end;
                    match cause {
                        Lateness::Gap(gap) => {
                            self.outbox
                                .owe(cursor, &[Debt { gap, owed: Owed::Blocks(left) }])
                                .await?
                        }
                        Lateness::Addresses(replay) => {
                            self.outbox.owe_addresses(replay, left).await?
                        }
                    }
                }
                outcome?;
                self.sender.forget_accepted();
                return Ok(Some(busy));
            }
            Backlog::DeadLetter(message) => {
                self.resend(message).await?;
                return Ok(Some(busy));
            }
            Backlog::Reorg(reorg, store) => {
                let (is_sent, moved) = self.subscription.retract(cursor, &reorg);
                if is_sent {
                    self.sender.send(Composer { store, ..composer }.reorg(&reorg)).await?;
                }
                moved
            }
            Backlog::Finalized(block, epoch) => {
                self.sender.send(vec![composer.finalized(block, epoch)]).await?;
                Cursor { next_final: block.number + 1, ..cursor }
            }
            Backlog::Blocks { blocks, next_block } => {
                let mut reached = cursor.next_block;
                let outcome = self.forward(&composer, &blocks, next_block, &mut reached).await;
                let moved = Cursor { next_block: reached, ..cursor };
                if let Err(error) = outcome {
                    if moved != cursor {
                        self.outbox.advance(cursor, moved).await?;
                    }
                    return Err(error);
                }
                moved
            }
        };
        self.outbox.advance(cursor, moved).await?;
        self.sender.forget_accepted();
        Ok(Some(Relayed { cursor: moved, ..busy }))
    }

    /// It gets one try, so that it can't block the stream a second time.
    async fn resend(&self, message: Message) -> Result<(), StoreError> {
        let (stream, network, id) = (&self.stream, &self.network, &message.id);
        let outcome = self.sender.sink.publish(std::slice::from_ref(&message)).await;
        let failure = outcome.err().map(|error| error.to_string());
        match &failure {
            None => tracing::info!(%stream, %network, %id, "a dead letter was delivered"),
            Some(why) => {
                tracing::warn!(%stream, %network, %id, "a dead letter failed again, and is kept: {why}")
            }
        }
        self.outbox.note_resent(id, failure.as_deref()).await
    }

    /// The stream has called the blocks below `end` final, before these events of theirs were sent.
    async fn announce_again(
        &mut self,
        composer: &Composer,
        blocks: &[StoredBlock],
        end: BlockNumber,
    ) -> Result<(), Undelivered> {
        let announced = &blocks[..blocks.partition_point(|block| block.content.id.number < end)];
        let newest = announced.chunk_by(|a, b| a.epoch == b.epoch).filter_map(<[_]>::last);
        let notices = newest.filter(|_| self.subscription.notify_finalized);
        let notices: Vec<_> =
            notices.map(|it| composer.finalized(it.content.id, it.epoch)).collect();
        self.sender.send(notices).await
    }

    /// Sends `blocks`, keeping `reached` at the first block that is not wholly accepted.
    async fn forward(
        &mut self,
        composer: &Composer,
        blocks: &[StoredBlock],
        end: BlockNumber,
        reached: &mut BlockNumber,
    ) -> Result<(), RelayError> {
        // It grows again only if all of this page goes out in time.
        let grown = (self.page * 2).min(MAX_PAGE);
        self.page = self.page.div_ceil(2);
        let rows = blocks.iter().flat_map(|block| &block.content.rows);
        let mut watched = self.subscription.filter.candidates(rows);
        if !watched.is_empty() {
            watched = self.outbox.watched(watched).await?;
        }
        let (started, mut batch) = (Instant::now(), Vec::new());
        for block in blocks {
            batch.extend(
                composer.events(block, |row| self.subscription.filter.accepts(row, &watched)),
            );
            if batch.len() >= self.sender.sink.max_batch() {
                self.sender.send(std::mem::take(&mut batch)).await?;
                *reached = block.content.id.number + 1;
                self.sender.forget_accepted();
                if started.elapsed() > SLICE {
                    return Ok(());
                }
            }
        }
        self.sender.send(batch).await?;
        (*reached, self.page) = (end, grown);
        Ok(())
    }
}
