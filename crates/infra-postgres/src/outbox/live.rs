//! What follows a live reader's bookmark.

use async_trait::async_trait;
use prism_domain::{
    BlockNumber, Epoch, Name, ReorgSource,
    internal::{
        Backlog, Bookmark, Change, Composer, Cursor, Live, NetworkRegistry, News, Subscription,
        Update,
    },
    ports::StoreError,
};

use super::{backlog::Pages, view::View};
use crate::{
    Database, gaps,
    sql::{ReadColumn, Result, int, port, query},
};

impl View {
    /// The epoch of the newest restore, and the first block that it may have changed.
    async fn last_restore(&mut self) -> Result<Option<(Epoch, BlockNumber)>> {
        let select = query(
            "SELECT epoch, fork_block + 1 FROM reorgs WHERE chain_id = $1 AND source = $2
             ORDER BY epoch DESC LIMIT 1",
        );
        let select = select.bind(int(self.network.spec.chain_id.0));
        let row = select.bind(ReorgSource::Restore.as_str()).fetch_optional(&mut *self.tx).await?;
        row.map(|row| Ok((row.read_at(0)?, row.read_at(1)?))).transpose()
    }

    /// Whether the reorgs lead from `bookmark` to the present.
    async fn knows(&mut self, bookmark: &Bookmark) -> Result<bool> {
        if bookmark.chain_id != self.network.spec.chain_id
            || bookmark.store > self.store.name
            || bookmark.next_block < self.network.position.pruned_before
        {
            return Ok(false);
        }
        if bookmark.store == self.store.name {
            return Ok(bookmark.epoch <= self.network.position.epoch);
        }
        Ok(self.last_restore().await?.is_some_and(|(epoch, _)| epoch > bookmark.epoch))
    }
}

#[async_trait]
impl Live for Database {
    async fn start(
        &self,
        network: &Name,
        subscription: &Subscription,
        from: Option<Bookmark>,
    ) -> Result<Option<Bookmark>, StoreError> {
        let stored = self.network_named(network).await?;
        let unstarted = || StoreError::Unavailable("the network has not started yet".into());
        let chain_id = stored.ok_or_else(unstarted)?.spec.chain_id;
        let mut view = View::open(self, chain_id, subscription).await?;
        if let Some(bookmark) = from {
            return Ok(view.knows(&bookmark).await?.then_some(bookmark));
        }
        let end = view.ready.map_or(view.network.position.next_block(), |ready| ready.blocks.end);
        let end = end.max(view.network.position.pruned_before);
        Ok(Some(Bookmark::new(view.store.name, &view.network, end)))
    }

    async fn after(
        &self,
        subscription: &Subscription,
        bookmark: &Bookmark,
        blocks: u64,
    ) -> Result<News, StoreError> {
        let chain_id = bookmark.chain_id;
        port(async {
            let mut view = View::open(self, chain_id, subscription).await?;
            if !view.knows(bookmark).await? {
                return Ok(News::Foreign);
            }
            let (pages, position) = (Pages { database: self, chain_id }, view.network.position);
            let cursor =
                Cursor { epoch: bookmark.epoch, next_block: bookmark.next_block, ..<_>::default() };
            let mut composer = Composer::new(view.network.spec.name.clone(), chain_id);
            composer.scope = format!("{} (live)", view.store.id);
            let notice = pages.notice(&mut view.tx, subscription, &position, cursor).await?;
            let ready = match (notice, view.ready.take()) {
                (Some(Backlog::Reorg(reorg, store)), _) => {
                    let (next, has_more) =
                        (bookmark.after(&reorg, &store), reorg.epoch < position.epoch);
                    let (change, composer) = (Change::Reorg(reorg), Composer { store, ..composer });
                    return Ok(News::Update(Update { change, composer, next, has_more }.into()));
                }
                (None, Some(ready)) if ready.blocks.end > cursor.next_block => ready,
                (_, ready) => return Ok(News::Nothing(ready.map_or(0, |it| it.blocks.end))),
            };
            let gaps = gaps::read_unfilled(&mut view.tx, chain_id).await?;
            let ahead = ready.after(&cursor, gaps.iter());
            if ahead.is_empty() {
                return Ok(News::Nothing(ready.blocks.end));
            }
            let (blocks, read) =
                pages.page(&mut view.tx, &ready.tables, ahead.clone(), blocks).await?;
            // A restore takes every reader back that far, so all get what follows from this store.
            composer.store_from = view.last_restore().await?.map_or(0, |(_, block)| block);
            Ok(News::Update(
                Update {
                    change: Change::Blocks(blocks),
                    composer: Composer { store: view.store.name, ..composer },
                    next: Bookmark { next_block: read.end, ..bookmark.clone() },
                    has_more: read.end < ahead.end,
                }
                .into(),
            ))
        })
        .await
    }
}
