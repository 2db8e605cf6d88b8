use std::ops::RangeInclusive;

use async_trait::async_trait;
use prism_domain::{
    BlockNumber, BlockRef, Position,
    ports::{EvmBlockRepository, StoreError},
};
use sqlx::postgres::PgRow;

use super::PgChain;
use crate::{
    networks::read_network,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

pub(crate) fn block_ref(row: &PgRow) -> Result<BlockRef> {
    Ok(BlockRef { number: row.read("block_number")?, hash: row.read("block_hash")? })
}

impl PgChain {
    pub(super) async fn newest_up_to(
        &self,
        tx: &mut Tx,
        number: BlockNumber,
    ) -> Result<Option<BlockRef>> {
        let select = query(
            "SELECT block_number, block_hash FROM blocks
             WHERE chain_id = $1 AND block_number <= $2 ORDER BY block_number DESC LIMIT 1",
        );
        let row = select.bind(self.id()).bind(int(number)).fetch_optional(&mut **tx).await?;
        row.as_ref().map(block_ref).transpose()
    }
}

#[async_trait]
impl EvmBlockRepository for PgChain {
    async fn position(&self) -> Result<Position, StoreError> {
        Ok(read_network(&mut self.database.snapshot().await?, self.chain_id).await?.position)
    }

    async fn hashes(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<BlockRef>, StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let select = query(
                "SELECT block_number, block_hash FROM blocks
                 WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3 ORDER BY block_number",
            );
            let select = select.bind(self.id()).bind(int(*range.start())).bind(int(*range.end()));
            select.fetch_all(&mut *tx).await?.iter().map(block_ref).collect()
        })
        .await
    }

    async fn at_or_below(&self, number: BlockNumber) -> Result<Option<BlockRef>, StoreError> {
        Ok(self.newest_up_to(&mut self.database.snapshot().await?, number).await?)
    }
}
