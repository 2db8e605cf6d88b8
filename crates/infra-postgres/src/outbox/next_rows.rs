//! The rows that a stream sends next: those after its cursor, or else history that it owes.

use std::collections::BTreeSet;

use alloy_primitives::map::AddressHashSet;
use prism_domain::{
    Address,
    internal::{
        Backlog, Cell, Cursor, Debt, Gap, Lack, Lateness, Owed, Ready, Role, Row, StoredBlock,
    },
    ports::StoreError,
};

use super::{PgOutbox, address_replays::AddressReplay};
use crate::{
    gaps::{gap, select_gaps},
    sql::{ReadColumn, Result, Tx, int, query},
};

fn emitter(row: &Row) -> Option<Address> {
    if let Some(Cell::Address(address)) = row.get(&Role::Emitter) { Some(*address) } else { None }
}

impl PgOutbox {
    /// The gaps up to `last_gap` are older than the cursor.
    pub(super) async fn next_rows(
        &self,
        tx: &mut Tx,
        ready: &Ready,
        cursor: Cursor,
        last_gap: u64,
        replay: Option<AddressReplay>,
        blocks: u64,
    ) -> Result<Backlog> {
        if let Some(unseen) = replay.as_ref().filter(|replay| replay.end_block.is_none()) {
            return Ok(unseen.ending_at(cursor.next_block));
        }
        let select = self.keyed(select_gaps!(
            ", d.next_block AS owed_from, d.end_block AS owed_end",
            "LEFT JOIN stream_debts d ON d.gap = id AND stream = $1
             WHERE chain_id = $2 AND (unfilled_end > first_block
                    OR id > $3 AND (is_first OR d.end_block IS NULL OR d.next_block < d.end_block))
             ORDER BY id"
        ));
        let mut gaps = Vec::new();
        for row in select.bind(int(last_gap)).fetch_all(&mut **tx).await? {
            let owed = match (row.read("owed_from")?, row.read("owed_end")?) {
                (Some(from), Some(end)) => Some(Owed::Blocks(from..end)),
                (from, _) => from.map(Owed::IfIncluded),
            };
            gaps.push((gap(&row)?, owed));
        }
        let newer = Vec::from_iter(gaps.iter().filter(|(gap, _)| gap.id.0 > last_gap));
        let debts = ready.debts(&cursor, &newer);
        if !debts.is_empty() {
            return Ok(Backlog::Debts(debts));
        }
        let ahead = ready.after(&cursor, gaps.iter().map(|(gap, _)| gap));
        if !ahead.is_empty() {
            self.refuse_pruned(ready, ahead.start)?;
            let (blocks, range) = self.pages().page(tx, &ready.tables, ahead, blocks).await?;
            return Ok(Backlog::Blocks { blocks, next_block: range.end });
        }

        gaps.retain(|(gap, _)| ready.includes(gap));
        let open = gaps.iter().filter(|(gap, _)| !gap.unfilled().is_empty());
        let open: BTreeSet<_> = open.map(|(gap, _)| gap.subject()).collect();
        let mut backlog = if open.is_empty() { Backlog::Empty } else { Backlog::Awaited };
        for (gap, owed) in gaps.iter().filter(|(gap, _)| !open.contains(&gap.subject())) {
            let owed = match owed {
                Some(Owed::Blocks(owed)) if !owed.is_empty() => owed.clone(),
                _ => continue,
            };
            // A contract may be behind the cursor, as one with a safe distance is at first.
            let stored = owed.start..owed.end.min(ready.blocks.end);
            if stored.is_empty() {
                backlog = Backlog::Awaited;
                continue;
            }
            self.refuse_pruned(ready, stored.start)?;
            let tables = Vec::from_iter(ready.tables.iter().filter(|it| gap.concerns(it)).cloned());
            let (mut blocks, read) = self.pages().page(tx, &tables, stored, blocks).await?;
            self.keep_lacked(tx, gap, &mut blocks).await?;
            return Ok(Backlog::History {
                cause: Lateness::Gap(gap.id),
                blocks,
                owed,
                next_block: read.end,
            });
        }
        let Some(replay) = replay else { return Ok(backlog) };
        let from = Cursor { next_block: replay.next_block, ..cursor };
        let whole = ready.after(&from, gaps.iter().map(|(gap, _)| gap));
        // What the cursor has gone back over is sent whole.
        let end = replay.end_block.unwrap_or_default().min(cursor.next_block);
        self.replayed_rows(tx, ready, &replay, whole, end).await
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
        let bounds = debts.iter().map(|debt| match &debt.owed {
            Owed::Blocks(blocks) => (int(blocks.start), Some(int(blocks.end))),
            Owed::IfIncluded(from) => (int(*from), None),
        });
        let (starts, ends): (Vec<_>, Vec<_>) = bounds.unzip();
        query(
            "INSERT INTO stream_debts SELECT $1, * FROM unnest($2::bigint[], $3::bigint[], $4::bigint[])
             ON CONFLICT (stream, gap) DO UPDATE SET next_block = excluded.next_block, end_block = excluded.end_block",
        )
        .bind(self.stream.as_str())
        .bind(debts.iter().map(|debt| int(debt.gap.0)).collect::<Vec<_>>())
        .bind(starts)
        .bind(ends)
        .execute(&mut *tx)
        .await?;
        Ok(tx.commit().await?)
    }
}
