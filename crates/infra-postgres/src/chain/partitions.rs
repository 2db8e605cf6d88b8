//! Cutting each chain's tables into ranges of blocks, and indexing those.
//!
//! Hashes and addresses arrive in random order, so one index over a whole chain would soon outgrow
//! memory and cost a disk read per row. A partition's index stops growing.

use prism_domain::{
    BlockRows,
    internal::{BUILT_IN, Column, IndexSettings, NetworkSpec, Segment},
};
use sqlx::{AssertSqlSafe, raw_sql};

use super::PgChain;
use crate::{
    networks::lock_network,
    sql::{ReadColumn, Result, Tx, int, query},
};

/// The rows that the busiest table should have in a partition: about 100,000 Ethereum blocks.
const TARGET_ROWS: u64 = 25_000_000;
const WIDTH_STEP: u64 = 10_000;
const FIRST_WIDTH: u64 = 100_000;
const MAX_WIDTH: u64 = 10_000_000;

/// Which of the partitions without look-up indexes to build them for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Due {
    All,
    /// Those that are full, or are filling so slowly that keeping indexes up costs nothing.
    Settled,
}

impl PgChain {
    /// Creates the partitions that `segment` needs. Returns whether any lacks its indexes.
    pub(super) async fn cover(
        &self,
        tx: &mut Tx,
        segment: &Segment,
        spec: &NetworkSpec,
        backfilling: bool,
    ) -> Result<bool> {
        let (first_block, last_block) = (segment.first().number, segment.tip().number);
        loop {
            let newest = query(
                "SELECT first_block, end_block,
                        EXISTS (SELECT FROM partitions WHERE chain_id = $1 AND NOT indexed) AS unindexed,
                        (SELECT max(reltuples) FROM unnest($2::text[]) t
                         JOIN pg_class c ON c.oid = to_regclass(t || '_p' || id))::bigint + 1 AS rows
                 FROM partitions WHERE chain_id = $1 ORDER BY first_block DESC LIMIT 1",
            );
            let tables: Vec<_> = BUILT_IN.iter().map(|table| &*table.name).collect();
            let newest = newest.bind(self.id()).bind(tables).fetch_optional(&mut **tx).await?;
            let (from, previous) = match newest {
                None => (spec.start_block, None),
                Some(row) => {
                    let (first, end): (u64, u64) =
                        (row.read("first_block")?, row.read("end_block")?);
                    if last_block < end {
                        return row.read("unindexed");
                    }
                    (end, Some((end - first, row.read("rows")?)))
                }
            };
            let width = width(&spec.index, segment.blocks(), previous);
            self.create(tx, from, (from.max(first_block) / width + 1) * width, !backfilling)
                .await?;
        }
    }

    /// Creates the partitions that history needs, with their indexes, since building those later
    /// would hold up new blocks.
    pub(super) async fn cover_history(
        &self,
        segment: &Segment,
        index: &IndexSettings,
    ) -> Result<()> {
        let first_block = segment.first().number;
        let lowest =
            || query("SELECT min(first_block) FROM partitions WHERE chain_id = $1").bind(self.id());
        let covered: u64 =
            lowest().fetch_one(&mut *self.database.snapshot().await?).await?.read_at(0)?;
        if covered <= first_block {
            return Ok(());
        }
        let mut tx = self.database.write().await?;
        lock_network(&mut tx, self.chain_id).await?;
        let end: u64 = lowest().fetch_one(&mut *tx).await?.read_at(0)?;
        if first_block < end {
            let width = width(index, segment.blocks(), None);
            self.create(&mut tx, first_block / width * width, end, true).await?;
        }
        Ok(tx.commit().await?)
    }

