//! Deleting the rows of pruned blocks. Nothing writes or needs them, so it takes no lock of prism's.

use prism_domain::{
    BlockNumber,
    internal::{BUILT_IN, RAW_LOGS},
};
use sqlx::{AssertSqlSafe, Connection, raw_sql};

use super::PgPruner;
use crate::{
    database::UNSYNCED,
    locks::{LockWait, try_lock},
    sql::{ReadColumn, Result, int, query, quoted},
};

/// How much of a table one transaction deletes.
const BATCH_ROWS: u32 = 20_000;
const BATCH_JOURNAL_ROWS: u32 = 100;

/// The rows of a table below some block. The text is SQL.
struct Leftovers {
    table: String,
    /// What picks the chain's, up to an `AND`.
    scope: String,
    column: &'static str,
    end: BlockNumber,
    batch: u32,
}

impl PgPruner {
    /// A table of prism's own, as SQL that needs no search path.
    fn qualified(&self, table: &str) -> String {
        format!("{}.{}", quoted(&self.database.schema), quoted(table))
    }

    pub(super) async fn delete_pruned(&self) -> Result<()> {
        let mut tx = self.database.snapshot().await?;
        let select = query(
            "SELECT pruned_before, least(pruned_before, start_block),
                    ARRAY(SELECT name FROM event_tables WHERE chain_id = $1)
             FROM networks WHERE chain_id = $1 AND swept_before < pruned_before",
        );
        let Some(row) = select.bind(self.id()).fetch_optional(&mut *tx).await? else {
            return Ok(());
        };
        let (end, first_header): (BlockNumber, BlockNumber) = (row.read_at(0)?, row.read_at(1)?);
        let select =
            query("SELECT id, end_block FROM partitions WHERE chain_id = $1 AND first_block < $2");
        let partitions = select.bind(self.id()).bind(int(end)).fetch_all(&mut *tx).await?;
        let journals = self.database.journals(&mut tx, self.chain_id).await?;
        drop(tx);

        let rows_of = |table, end| {
            let scope = format!("chain_id = {} AND", self.id());
            Leftovers { table, scope, column: "block_number", end, batch: BATCH_ROWS }
        };
        let mut leftovers = Vec::new();
        for partition in partitions {
            let id: u32 = partition.read("id")?;
            let tables = BUILT_IN.iter().map(|it| self.qualified(&format!("{}_p{id}", it.name)));
            if partition.read::<u64>("end_block")? <= first_header {
                self.drop_partition(id, &Vec::from_iter(tables)).await?;
            } else {
                // The first is `blocks`.
                let ends = [first_header].into_iter().chain(std::iter::repeat(end));
                leftovers.extend(tables.zip(ends).map(|(table, end)| rows_of(table, end)));
            }
        }
        let events = row.read_at::<Vec<String>>(2)?.into_iter();
        let events = events.map(|name| self.database.in_events(&name));
        let shared = [&*RAW_LOGS.name, "event_blocks"].map(|name| self.qualified(name));
        leftovers.extend(events.chain(shared).map(|table| rows_of(table, end)));
        leftovers.extend(journals.into_iter().map(|table| Leftovers {
            table,
            scope: String::new(),
            column: "last_block",
            end,
            batch: BATCH_JOURNAL_ROWS,
        }));

        let mut thinned = Vec::new();
        for rows in leftovers.into_iter().rev() {
            thinned.extend(self.delete(&rows).await?.then_some(rows.table));
        }
        self.vacuum(&thinned).await?;
        let update = query(
            "UPDATE networks SET swept_before = least($2, pruned_before) WHERE chain_id = $1",
        );
        self.database.execute(update.bind(self.id()).bind(int(end))).await
    }

    /// Dropping needs the parent tables for a moment. While those are busy, emptying frees the disk
    /// as well, and a later sweep drops the rest.
    async fn drop_partition(&self, id: u32, tables: &[String]) -> Result<()> {
        let (listed, parents) =
            (tables.join(", "), BUILT_IN.iter().map(|it| format!("ONLY {}", it.name)));
        let ways = [
            (
                Vec::from_iter(parents.chain(tables.to_vec())),
                format!("DROP TABLE {listed}; DELETE FROM partitions WHERE id = {id}"),
            ),
            (tables.to_vec(), format!("TRUNCATE {listed}")),
        ];
        let mut wait = LockWait::new(&self.database, "pruning".into());
        loop {
            for (locked, statement) in &ways {
                let mut tx = self.database.write().await?;
                // Another process may be sweeping too.
                let claim =
                    query("SELECT FROM partitions WHERE id = $1 FOR UPDATE").bind(i64::from(id));
                if claim.fetch_optional(&mut *tx).await?.is_none() {
                    return Ok(());
                }
                if try_lock(&mut tx, locked).await? {
                    raw_sql(AssertSqlSafe(statement.clone())).execute(&mut *tx).await?;
                    return Ok(tx.commit().await?);
                }
            }
            wait.pause(tables).await?;
        }
    }

    /// Returns whether there were any.
    async fn delete(
        &self,
        Leftovers { table, scope, column, end, batch }: &Leftovers,
    ) -> Result<bool> {
        let delete = format!(
            "WITH batch AS (
                 SELECT coalesce((SELECT {column} + 1 FROM {table} WHERE {scope} {column} >= $1 AND {column} < $2
                                  ORDER BY {column} OFFSET {batch} LIMIT 1), $2)
             ), gone AS (DELETE FROM {table} WHERE {scope} {column} >= $1 AND {column} < (TABLE batch) RETURNING 1)
             SELECT (TABLE batch), (SELECT count(*) FROM gone)"
        );
        let (mut next, mut has_deleted) = (0, false);
        while next < *end {
            let mut tx = self.database.write_with(UNSYNCED).await?;
            let delete = query(AssertSqlSafe(delete.clone())).bind(int(next)).bind(int(*end));
            let row = delete.fetch_one(&mut *tx).await?;
            tx.commit().await?;
            (next, has_deleted) = (row.read_at(0)?, has_deleted || row.read_at::<u64>(1)? > 0);
        }
        Ok(has_deleted)
    }

    /// So that new rows take the place of the deleted ones at once. Cutting a file short would lock
    /// its table.
    async fn vacuum(&self, tables: &[String]) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        let mut session = self.database.session().await?;
        let vacuum = format!("VACUUM (SKIP_LOCKED, TRUNCATE false) {}", tables.join(", "));
        raw_sql(AssertSqlSafe(vacuum)).execute(&mut session).await?;
        Ok(session.close().await?)
    }
}
