//! Deciding where a page of the backlog ends, before any of it is in memory.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use prism_domain::{
    BlockNumber,
    internal::{Cell, ColumnType, Table},
};
use sqlx::AssertSqlSafe;

use super::backlog::Pages;
use crate::{
    rows::KNOWN_BLOCKS,
    sql::{ReadColumn, Result, Tx, int, query, quoted},
};

/// A page ends with the block in which its tables together reach this size.
const PAGE_BYTES: u64 = 4 << 20;
/// What a row counts for, besides its columns.
const ROW_BYTES: usize = 256;
/// JSON is held as a tree, which takes several times its text.
const JSON_WEIGHT: usize = 4;

impl Pages<'_> {
    /// The first block of `range` that is left for the next page. A page has at least one block,
    /// and at most `blocks` that have rows.
    pub(super) async fn page_end(
        &self,
        tx: &mut Tx,
        tables: &[Arc<Table>],
        range: &Range<BlockNumber>,
        blocks: u64,
    ) -> Result<BlockNumber> {
        let last_block = query(AssertSqlSafe(format!(
            "SELECT block_number FROM {KNOWN_BLOCKS}
             WHERE chain_id = $1 AND block_number >= $2 AND block_number < $3
             ORDER BY block_number OFFSET $4 - 1 LIMIT 1"
        )))
        .bind(int(self.chain_id.0))
        .bind(int(range.start))
        .bind(int(range.end))
        .bind(int(blocks));
        let mut end = match last_block.fetch_optional(&mut **tx).await? {
            Some(row) => row.read::<u64>("block_number")? + 1,
            None => range.end,
        };

        let mut sizes = BTreeMap::<BlockNumber, u64>::new();
        for (at, table) in tables.iter().enumerate() {
            tx.shed_locks(at).await?;
            let (table, size) = (self.database.sql_name(table), row_size(table));
            for (block, bytes) in self.block_sizes(tx, &table, &size, range.start..end).await? {
                *sizes.entry(block).or_default() += bytes;
            }
            end = block_that_fills_a_page(&sizes).map_or(end, |block| block + 1);
        }
        Ok(end)
    }

    /// The bytes that each block has in `table`, where `size` is a row's, as SQL. It stops at the
    /// block in which this table alone fills a page, since measuring JSON means reading it.
    async fn block_sizes(
        &self,
        tx: &mut Tx,
        table: &str,
        size: &str,
        range: Range<BlockNumber>,
    ) -> Result<Vec<(BlockNumber, u64)>> {
        let rows =
            format!("{table} WHERE chain_id = $1 AND block_number >= $2 AND block_number < $3");
        let select = query(AssertSqlSafe(format!(
            "SELECT block_number, sum({size})::bigint AS bytes FROM {rows} AND block_number <= coalesce((
                 SELECT block_number FROM (
                     SELECT block_number, sum({size}) OVER (ORDER BY block_number ROWS UNBOUNDED PRECEDING) AS total
                     FROM {rows}
                 ) running WHERE total >= $4 ORDER BY block_number LIMIT 1
             ), $3) GROUP BY block_number"
        )));
        let select = select.bind(int(self.chain_id.0)).bind(int(range.start)).bind(int(range.end));
        let sizes = select.bind(int(PAGE_BYTES)).fetch_all(&mut **tx).await?;
        sizes.iter().map(|row| Ok((row.read("block_number")?, row.read("bytes")?))).collect()
    }
}

fn block_that_fills_a_page(sizes: &BTreeMap<BlockNumber, u64>) -> Option<BlockNumber> {
    let mut total = 0;
    sizes.iter().find_map(|(block, bytes)| {
        total += bytes;
        (total >= PAGE_BYTES).then_some(*block)
    })
}

/// The size of a row of `table`, as SQL.
fn row_size(table: &Table) -> String {
    let unbounded = table.columns.iter().filter_map(|it| match (it.kind, quoted(&it.name)) {
        (ColumnType::Bytes | ColumnType::Text, column) => {
            Some(format!(" + coalesce(octet_length({column}), 0)"))
        }
        (ColumnType::Json, column) => {
            Some(format!(" + {JSON_WEIGHT} * octet_length({column}::text)"))
        }
        _ => None,
    });
    let fixed = ROW_BYTES + table.columns.len() * size_of::<Cell>();
    format!("{fixed}{}", unbounded.collect::<String>())
}
