use std::ops::RangeInclusive;

use async_trait::async_trait;
use prism_domain::{
    BlockNumber, BlockRows, Table,
    ports::{ChainAudit, StoreError},
};
use sqlx::AssertSqlSafe;

use super::{PgChain, rows};
use crate::sql::{ReadColumn, int, port, query};

const COUNTS: &str =
    "address, sum(sent) AS sent, sum(received) AS received, min(block_number) AS first_block";
const BY_ADDRESS: &str = "
    FROM transactions, LATERAL (VALUES (from_address, 1, 0), (to_address, 0, 1)) party (address, sent, received)
    WHERE chain_id = $1 AND address IS NOT NULL GROUP BY address";

#[async_trait]
impl ChainAudit for PgChain {
    async fn rows(&self, range: RangeInclusive<BlockNumber>) -> Result<Vec<BlockRows>, StoreError> {
        let mut tx = self.database.snapshot().await?;
        Ok(rows::read(&mut tx, self.chain_id, &range, &Table::ALL).await?.into_values().collect())
    }

    async fn misdated_rows(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<(BlockNumber, Table)>, StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let mut found = Vec::new();
            for table in Table::ALL {
                let select = query(AssertSqlSafe(format!(
                    "SELECT DISTINCT block_number FROM (
                         SELECT block_number, block_time FROM {table}
                         WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3
                         EXCEPT SELECT block_number, date_trunc('second', block_time) FROM blocks
                         WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3
                     ) misdated"
                )));
                let select =
                    select.bind(self.id()).bind(int(*range.start())).bind(int(*range.end()));
                for row in select.fetch_all(&mut *tx).await? {
                    found.push((row.read("block_number")?, table));
                }
            }
            Ok(found)
        })
        .await
    }

    async fn miscounted_accounts(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockNumber>, StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let select = query(AssertSqlSafe(format!(
                "WITH counted AS (SELECT {COUNTS}, bool_or(block_number BETWEEN $2 AND $3) AS active {BY_ADDRESS})
                 SELECT DISTINCT greatest(coalesce(c.first_block, a.first_block), 0) AS block_number
                 FROM counted c FULL JOIN (SELECT * FROM accounts WHERE chain_id = $1) a USING (address)
                 WHERE (c.sent, c.received, c.first_block)
                       IS DISTINCT FROM (a.sent_count, a.received_count, a.first_block)
                   AND c.active IS NOT false
                 ORDER BY 1",
            )));
            let select = select.bind(self.id()).bind(int(*range.start())).bind(int(*range.end()));
            select.fetch_all(&mut *tx).await?.iter().map(|row| row.read("block_number")).collect()
        })
        .await
    }

    async fn recount_accounts(&self) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.database.write().await?;
            if crate::registry::lock_network(&mut tx, self.chain_id).await?.spec.index.accounts {
                query("DELETE FROM accounts WHERE chain_id = $1")
                    .bind(self.id())
                    .execute(&mut *tx)
                    .await?;
                let insert = format!("INSERT INTO accounts SELECT $1, {COUNTS} {BY_ADDRESS}");
                query(AssertSqlSafe(insert)).bind(self.id()).execute(&mut *tx).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }
}
