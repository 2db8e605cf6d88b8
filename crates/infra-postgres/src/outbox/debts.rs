//! The rows that a stream sends next: those after its cursor, or else history that it owes.

use std::ops::Range;

use alloy_primitives::map::AddressHashSet;
use prism_domain::{
    Address, BlockNumber,
    internal::{Backlog, Cell, Cursor, Debt, Gap, Lack, Ready, Role, Row, StoredBlock},
    ports::StoreError,
};

use super::PgOutbox;
use crate::{
    gaps::{gap, select_gaps},
    sql::{ReadColumn, Result, Tx, int, query},
};

fn emitter(row: &Row) -> Option<Address> {
    if let Some(Cell::Address(address)) = row.get(&Role::Emitter) { Some(*address) } else { None }
}

impl PgOutbox {
    /// The gaps up to `last_gap` are older than the cursor.
    pub(super) async fn rows(
        &self,
        tx: &mut Tx,
        ready: &Ready,
        cursor: Cursor,
        last_gap: u64,
        blocks: u64,
    ) -> Result<Backlog> {
        let select = self.keyed(select_gaps!(
            ", d.next_block AS owed_from, d.end_block AS owed_end",
            "LEFT JOIN stream_debts d ON d.gap = id AND stream = $1
             WHERE chain_id = $2 AND (id > $3 OR unfilled_end > first_block) ORDER BY id"
        ));
        let mut gaps = Vec::<(Gap, Option<Range<BlockNumber>>)>::new();
        for row in select.bind(int(last_gap)).fetch_all(&mut **tx).await? {
            let owed = Option::zip(row.read("owed_from")?, row.read("owed_end")?);
            gaps.push((gap(&row)?, owed.map(|(from, end)| from..end)));
        }
        let newer = gaps.iter().filter(|(gap, _)| gap.id.0 > last_gap);
        let debts: Vec<_> =
            newer.filter_map(|(gap, owed)| ready.debt(&cursor, gap, owed.is_some())).collect();
        if !debts.is_empty() {
            return Ok(Backlog::Debts(debts));
        }
        let ahead = ready.after(&cursor, gaps.iter().map(|(gap, _)| gap));
        if !ahead.is_empty() {
            let (blocks, range) = self.page(tx, &ready.tables, ahead, blocks).await?;
            return Ok(Backlog::Blocks { blocks, next_block: range.end });
        }

        let mut backlog = Backlog::Empty;
        for (gap, owed) in gaps.iter().filter(|(gap, _)| ready.includes(gap)) {
            match owed.clone().filter(|owed| !owed.is_empty()) {
                _ if !gap.unfilled().is_empty() => backlog = Backlog::Awaited,
                Some(owed) => {
                    let tables =
                        Vec::from_iter(ready.tables.iter().filter(|it| gap.concerns(it)).cloned());
                    let (mut blocks, read) = self.page(tx, &tables, owed.clone(), blocks).await?;
                    self.keep_lacked(tx, gap, &mut blocks).await?;
                    return Ok(Backlog::History {
                        gap: gap.id,
                        blocks,
                        owed,
                        next_block: read.end,
                    });
                }
                None => {}
            }
        }
        Ok(backlog)
    }

    /// Leaves out the rows that were there before `gap`, as far as that can be told.
    async fn keep_lacked(
        &self,
        tx: &mut Tx,
        gap: &Gap,
        blocks: &mut Vec<StoredBlock>,
    ) -> Result<()> {
        let mut lacked = None;
        if let Lack::Events { has_emitters: true, .. } = gap.lack {
            let rows = blocks.iter().flat_map(|block| &block.content.rows);
            let candidates: AddressHashSet = rows.filter_map(emitter).collect();
            let select =
                query("SELECT address FROM gap_emitters WHERE gap = $1 AND address = ANY($2)")
                    .bind(int(gap.id.0))
                    .bind(candidates.iter().map(|it| it.into_array()).collect::<Vec<_>>());
            let found = select.fetch_all(&mut **tx).await?;
            let found = found.iter().map(|row| row.read::<Address>("address"));
            lacked = Some(found.collect::<Result<AddressHashSet>>()?);
        }
        let is_lacked = |row: &Row| {
            gap.lack.may_have(row)
                && lacked
                    .as_ref()
                    .is_none_or(|some| emitter(row).is_some_and(|it| some.contains(&it)))
        };
        blocks.retain_mut(|block| {
            block.content.rows.retain(is_lacked);
            !block.content.rows.is_empty()
        });
        Ok(())
    }

    pub(super) async fn record_debts(&self, cursor: Cursor, debts: &[Debt]) -> Result<()> {
        let mut tx = self.database.write().await?;
        let hold = self.keyed(
            "UPDATE stream_cursors SET failures = 0, error = NULL
             WHERE stream = $1 AND chain_id = $2 AND (replays, epoch, next_block) = ($3, $4, $5)",
        );
        let hold =
            hold.bind(int(cursor.replays)).bind(int(cursor.epoch.0)).bind(int(cursor.next_block));
        if hold.execute(&mut *tx).await?.rows_affected() == 0 {
            return Err(StoreError::Conflict.into());
        }
        let each = |bound: fn(&Range<BlockNumber>) -> u64| -> Vec<_> {
            debts.iter().map(|debt| debt.blocks.as_ref().map(bound).map(int)).collect()
        };
        query(
            "WITH debts AS (SELECT * FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) d (gap, first, end_block)),
                  forgotten AS (DELETE FROM stream_debts WHERE stream = $1 AND gap IN (SELECT gap FROM debts WHERE first IS NULL))
             INSERT INTO stream_debts SELECT $1, * FROM debts WHERE first IS NOT NULL
             ON CONFLICT (stream, gap) DO UPDATE SET next_block = excluded.next_block",
        )
        .bind(self.stream.as_str())
        .bind(debts.iter().map(|debt| int(debt.gap.0)).collect::<Vec<_>>())
        .bind(each(|blocks| blocks.start))
        .bind(each(|blocks| blocks.end))
        .execute(&mut *tx)
        .await?;
        Ok(tx.commit().await?)
    }
}
