//! Contracts: their checkpoints, and the tables that their ABIs define.

mod commit;
mod layout;
pub(crate) mod registration;
mod rollback;
pub(crate) mod tables;

use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, ChainId, Checkpoint, Children, Contract, ContractBatch, ContractEvent, Epoch,
    Name, Position, Segment,
    ports::{ContractStore, Generation, StoreError},
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use crate::{
    chain::PgChain,
    registry::read_network,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

fn checkpoint(row: &PgRow) -> Result<Checkpoint> {
    Ok(Checkpoint {
        contract: row.read("name")?,
        fingerprint: row.read("definition")?,
        start_block: row.read("start_block")?,
        next_block: row.read("next_block")?,
        undecoded_logs: row.read("undecoded_logs")?,
    })
}

pub(crate) async fn read_checkpoints(tx: &mut Tx, chain_id: ChainId) -> Result<Vec<Checkpoint>> {
    let select =
        query("SELECT * FROM contracts WHERE chain_id = $1 ORDER BY name").bind(int(chain_id.0));
    select.fetch_all(&mut **tx).await?.iter().map(checkpoint).collect()
}

#[async_trait]
impl ContractStore for PgChain {
    async fn register_contract(
        &self,
        contract: &Contract,
        reindex: bool,
    ) -> Result<(), StoreError> {
        Ok(self.register(contract, reindex).await?)
    }

    async fn checkpoints(&self) -> Result<(Position, Vec<Checkpoint>), StoreError> {
        let mut tx = self.database.snapshot().await?;
        let position = read_network(&mut tx, self.chain_id).await?.position;
        Ok((position, read_checkpoints(&mut tx, self.chain_id).await?))
    }

    async fn checkpoints_with_generations(
        &self,
    ) -> Result<(Position, Vec<(Checkpoint, Generation)>), StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let position = read_network(&mut tx, self.chain_id).await?.position;
            let select = query(AssertSqlSafe(format!(
                "SELECT *, {} AS generation FROM contracts WHERE chain_id = $1 ORDER BY name",
                tables::generation("$2"),
            )));
            let select = select.bind(self.id()).bind(self.database.events_schema());
            let rows = select.fetch_all(&mut *tx).await?;
            let read = |row| Ok((checkpoint(row)?, Generation(row.read("generation")?)));
            Ok((position, rows.iter().map(read).collect::<Result<_>>()?))
        })
        .await
    }

    async fn children(
        &self,
        contract: &Name,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Children, StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let select = query("SELECT address, block_number FROM factory_children WHERE contract = $1 AND block_number BETWEEN $2 AND $3");
            let mut rows = select.bind(contract.as_str()).bind(int(*range.start())).bind(int(*range.end())).fetch(&mut *tx);
            let mut children = Children::default();
            while let Some(row) = rows.try_next().await? {
                children.insert(row.read("address")?, row.read("block_number")?);
            }
            Ok(children)
        })
        .await
    }

    async fn commit(&self, batch: &ContractBatch, epoch: Epoch) -> Result<(), StoreError> {
        Ok(self.commit_batch(batch, epoch, None).await?)
    }

    async fn commit_in_generation(
        &self,
        batch: &ContractBatch,
        epoch: Epoch,
        generation: Generation,
    ) -> Result<(), StoreError> {
        Ok(self.commit_batch(batch, epoch, Some(generation)).await?)
    }

    async fn append_with(
        &self,
        segment: &Segment,
        batches: &[ContractBatch],
        epoch: Epoch,
    ) -> Result<(), StoreError> {
        self.append_in_generations(segment, batches, epoch, &[]).await
    }

    async fn append_in_generations(
        &self,
        segment: &Segment,
        batches: &[ContractBatch],
        epoch: Epoch,
        generations: &[Generation],
    ) -> Result<(), StoreError> {
        Ok(self.write_segment(segment, batches, Some(epoch), generations).await?)
    }

    async fn finish_catching_up(&self, contract: &Contract) -> Result<(), StoreError> {
        Ok(tables::index(&self.database, contract).await?)
    }

    async fn events(
        &self,
        contract: &Contract,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<(BlockNumber, ContractEvent)>, StoreError> {
        let (mut tx, mut events) = (self.database.snapshot().await?, Vec::new());
        for event in &contract.events {
            events
                .extend(tables::read(&mut tx, &self.database, self.chain_id, event, &range).await?);
        }
        events.sort_by_key(|(number, event)| (*number, event.tx_index, event.log_index));
        Ok(events)
    }
}
