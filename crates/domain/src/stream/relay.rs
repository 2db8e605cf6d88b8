//! Moving one stream's cursor over one network: read, send, then acknowledge.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Composer, Cursor, Delivery, Event, Message, StoredBlock, Subscription, Watchlists};
use crate::{
    BlockNumber, ChainId, Name, Position, Reorg, ReorgSource,
    ports::{Backlog, Outbox, Sink, SinkError, StoreError},
};

/// The most blocks with events that are read at once. The store also bounds their bytes.
const MAX_PAGE: u64 = 512;
/// A slow destination's progress is recorded this often, and reorgs are looked for.
const SLICE: Duration = Duration::from_secs(1);

/// A relay could not take its step.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RelayError {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The destination failed.
    #[error(transparent)]
    Sink(#[from] SinkError),
}

/// What a step found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Relayed {
    /// The network's position when it read.
    pub position: Position,
    /// The cursor after the step.
    pub cursor: Cursor,
    /// Whether there was nothing to do.
    pub idle: bool,
}

/// Delivers one network to one stream, at least once and in order.
pub struct Relay {
    stream: Name,
    network: Name,
    chain_id: ChainId,
    subscription: Subscription,
    outbox: Arc<dyn Outbox>,
    sink: Arc<dyn Sink>,
    page: u64,
    /// Accepted parts of what the cursor has not passed, so that a retry needn't start over.
    accepted: HashSet<String>,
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
        Self {
            stream,
            network,
            chain_id,
            subscription,
            outbox,
            sink,
            page: 8,
            accepted: HashSet::new(),
        }
    }

    /// Sends one reorg, one page of blocks or one finality notice. Safe to drop at any point.
    /// `None` until the network has come far enough for the stream to have a cursor.
    pub async fn step(&mut self) -> Result<Option<Relayed>, RelayError> {
        let Some(page) = self.outbox.read(&self.subscription, self.page).await? else {
            return Ok(None);
        };
        let (cursor, position) = (page.cursor, page.position);
        let composer = Composer {
            scope: format!("{} {} {}", page.store.id, self.stream, cursor.replays),
            store: page.store.name,
            store_from: page.store_from,
            network: self.network.clone(),
            chain_id: self.chain_id,
            max_bytes: self.sink.max_message_bytes(),
        };
        let moved = match page.backlog {
            Backlog::Empty => return Ok(Some(Relayed { position, cursor, idle: true })),
            Backlog::Reorg(reorg) => self.retract(&composer, cursor, &reorg).await?,
            Backlog::Finalized(block, epoch) => {
                self.send(&[composer.finalized(block, epoch)]).await?;
                Cursor { next_final: block.number + 1, ..cursor }
            }
            Backlog::Blocks { blocks, next_block } => {
                let mut reached = cursor.next_block;
                let outcome = self.forward(&composer, &blocks, next_block, &mut reached).await;
                self.page = if reached == next_block {
                    (self.page * 2).min(MAX_PAGE)
                } else {
                    self.page.div_ceil(2)
                };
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
        self.accepted.clear();
        Ok(Some(Relayed { position, cursor: moved, idle: false }))
    }

    async fn retract(
        &mut self,
        composer: &Composer,
        cursor: Cursor,
        reorg: &Reorg,
    ) -> Result<Cursor, RelayError> {
        let resume = (reorg.fork_block + 1).max(cursor.first_block);
        let takes_back_final_blocks = match reorg.source {
            ReorgSource::Manual => true,
            ReorgSource::Restore => false,
            _ => cursor.next_block > resume,
        };
        // An instant stream is told even if its cursor is below the fork: a message that was
        // never acknowledged may have arrived.
        if self.subscription.delivery == Delivery::Instant || takes_back_final_blocks {
            self.send(&composer.reorg(reorg)).await?;
        }
        let mut moved = Cursor {
            epoch: reorg.epoch,
            next_block: cursor.next_block.min(resume),
            next_final: cursor.next_final.min(resume),
            ..cursor
        };
        if reorg.source == ReorgSource::Restore {
            // A `finalized` covers only its own store's events, so the pending ones go out again.
            if self.subscription.notify_finalized {
                moved.next_block = moved.next_block.min(moved.next_final);
            }
            moved.store_from = moved.next_block;
        }
        Ok(moved)
    }

    /// Sends `blocks`, keeping `reached` at the first block that is not wholly accepted.
    async fn forward(
        &mut self,
        composer: &Composer,
        blocks: &[StoredBlock],
        end: BlockNumber,
        reached: &mut BlockNumber,
    ) -> Result<(), RelayError> {
        let events: Vec<_> = blocks.iter().map(Event::all_of).collect();
        let mut candidates = Watchlists::new();
        events
            .iter()
            .flatten()
            .for_each(|event| self.subscription.filter.add_candidates(event, &mut candidates));
        let watched = if candidates.is_empty() {
            candidates
        } else {
            self.outbox.watched(candidates).await?
        };

        let (started, mut batch) = (Instant::now(), Vec::new());
        for (block, events) in blocks.iter().zip(&events) {
            batch.extend(
                composer.events(block, events, |event| {
                    self.subscription.filter.accepts(event, &watched)
                }),
            );
            if batch.len() >= self.sink.max_batch() {
                self.send(&std::mem::take(&mut batch)).await?;
                *reached = block.rows.header.number + 1;
                self.accepted.clear();
                if started.elapsed() > SLICE {
                    return Ok(());
                }
            }
        }
        self.send(&batch).await?;
        *reached = end;
        Ok(())
    }

    async fn send(&mut self, messages: &[Message]) -> Result<(), SinkError> {
        let known =
            messages.iter().take_while(|message| self.accepted.contains(&message.id)).count();
        for batch in messages[known..].chunks(self.sink.max_batch().max(1)) {
            self.sink.publish(batch).await?;
            self.accepted.extend(batch.iter().map(|message| message.id.clone()));
        }
        Ok(())
    }
}
