use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;
use prism_domain::{
    BlockNumber,
    internal::{ACCOUNTS, ChainAudit, DatedRow, StoredNetwork, Table, refuse_pruned},
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use super::{PgChain, accounts::COUNTED_FROM};
use crate::{
    networks::{lock_history, lock_network},
    sql::{ReadColumn, int, port, query},
};

const COUNTS: &str =
    "address, sum(sent) AS sent, sum(received) AS received, min(block_number) AS first_block";

fn by_address() -> String {
    format!(
        "FROM transactions, LATERAL (VALUES (from_address, 1, 0), (to_address, 0, 1)) party (address, sent, received)
         WHERE chain_id = $1 AND block_number >= {COUNTED_FROM} AND address IS NOT NULL GROUP BY address"
    )
}

#[async_trait]
impl ChainAudit for PgChain {
    async fn rows(
        &self,
        tables: &[Arc<Table>],
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<DatedRow>, StoreError> {
        let mut tx = self.database.snapshot().await?;
        Ok(self.database.read_rows(&mut tx, self.chain_id, tables, &range).await?)
    }

    async fn miscounted_accounts(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockNumber>, StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let select = query(AssertSqlSafe(format!(
                "WITH counted AS (SELECT {COUNTS}, bool_or(block_number BETWEEN $2 AND $3) AS active {})
                 SELECT DISTINCT greatest(coalesce(c.first_block, a.first_block), 0) AS block_number
                 FROM counted c FULL JOIN (SELECT * FROM accounts WHERE chain_id = $1) a USING (address)
                 WHERE (c.sent, c.received, c.first_block)
                       IS DISTINCT FROM (a.sent_count, a.received_count, a.first_block)
                   AND c.active IS NOT false
                 ORDER BY 1",
                by_address(),
            )));
            let select = select.bind(self.id()).bind(int(*range.start())).bind(int(*range.end()));
            select.fetch_all(&mut *tx).await?.iter().map(|row| row.read("block_number")).collect()
        })
        .await
    }

    async fn recount_accounts(&self) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.database.write().await?;
            lock_history(&mut tx, self.chain_id).await?;
            let StoredNetwork { spec, position, .. } = lock_network(&mut tx, self.chain_id).await?;
            if spec.index.has(ACCOUNTS) {
                refuse_pruned(
                    position.history_from,
                    position.pruned_before,
                    "`accounts` is left as it is",
                )?;
                query("DELETE FROM accounts WHERE chain_id = $1")
                    .bind(self.id())
                    .execute(&mut *tx)
                    .await?;
                let insert = format!("INSERT INTO accounts SELECT $1, {COUNTS} {}", by_address());
                query(AssertSqlSafe(insert)).bind(self.id()).execute(&mut *tx).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }
}
