use async_trait::async_trait;

use super::StoreError;
use crate::{BlockNumber, Bookmark, Composer, Name, Reorg, StoredBlock, Subscription};

/// What a live reader gets next.
#[derive(Debug, Clone)]
pub enum Change {
    /// A rollback.
    Reorg(Reorg),
    /// The blocks that have an included row, oldest first. They may be none.
    Blocks(Vec<StoredBlock>),
}

/// One step of a live reader.
#[derive(Debug, Clone)]
pub struct Update {
    /// What happened.
    pub change: Change,
    /// What writes its messages.
    pub composer: Composer,
    /// Where the reader is afterwards.
    pub next: Bookmark,
    /// Whether the store already has more.
    pub has_more: bool,
}

/// What follows a bookmark.
#[derive(Debug, Clone)]
pub enum News {
    /// Nothing yet. In the bookmark's epoch, the tables lack the blocks from this one on.
    Nothing(BlockNumber),
    /// This.
    Update(Box<Update>),
    /// Nothing ever will: the bookmark is of another database, or what follows it is pruned.
    Foreign,
}

/// The tables, for readers that keep their own place. It records nothing of them.
#[async_trait]
pub trait Live: Send + Sync {
    /// Where a reader starts that has come as far as `from`, or else is new. `None` if `from` is of
    /// another database or network, or what follows it is pruned.
    async fn start(
        &self,
        network: &Name,
        subscription: &Subscription,
        from: Option<Bookmark>,
    ) -> Result<Option<Bookmark>, StoreError>;

    /// With at most `blocks` blocks.
    async fn after(
        &self,
        subscription: &Subscription,
        bookmark: &Bookmark,
        blocks: u64,
    ) -> Result<News, StoreError>;
}
