//! Contracts: their checkpoints, and the tables that their ABIs define.

mod commit;
mod rollback;
pub(crate) mod tables;

use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, ChainId, Checkpoint, Children, Contract, ContractBatch, ContractEvent, Epoch,
    Name, Position, Segment,
    ports::{ContractStore, StoreError},
};
use sqlx::{AssertSqlSafe, raw_sql};

use crate::{
    chain::PgChain,
    registry::{lock_network, read_network},
    sql::{ReadColumn, Result, Tx, int, port, query},
};

pub(crate) async fn read_checkpoints(tx: &mut Tx, chain_id: ChainId) -> Result<Vec<Checkpoint>> {
    let select =
        query("SELECT * FROM contracts WHERE chain_id = $1 ORDER BY name").bind(int(chain_id.0));
    let checkpoint = |row: &sqlx::postgres::PgRow| {
        Ok(Checkpoint {
            contract: row.read("name")?,
            fingerprint: row.read("definition")?,
            start_block: row.read("start_block")?,
            next_block: row.read("next_block")?,
            undecoded_logs: row.read("undecoded_logs")?,
        })
    };
    select.fetch_all(&mut **tx).await?.iter().map(checkpoint).collect()
}

impl PgChain {
    async fn forget(&self, tx: &mut Tx, contract: &Name, event_tables: &[String]) -> Result<()> {
        let drops = event_tables
            .iter()
            .map(|table| format!("DROP TABLE IF EXISTS {};", self.database.event_table(table)));
        raw_sql(AssertSqlSafe(drops.collect::<String>())).execute(&mut **tx).await?;
        query(
            "WITH children AS (DELETE FROM factory_children WHERE contract = $1),
                  logs AS (DELETE FROM raw_logs WHERE contract = $1)
             DELETE FROM contracts WHERE name = $1",
        )
        .bind(contract.as_str())
        .execute(&mut **tx)
        .await?;

        // A wrong hash that only this contract relied on must not outlive it.
        let mut delete = "DELETE FROM event_blocks b WHERE chain_id = $1 AND block_number <= (SELECT finalized_block FROM networks WHERE chain_id = $1)".to_owned();
        let others =
            query("SELECT unnest(event_tables) AS name FROM contracts WHERE chain_id = $1")
                .bind(self.id())
                .fetch_all(&mut **tx)
                .await?;
        for table in others
            .iter()
            .map(|row| row.read::<String>("name").map(|name| self.database.event_table(&name)))
            .chain([Ok("raw_logs".into())])
        {
            delete += &format!(
                " AND NOT EXISTS (SELECT FROM {} WHERE chain_id = $1 AND block_number = b.block_number)",
                table?
            );
        }
        query(AssertSqlSafe(delete)).bind(self.id()).execute(&mut **tx).await?;
        Ok(())
    }
}

#[async_trait]
impl ContractStore for PgChain {
    async fn register_contract(
        &self,
        contract: &Contract,
        reindex: bool,
    ) -> Result<(), StoreError> {
        port(async {
            let (name, definition) = (&contract.name, contract.fingerprint());
            let mut tx = self.database.write().await?;
            let network = lock_network(&mut tx, self.chain_id).await?;
            let start_block = contract.start_block.unwrap_or(network.spec.start_block);

            let stored = query("SELECT * FROM contracts WHERE name = $1").bind(name.as_str());
            if let Some(stored) = stored.fetch_optional(&mut *tx).await? {
                let stored_start: u64 = stored.read("start_block")?;
                let same = stored.read::<String>("definition")? == definition
                    && (stored.read("chain_id")?, stored_start) == (self.chain_id, start_block);
                if same && !reindex {
                    return Ok(tx.commit().await?);
                }
                if !reindex && stored.read::<u64>("next_block")? > stored_start {
                    return Err(StoreError::Refused(format!(
                        "contract `{name}` was indexed with another network, address, event or start block. \
                         Change it back, or run `prism reindex --contract {name}` to index just it again"
                    ))
                    .into());
                }
                self.forget(&mut tx, name, &stored.read::<Vec<String>>("event_tables")?).await?;
            }
            tables::create(&mut tx, &self.database, contract).await?;
            query("INSERT INTO contracts (name, chain_id, definition, event_tables, start_block, next_block)
                   VALUES ($1, $2, $3, $4, $5, $5)")
                .bind(name.as_str())
                .bind(self.id())
                .bind(definition)
                .bind(contract.events.iter().map(|event| event.table()).collect::<Vec<_>>())
                .bind(int(start_block))
                .execute(&mut *tx)
                .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn checkpoints(&self) -> Result<(Position, Vec<Checkpoint>), StoreError> {
        let mut tx = self.database.snapshot().await?;
        let position = read_network(&mut tx, self.chain_id).await?.position;
        Ok((position, read_checkpoints(&mut tx, self.chain_id).await?))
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
        port(async {
            let mut tx = self.database.write().await?;
            let position = lock_network(&mut tx, self.chain_id).await?.position;
            if position.epoch != epoch || *batch.range.end() >= position.next_block() {
                return Err(StoreError::Conflict.into());
            }
            self.tie_to_blocks(&mut tx, batch, &position).await?;
            self.store_batch(&mut tx, batch).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn append_with(
        &self,
        segment: &Segment,
        batches: &[ContractBatch],
        epoch: Epoch,
    ) -> Result<(), StoreError> {
        Ok(self.write_segment(segment, batches, Some(epoch)).await?)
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
