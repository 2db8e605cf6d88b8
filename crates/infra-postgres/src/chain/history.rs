//! Filling the gaps of built-in tables.

use std::ops::RangeInclusive;

use alloy_primitives::map::AddressHashSet;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, BlockRows, Header, Position, Transaction,
    internal::{ACCOUNTS, ContractBatch, Gap, GapId, HistoryWriter, Segment},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use super::{PgChain, block_ref};
use crate::{
    gaps,
    networks::{lock_history, lock_network, read_network},
    sql::{ReadColumn, Result, Tx, int, port, query},
};

#[async_trait]
impl HistoryWriter for PgChain {
    async fn emitters(&self, gap: GapId) -> Result<AddressHashSet, StoreError> {
        port(async {
            let select = query("SELECT address FROM gap_emitters WHERE gap = $1").bind(int(gap.0));
            let rows = select.fetch_all(&mut *self.database.snapshot().await?).await?;
            rows.iter().map(|row| row.read::<prism_domain::Address>("address")).collect()
        })
        .await
    }

    async fn fill_events(&self, batch: &ContractBatch) -> Result<(), StoreError> {
        Ok(self.contracts.fill(batch).await?)
    }

    async fn stored_blocks(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockRows>, StoreError> {
        port(async {
            let (mut tx, mut blocks) = (self.database.snapshot().await?, Vec::new());
            let bound = |sql| query(sql).bind(self.id()).bind(int(*range.start())).bind(int(*range.end()));
            let select = bound(
                "SELECT block_number, block_hash, parent_hash, extract(epoch FROM block_time)::bigint AS time
                 FROM blocks WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3 ORDER BY block_number",
            );
            for row in select.fetch_all(&mut *tx).await? {
                let id = block_ref(&row)?;
                let mut header = Header::new(id.number, id.hash, row.read("parent_hash")?);
                header.timestamp = row.read("time")?;
                blocks.push(BlockRows::new(header));
            }
            if blocks.len() != range.clone().count() {
                return Err(StoreError::Conflict.into());
            }
            let select = bound(
                "SELECT block_number, tx_index, tx_hash, from_address, to_address, value::text, success
                 FROM transactions WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3
                 ORDER BY block_number, tx_index",
            );
            let mut rows = select.fetch(&mut *tx);
            while let Some(row) = rows.try_next().await? {
                let mut it = Transaction::new(row.read_at(1)?, row.read_at(2)?);
                (it.from, it.to) = (row.read_at(3)?, row.read_at(4)?);
                (it.value, it.success) = (row.read_at(5)?, row.read_at(6)?);
                blocks[(row.read_at::<u64>(0)? - range.start()) as usize].transactions.push(it);
            }
            Ok(blocks)
        })
        .await
    }

    async fn fill_tables(
        &self,
        segment: &Segment,
        gaps: &[&Gap],
        position: &Position,
    ) -> Result<(), StoreError> {
        port(async {
            let index =
                read_network(&mut self.database.snapshot().await?, self.chain_id).await?.spec.index;
            self.cover_history(segment, &index).await?;
            let mut tx = self.database.write().await?;
            lock_history(&mut tx, self.chain_id).await?;
            let network = read_network(&mut tx, self.chain_id).await?;
            if (network.position.epoch, network.position.revision)
                != (position.epoch, position.revision)
            {
                return Err(StoreError::Conflict.into());
            }
            let (index, first, last) =
                (&network.spec.index, segment.first().number, segment.tip().number);
            gaps::narrow(&mut tx, &Vec::from_iter(gaps.iter().map(|gap| (gap.id, first..=last))))
                .await?;
            self.refuse_other_branch(&mut tx, segment).await?;

            let is_lacking = |name: &str| gaps.iter().any(|gap| gap.name == name);
            let tables: Vec<_> = index.tables().filter(|table| is_lacking(&table.name)).collect();
            // A new threshold replaces rows, and a network that kept only headers has some blocks.
            for table in &tables {
                self.delete_between(&mut tx, &self.database.sql_name(table), first, last).await?;
            }
            self.copy_rows(&mut tx, segment.blocks(), index, tables).await?;

            // Last, since new blocks wait from here on.
            if is_lacking(ACCOUNTS) || is_lacking("blocks") {
                lock_network(&mut tx, self.chain_id).await?;
            }
            if is_lacking(ACCOUNTS) {
                self.count_history(&mut tx, segment.blocks()).await?;
            }
            if is_lacking("blocks") {
                // A contract may have come to rely on one of them meanwhile.
                self.refuse_other_branch(&mut tx, segment).await?;
                self.delete_between(&mut tx, "event_blocks", first, last).await?;
                let lower = query(
                    "UPDATE networks SET start_block = least(start_block, $2) WHERE chain_id = $1",
                );
                lower.bind(self.id()).bind(int(first)).execute(&mut *tx).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }
}

impl PgChain {
    /// `table` is SQL.
    async fn delete_between(&self, tx: &mut Tx, table: &str, first: u64, last: u64) -> Result<()> {
        let delete =
            format!("DELETE FROM {table} WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3");
        let delete = query(AssertSqlSafe(delete)).bind(self.id()).bind(int(first)).bind(int(last));
        delete.execute(&mut **tx).await?;
        Ok(())
    }

    /// The store has to know the hash of the segment's newest block, and no other for any of them.
    async fn refuse_other_branch(&self, tx: &mut Tx, segment: &Segment) -> Result<()> {
        let (first, last) = (segment.first().number, segment.tip().number);
        let select = query(
            "SELECT block_number, block_hash FROM blocks WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3
             UNION ALL SELECT $3, parent_hash FROM blocks WHERE chain_id = $1 AND block_number = $3 + 1
             UNION ALL SELECT block_number, block_hash FROM event_blocks WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3",
        );
        let rows =
            select.bind(self.id()).bind(int(first)).bind(int(last)).fetch_all(&mut **tx).await?;
        let mut is_linked = false;
        for stored in rows.iter().map(block_ref) {
            let stored = stored?;
            let served = segment.blocks()[(stored.number - first) as usize].header.id();
            if served != stored {
                let why = format!(
                    "the stored hash is {:#} where the node has block {served}",
                    stored.hash
                );
                return Err(StoreError::Unavailable(why).into());
            }
            is_linked |= stored.number == last;
        }
        if is_linked { Ok(()) } else { Err(StoreError::Conflict.into()) }
    }
}