    async fn create(&self, tx: &mut Tx, first: u64, end: u64, indexed: bool) -> Result<()> {
        let insert = query(
            "INSERT INTO partitions (chain_id, first_block, end_block, indexed)
             VALUES ($1, $2, $3, $4) RETURNING id",
        );
        let insert = insert.bind(self.id()).bind(int(first)).bind(int(end)).bind(indexed);
        let id: u32 = insert.fetch_one(&mut **tx).await?.read("id")?;

        let chain = self.chain_id;
        // Attaching, unlike `PARTITION OF`, neither waits for readers nor blocks them.
        let tables = BUILT_IN.iter().map(|table| &table.name).map(|table| {
            format!(
                "CREATE TABLE {table}_p{id} (LIKE {table} INCLUDING STORAGE INCLUDING COMPRESSION);
                 ALTER TABLE {table} ATTACH PARTITION {table}_p{id}
                 FOR VALUES FROM ({chain}, {first}) TO ({chain}, {end});"
            )
        });
        let statements: String =
            tables.chain(indexes(id).into_iter().filter(|_| indexed)).collect();
        raw_sql(AssertSqlSafe(statements)).execute(&mut **tx).await?;
        Ok(())
    }

    /// Each index commits alone and the flag is set last, so a crash only leaves work to resume.
    pub(super) async fn build_indexes(&self, due: Due) -> Result<()> {
        let _building = self.building.lock().await;
        let select = query(
            "SELECT id FROM partitions JOIN networks USING (chain_id)
             WHERE chain_id = $1 AND NOT indexed
               AND ($2 OR end_block <= tip_block + 1 OR created_at < now() - interval '10 minutes')",
        );
        let select = select.bind(self.id()).bind(due == Due::All);
        let partitions = select.fetch_all(&mut *self.database.snapshot().await?).await?;
        for partition in partitions {
            let id: u32 = partition.read("id")?;
            tracing::info!(chain = %self.chain_id, partition = id, "building look-up indexes");
            self.database.build_in_parallel(indexes(id)).await?;
            let done = query("UPDATE partitions SET indexed = true WHERE id = $1");
            self.database.execute(done.bind(i64::from(id))).await?;
        }
        Ok(())
    }
}

/// The statements that build a partition's look-up indexes, those of the small `blocks` last.
fn indexes(id: u32) -> Vec<String> {
    let columns = BUILT_IN.iter().rev().flat_map(|table| {
        table.columns.iter().filter(|it| it.is_indexed).map(|column| (&table.name, column))
    });
    let create = |(table, column): (&String, &Column)| {
        let order = if column.is_indexed_by_block() { ", block_number" } else { "" };
        let column = &column.name;
        format!(
            "CREATE INDEX IF NOT EXISTS {table}_p{id}_{column} ON {table}_p{id} ({column}{order});"
        )
    };
    columns.map(create).collect()
}

/// How many blocks the next partition should span, given the last one's span and rows.
///
/// A chain can go from empty to busy, so the width grows fourfold at most.
fn width(index: &IndexSettings, sample: &[BlockRows], previous: Option<(u64, u64)>) -> u64 {
    let busiest = |block| index.tables().map(|table| index.count(table, block)).max().unwrap_or(0);
    let sampled = (sample.len() as u64, sample.iter().map(busiest).sum::<usize>() as u64);
    let fitting = |(blocks, rows): (u64, u64)| TARGET_ROWS.saturating_mul(blocks) / rows.max(1);
    let limit = previous.map_or(FIRST_WIDTH, |previous| {
        previous.0.saturating_mul(4).clamp(FIRST_WIDTH, MAX_WIDTH).min(fitting(previous))
    });
    (fitting(sampled).min(limit) / WIDTH_STEP).max(1) * WIDTH_STEP
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn width_follows_density() {
        let width = |sample: &[BlockRows], previous| width(&<_>::default(), sample, previous);
        let sample = |transactions| {
            let mut block = BlockRows::default();
            block.transactions = vec![prism_domain::Transaction::default(); transactions];
            [block]
        };
        assert_eq!(width(&sample(0), None), 100_000);
        assert_eq!(width(&sample(500), None), 50_000);
        assert_eq!(width(&sample(9_000), None), 10_000);
        assert_eq!(width(&sample(0), Some((100_000, 5))), 400_000);
        assert_eq!(width(&sample(0), Some((100_000, 50_000_000))), 50_000);
        assert_eq!(width(&sample(0), Some((9_000_000, 0))), 10_000_000);
    }
}
