//! Filling the gaps of contracts.

use prism_domain::{
    internal::{BatchPart, ContractBatch, GapId, GapPart, Lack, LogKey, NewGap},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use super::PgContracts;
use crate::{
    gaps,
    networks::{lock_history, lock_network, read_network},
    sql::{ReadColumn, Result, Statement, Tx, int, query},
};

impl PgContracts {
    /// A log's rows replace whatever the contract had of it, so gaps may overlap.
    pub(crate) async fn fill(&self, batch: &ContractBatch) -> Result<()> {
        let parts = batch.parts.iter().filter_map(|part| Some((part, part.gap.as_ref()?)));
        let parts: Vec<_> = parts.collect();
        let mut tx = self.database.write().await?;
        lock_history(&mut tx, self.chain_id).await?;
        let position = read_network(&mut tx, self.chain_id).await?.position;
        let current = query(
            "SELECT FROM contracts JOIN unnest($2::text[], $3::bigint[]) part (name, generation) USING (name, generation)
             WHERE chain_id = $1",
        )
        .bind(self.id())
        .bind(parts.iter().map(|(part, _)| part.contract.name.as_str()).collect::<Vec<_>>())
        .bind(parts.iter().map(|(part, _)| int(part.generation.0)).collect::<Vec<_>>());
        if position.epoch != batch.epoch
            || *batch.range().end() >= position.next_block()
            || current.execute(&mut *tx).await?.rows_affected() != batch.parts.len() as u64
        {
            return Err(StoreError::Conflict.into());
        }
        let filled: Vec<_> = parts.iter().map(|(part, gap)| (gap.id, part.range.clone())).collect();
        gaps::narrow(&mut tx, &filled).await?;
        let mut undecoded = Vec::new();
        for (part, gap) in &parts {
            undecoded.push(int(part.undecoded_logs) - self.make_room(&mut tx, part, gap).await?);
            self.note_children(&mut tx, part, gap.id).await?;
        }
        self.copy_rows(&mut tx, batch).await?;

        // Last, since new blocks wait from here on.
        let position = lock_network(&mut tx, self.chain_id).await?.position;
        self.tie_to_blocks(&mut tx, batch, &position).await?;
        self.note_reach(&mut tx, batch).await?;
        query(
            "UPDATE contracts c SET undecoded_logs = undecoded_logs + more
             FROM unnest($2::text[], $3::bigint[]) part (name, more) WHERE chain_id = $1 AND c.name = part.name AND more <> 0",
        )
        .bind(self.id())
        .bind(parts.iter().map(|(part, _)| part.contract.name.as_str()).collect::<Vec<_>>())
        .bind(undecoded)
        .execute(&mut *tx)
        .await?;
        for (part, gap) in parts.iter().filter(|(_, gap)| matches!(gap.lack, Lack::Children { .. }))
        {
            self.adopt_children(&mut tx, part, gap.id).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Deletes the rows that the part replaces. Returns how many of them were undecoded logs.
    async fn make_room(&self, tx: &mut Tx, part: &BatchPart, gap: &GapPart) -> Result<i64> {
        if gap.logs.is_empty() {
            return Ok(0);
        }
        for (table, logs) in &gap.replaced {
            self.delete_logs(&self.database.in_events(table), part, logs, "")
                .execute(&mut **tx)
                .await?;
        }
        let delete =
            self.delete_logs("raw_logs", part, &gap.logs, "AND contract = $7 RETURNING decoded");
        let rows = delete.bind(part.contract.name.as_str()).fetch_all(&mut **tx).await?;
        rows.iter().map(|row| Ok(i64::from(!row.read::<bool>("decoded")?))).sum()
    }

    /// `table` and `tail` are SQL.
    fn delete_logs<'q>(
        &self,
        table: &str,
        part: &BatchPart,
        logs: &[LogKey],
        tail: &str,
    ) -> Statement<'q> {
        let each = |value: fn(&LogKey) -> u64| -> Vec<_> {
            logs.iter().map(|it| int(value(it))).collect()
        };
        query(AssertSqlSafe(format!(
            "DELETE FROM {table} t USING unnest($4::bigint[], $5::bigint[], $6::bigint[]) replaced (block, tx, log)
             WHERE t.chain_id = $1 AND t.block_number BETWEEN $2 AND $3
               AND (t.block_number, t.tx_index, t.log_index) = (replaced.block, replaced.tx, replaced.log) {tail}"
        )))
        .bind(self.id())
        .bind(int(*part.range.start()))
        .bind(int(*part.range.end()))
        .bind(each(|log| log.0))
        .bind(each(|log| log.1.into()))
        .bind(each(|log| log.2))
    }

    async fn note_children(&self, tx: &mut Tx, part: &BatchPart, gap: GapId) -> Result<()> {
        if part.children.is_empty() {
            return Ok(());
        }
        let children = part.children.iter().map(|(child, block)| (child.into_array(), int(*block)));
        let (children, blocks): (Vec<_>, Vec<_>) = children.unzip();
        let upsert = query(
            "INSERT INTO gap_emitters SELECT $1, * FROM unnest($2::bytea[], $3::bigint[])
             ON CONFLICT (gap, address) DO UPDATE SET block_number = excluded.block_number",
        );
        upsert.bind(int(gap.0)).bind(children).bind(blocks).execute(&mut **tx).await?;
        Ok(())
    }

    /// Once `gap` has found all its children, they are followed, and their past events are a gap.
    async fn adopt_children(&self, tx: &mut Tx, part: &BatchPart, gap: GapId) -> Result<()> {
        let is_done = query("SELECT FROM gaps WHERE id = $1 AND unfilled_end = first_block");
        if is_done.bind(int(gap.0)).fetch_optional(&mut **tx).await?.is_none() {
            return Ok(());
        }
        let name = part.contract.name.as_str();
        let bound = |sql| query(sql).bind(self.id()).bind(name).bind(int(gap.0));
        // A child counts from its first announcement.
        for statement in [
            "DELETE FROM gap_emitters found USING factory_children known
             WHERE chain_id = $1 AND contract = $2 AND gap = $3
               AND known.address = found.address AND known.block_number <= found.block_number",
            "DELETE FROM factory_children known USING gap_emitters found
             WHERE chain_id = $1 AND contract = $2 AND gap = $3 AND known.address = found.address",
            "INSERT INTO factory_children SELECT $1, $2, address, block_number FROM gap_emitters WHERE gap = $3",
        ] {
            bound(statement).execute(&mut **tx).await?;
        }
        let renew = bound(
            "UPDATE contracts SET generation = DEFAULT
             FROM (SELECT min(block_number) AS oldest FROM gap_emitters WHERE gap = $3) found
             WHERE chain_id = $1 AND name = $2 AND oldest IS NOT NULL RETURNING oldest, next_block",
        );
        if let Some(row) = renew.fetch_optional(&mut **tx).await? {
            let events = NewGap {
                name: name.to_owned(),
                lack: Lack::Events { tables: None, has_emitters: true },
                emitters: Vec::new(),
                blocks: row.read("oldest")?..row.read("next_block")?,
                is_first: false,
            };
            let events = gaps::insert(tx, self.chain_id, &events).await?;
            let hand_over = query("UPDATE gap_emitters SET gap = $2 WHERE gap = $1");
            hand_over.bind(int(gap.0)).bind(int(events.0)).execute(&mut **tx).await?;
        }
        gaps::forget(tx, self.chain_id, (name, true), Some(gap)).await
    }
}
