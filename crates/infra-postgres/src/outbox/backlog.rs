//! Reading what follows a cursor.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use prism_domain::{
    BlockNumber, BlockRef, ChainId, Epoch, Position,
    internal::{Backlog, Cursor, StoredBlock, Subscription, Table, TableBlock},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use crate::{
    Database,
    chain::block_ref,
    reorg_log,
    rows::{KNOWN_BLOCKS, reaching},
    sql::{ReadColumn, Result, Tx, int, query},
};

/// Reads one chain's rows for streams and live readers.
pub(super) struct Pages<'a> {
    pub database: &'a Database,
    pub chain_id: ChainId,
}

impl Pages<'_> {
    /// What goes before any block: a reorg, or news of finality.
    pub(super) async fn notice(
        &self,
        tx: &mut Tx,
        subscription: &Subscription,
        position: &Position,
        cursor: Cursor,
    ) -> Result<Option<Backlog>> {
        if cursor.epoch < position.epoch {
            let settled = cursor.epoch < position.settled_epoch;
            let reorg = if settled {
                reorg_log::read_after(tx, self.chain_id, cursor.epoch).await?
            } else {
                None
            };
            return Ok(Some(
                reorg.map_or(Backlog::Empty, |(reorg, store)| Backlog::Reorg(reorg, store)),
            ));
        }
        // Before the blocks, which may never run out.
        let announceable = position.finalized.min(cursor.next_block.checked_sub(1));
        if let Some(last) =
            announceable.filter(|last| subscription.notify_finalized && *last >= cursor.next_final)
            && let Some((block, epoch)) =
                self.end_of_first_epoch(tx, cursor.next_final..last + 1).await?
        {
            return Ok(Some(Backlog::Finalized(block, epoch)));
        }
        Ok(None)
    }

    /// The first blocks of `range` that have rows in `tables`, and the range that was read.
    pub(super) async fn page(
        &self,
        tx: &mut Tx,
        tables: &[Arc<Table>],
        mut range: Range<BlockNumber>,
        blocks: u64,
    ) -> Result<(Vec<StoredBlock>, Range<BlockNumber>)> {
        let tables = reaching(tx, self.chain_id, tables, range.start).await?;
        if range.end - range.start > 1 {
            range.end = self.page_end(tx, &tables, &range, blocks).await?;
        }
        Ok((self.blocks(tx, &tables, &range).await?, range))
    }

    async fn blocks(
        &self,
        tx: &mut Tx,
        tables: &[Arc<Table>],
        range: &Range<BlockNumber>,
    ) -> Result<Vec<StoredBlock>> {
        let (mut blocks, inclusive) = (BTreeMap::<_, Vec<_>>::new(), range.start..=range.end - 1);
        let rows = self.database.read_rows(tx, self.chain_id, tables, &inclusive);
        rows.await?
            .into_iter()
            .for_each(|it| blocks.entry(it.block_number).or_default().push(it.row));
        if blocks.is_empty() {
            return Ok(Vec::new());
        }

        let select = query(AssertSqlSafe(format!(
            "SELECT block_number, block_hash, extract(epoch FROM block_time)::bigint AS block_time
             FROM {KNOWN_BLOCKS} WHERE chain_id = $1 AND block_number >= $2 AND block_number < $3
             ORDER BY block_number"
        )));
        let known = select
            .bind(int(self.chain_id.0))
            .bind(int(range.start))
            .bind(int(range.end))
            .fetch_all(&mut **tx)
            .await?;
        let (epochs, mut stored) = (self.epochs(tx, range).await?, Vec::new());
        for row in known {
            let (id, timestamp) = (block_ref(&row)?, row.read("block_time")?);
            let content = blocks.remove(&id.number).map(|rows| TableBlock { id, timestamp, rows });
            stored.extend(content.map(|content| StoredBlock::new(epochs.of(id.number), content)));
        }
        match blocks.keys().next() {
            None => Ok(stored),
            Some(block) => Err(StoreError::Unavailable(format!(
                "block {block} has rows and no hash; see `prism verify`"
            ))
            .into()),
        }
    }

    /// The newest block of `range` that has the same epoch as its oldest. A `finalized` vouches for
    /// the events of one epoch, so that it needs no reorg to have arrived before it.
    async fn end_of_first_epoch(
        &self,
        tx: &mut Tx,
        range: Range<BlockNumber>,
    ) -> Result<Option<(BlockRef, Epoch)>> {
        let Some(oldest) = self.first_block(tx, range.clone(), "ASC").await? else {
            return Ok(None);
        };
        let epoch = self.epochs(tx, &(oldest.number..oldest.number + 1)).await?.of(oldest.number);
        let next_fork = query(
            "SELECT min(fork_block) AS fork_block FROM reorgs
             WHERE chain_id = $1 AND fork_block >= $2 AND fork_block < $3 AND epoch > $4",
        )
        .bind(int(self.chain_id.0))
        .bind(int(oldest.number))
        .bind(int(range.end))
        .bind(int(epoch.0));
        let next_fork: Option<u64> = next_fork.fetch_one(&mut **tx).await?.read("fork_block")?;
        let end = next_fork.map_or(range.end, |fork| fork + 1);
        Ok(self.first_block(tx, oldest.number..end, "DESC").await?.map(|block| (block, epoch)))
    }

    /// `order` is SQL.
    async fn first_block(
        &self,
        tx: &mut Tx,
        range: Range<BlockNumber>,
        order: &str,
    ) -> Result<Option<BlockRef>> {
        let select = query(AssertSqlSafe(format!(
            "SELECT block_number, block_hash FROM {KNOWN_BLOCKS}
             WHERE chain_id = $1 AND block_number >= $2 AND block_number < $3 ORDER BY block_number {order} LIMIT 1"
        )));
        let select = select.bind(int(self.chain_id.0)).bind(int(range.start)).bind(int(range.end));
        select.fetch_optional(&mut **tx).await?.as_ref().map(block_ref).transpose()
    }

    async fn epochs(&self, tx: &mut Tx, range: &Range<BlockNumber>) -> Result<Epochs> {
        let select = query(
            "(SELECT fork_block, epoch FROM reorgs WHERE chain_id = $1 AND fork_block < $2 ORDER BY epoch DESC LIMIT 1)
             UNION ALL
             SELECT fork_block, epoch FROM reorgs WHERE chain_id = $1 AND fork_block >= $2 AND fork_block < $3",
        );
        let rows = select
            .bind(int(self.chain_id.0))
            .bind(int(range.start))
            .bind(int(range.end))
            .fetch_all(&mut **tx)
            .await?;
        rows.iter()
            .map(|row| Ok((row.read("fork_block")?, row.read("epoch")?)))
            .collect::<Result<_>>()
            .map(Epochs)
    }
}

/// Reorgs, as fork block and epoch.
struct Epochs(Vec<(BlockNumber, Epoch)>);

impl Epochs {
    /// A stored block came after every reorg that forked below it, and before every later one.
    fn of(&self, block: BlockNumber) -> Epoch {
        self.0
            .iter()
            .filter(|(fork, _)| *fork < block)
            .map(|(_, epoch)| *epoch)
            .max()
            .unwrap_or_default()
    }
}
