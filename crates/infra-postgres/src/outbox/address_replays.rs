//! The past events of addresses that came late.

use std::{collections::BTreeSet, ops::Range};

use prism_domain::{
    Address, BlockNumber,
    internal::{Backlog, Cell, Column, ColumnType, Filter, Lateness, Ready, ReplayId, Role, Row},
};
use sqlx::AssertSqlSafe;

use super::PgOutbox;
use crate::{
    rows::reaching,
    sql::{ReadColumn, Result, Tx, int, query, quoted},
};

/// The most blocks that one step searches, in case a table's indexes are not built yet.
const SEARCHED_BLOCKS: u64 = 100_000;
/// The most blocks that one step reads.
const FOUND_BLOCKS: usize = 16;

pub(super) struct AddressReplay {
    id: ReplayId,
    /// In order.
    addresses: Vec<Address>,
    /// Where an address counts: in the columns that are looked up in a watchlist, or else in all.
    roles: Vec<Role>,
    pub next_block: BlockNumber,
    /// `None` until the relay has seen it: only then has it read its watchlists since.
    pub end_block: Option<BlockNumber>,
}

impl AddressReplay {
    fn counts(&self, column: &Column) -> bool {
        column.kind == ColumnType::Address
            && (self.roles.is_empty()
                || column.role.as_ref().is_some_and(|it| self.roles.contains(it)))
    }

    fn concerns(&self, row: &Row) -> bool {
        row.table.columns.iter().zip(&row.cells).any(|(column, cell)| {
            matches!(cell, Cell::Address(it) if self.addresses.binary_search(it).is_ok())
                && self.counts(column)
        })
    }

    /// Has the relay record that it ends at `end`, and send nothing.
    pub(super) fn ending_at(&self, end: BlockNumber) -> Backlog {
        let (cause, next_block) = (Lateness::Addresses(self.id), self.next_block);
        Backlog::History { cause, blocks: Vec::new(), owed: next_block..end, next_block }
    }
}

impl PgOutbox {
    /// One that the relay has not seen, or else the oldest.
    pub(super) async fn address_replay(
        &self,
        tx: &mut Tx,
        filter: &Filter,
    ) -> Result<Option<AddressReplay>> {
        let select = self.keyed(
            "SELECT * FROM address_replays WHERE stream = $1 AND chain_id = $2 ORDER BY end_block IS NOT NULL, id LIMIT 1",
        );
        let Some(row) = select.fetch_optional(&mut **tx).await? else { return Ok(None) };
        let mut addresses: Vec<Address> = row.read("addresses")?;
        addresses.sort();
        Ok(Some(AddressReplay {
            id: ReplayId(row.read("id")?),
            addresses,
            roles: filter.watched_columns().into_iter().map(|(role, _)| role.clone()).collect(),
            next_block: row.read("next_block")?,
            end_block: row.read("end_block")?,
        }))
    }

    /// The next rows of `replay`, which ends at `end`. The blocks of `whole` lack no row.
    pub(super) async fn replayed_rows(
        &self,
        tx: &mut Tx,
        ready: &Ready,
        replay: &AddressReplay,
        whole: Range<BlockNumber>,
        end: BlockNumber,
    ) -> Result<Backlog> {
        if whole.start >= end {
            return Ok(replay.ending_at(replay.next_block));
        }
        if whole.is_empty() {
            return Ok(Backlog::Awaited);
        }
        self.refuse_pruned(ready, whole.start)?;
        let searched = whole.start..whole.end.min(end).min(whole.start + SEARCHED_BLOCKS);
        let tables = reaching(tx, self.chain_id, &ready.tables, searched.start).await?;
        let addresses: Vec<_> = replay.addresses.iter().map(|it| it.into_array()).collect();
        let mut found = BTreeSet::<BlockNumber>::new();
        for (at, table) in tables.iter().enumerate() {
            tx.shed_locks(at).await?;
            for column in table.columns.iter().filter(|column| replay.counts(column)) {
                let (table, column) = (self.database.sql_name(table), quoted(&column.name));
                let select = query(AssertSqlSafe(format!(
                    "SELECT DISTINCT block_number FROM unnest($4::bytea[]) wanted (address), LATERAL (
                         SELECT DISTINCT block_number FROM {table} own
                         WHERE chain_id = $1 AND block_number >= $2 AND block_number < $3 AND own.{column} = wanted.address
                         ORDER BY block_number LIMIT {FOUND_BLOCKS} + 1
                     ) found ORDER BY block_number LIMIT {FOUND_BLOCKS} + 1"
                )));
                let select = select
                    .bind(int(self.chain_id.0))
                    .bind(int(searched.start))
                    .bind(int(searched.end));
                for row in select.bind(&addresses).fetch_all(&mut **tx).await? {
                    found.insert(row.read("block_number")?);
                }
            }
        }
        let (mut found, mut blocks) = (found.into_iter(), Vec::new());
        for number in found.by_ref().take(FOUND_BLOCKS) {
            for mut block in self.pages().page(tx, &tables, number..number + 1, 1).await?.0 {
                block.content.rows.retain(|row| replay.concerns(row));
                blocks.push(block);
            }
        }
        let (cause, next_block) =
            (Lateness::Addresses(replay.id), found.next().unwrap_or(searched.end));
        Ok(Backlog::History { cause, blocks, owed: replay.next_block..end, next_block })
    }

    pub(super) async fn record_replay(
        &self,
        replay: ReplayId,
        left: Range<BlockNumber>,
    ) -> Result<()> {
        let update = self.keyed(
            "WITH ended AS (
                 DELETE FROM address_replays WHERE id = $3 AND $4 >= $5
             ), moved AS (
                 UPDATE address_replays SET next_block = $4, end_block = $5 WHERE id = $3 AND $4 < $5
             )
             UPDATE stream_cursors SET failures = 0, error = NULL WHERE stream = $1 AND chain_id = $2",
        );
        self.database
            .execute(update.bind(int(replay.0)).bind(int(left.start)).bind(int(left.end)))
            .await
    }
}
