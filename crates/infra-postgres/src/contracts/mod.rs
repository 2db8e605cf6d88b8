//! Contracts: their checkpoints, and the tables that their ABIs define.

mod commit;
mod indexes;
mod layout;
pub(crate) mod registration;
mod rollback;

use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, ChainId, Name, Position,
    internal::{Checkpoint, Children, Contract, ContractCoverage, ContractSchema, Generation},
    ports::StoreError,
};
use sqlx::postgres::PgRow;

use crate::{
    Database,
    networks::read_network,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

/// One network's contracts.
pub(crate) struct PgContracts {
    pub database: Database,
    pub chain_id: ChainId,
}

impl PgContracts {
    /// The value of the `chain_id` column.
    fn id(&self) -> i64 {
        int(self.chain_id.0)
    }
}

fn checkpoint(row: &PgRow) -> Result<Checkpoint> {
    Ok(Checkpoint {
        contract: row.read("name")?,
        fingerprint: row.read("definition")?,
        // `prism check` also reads a store that has yet to be migrated.
        generation: row.read("generation").map(Generation).unwrap_or_default(),
        start_block: row.read("start_block")?,
        next_block: row.read("next_block")?,
        undecoded_logs: row.read("undecoded_logs")?,
    })
}

pub(crate) async fn read_checkpoints(tx: &mut Tx, chain_id: ChainId) -> Result<Vec<Checkpoint>> {
    let select = query(r#"SELECT * FROM contracts WHERE chain_id = $1 ORDER BY name COLLATE "C""#);
    select.bind(int(chain_id.0)).fetch_all(&mut **tx).await?.iter().map(checkpoint).collect()
}

#[async_trait]
impl ContractSchema for PgContracts {
    async fn register_contract(
        &self,
        contract: &Contract,
        reindex: bool,
    ) -> Result<(), StoreError> {
        Ok(self.register(contract, reindex).await?)
    }

    async fn build_indexes(&self, contract: &Contract) -> Result<(), StoreError> {
        Ok(indexes::build(&self.database, contract).await?)
    }
}

#[async_trait]
impl ContractCoverage for PgContracts {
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
}
