//! Moving one stream's cursor over one network: read, send, then acknowledge.

use std::{collections::HashSet, sync::Arc, time::Duration};

use prism_domain::{
    BlockNumber, ChainId, Message, Name,
    internal::{
        Backlog, Composer, Cursor, Debt, Outbox, Owed, StoredBlock, Subscription, Watchlists,
    },
    ports::{Sink, SinkError, StoreError},
};
use tokio::time::Instant;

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
    Sink(#[from] SinkError),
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
        let (page, accepted) = (FIRST_PAGE, HashSet::new());
        Self { stream, network, chain_id, subscription, outbox, sink, page, accepted }
    }

    /// Sends one reorg, one page of blocks or of history, or one finality notice. Safe to drop at any point.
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
            Backlog::History { gap, blocks, owed, next_block } => {
                let composer =
                    Composer { scope: format!("{} {}", composer.scope, gap.0), ..composer };
                let mut reached = owed.start;
                let outcome = self.forward(&composer, &blocks, next_block, &mut reached).await;
                if reached > owed.start {
                    self.announce_again(&composer, &blocks, reached.min(cursor.next_final)).await?;
                    let owed = Owed::Blocks(reached..owed.end);
                    self.outbox.owe(cursor, &[Debt { gap, owed }]).await?;
                }
                outcome?;
                self.accepted.clear();
                return Ok(Some(busy));
            }
            Backlog::Reorg(reorg, store) => {
                let (is_sent, moved) = self.subscription.retract(cursor, &reorg);
                if is_sent {
                    self.send(&Composer { store, ..composer }.reorg(&reorg)).await?;
                }
                moved
            }
            Backlog::Finalized(block, epoch) => {
                self.send(&[composer.finalized(block, epoch)]).await?;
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
        self.accepted.clear();
        Ok(Some(Relayed { cursor: moved, ..busy }))
    }

    /// The stream has called the blocks below `end` final, before these events of theirs were sent.
    async fn announce_again(
        &mut self,
        composer: &Composer,
        blocks: &[StoredBlock],
        end: BlockNumber,
    ) -> Result<(), SinkError> {
        let announced = &blocks[..blocks.partition_point(|block| block.content.id.number < end)];
        let newest = announced.chunk_by(|a, b| a.epoch == b.epoch).filter_map(<[_]>::last);
        let notices = newest.filter(|_| self.subscription.notify_finalized);
        let notices: Vec<_> =
            notices.map(|it| composer.finalized(it.content.id, it.epoch)).collect();
        self.send(&notices).await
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
        let (filter, mut watched) = (&self.subscription.filter, Watchlists::new());
        for row in blocks.iter().flat_map(|block| &block.content.rows) {
            filter.add_candidates(row, &mut watched);
        }
        if !watched.is_empty() {
            watched = self.outbox.watched(watched).await?;
        }
        let (started, mut batch) = (Instant::now(), Vec::new());
        for block in blocks {
            batch.extend(
                composer.events(block, |row| self.subscription.filter.accepts(row, &watched)),
            );
            if batch.len() >= self.sink.max_batch() {
                self.send(&std::mem::take(&mut batch)).await?;
                *reached = block.content.id.number + 1;
                self.accepted.clear();
                if started.elapsed() > SLICE {
                    return Ok(());
                }
            }
        }
        self.send(&batch).await?;
        (*reached, self.page) = (end, grown);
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
