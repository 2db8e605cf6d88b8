//! Contracts: their checkpoints, and the tables that their ABIs define.

mod commit;
mod history;
mod indexes;
mod layout;
mod registration;
mod reindex;
mod rollback;

use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, ChainId, Name, Position,
    internal::{
        Checkpoint, Children, Contract, ContractCoverage, ContractSchema, Coverage, Generation,
    },
    ports::StoreError,
};
use sqlx::postgres::PgRow;

pub(crate) use self::{indexes::index_names, registration::Verdict};
use crate::{
    Database, gaps,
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

impl Database {
    async fn checkpoint(&self, tx: &mut Tx, row: &PgRow) -> Result<Checkpoint> {
        let (contract, fingerprint): (_, String) = (row.read("name")?, row.read("definition")?);
        Ok(Checkpoint {
            definition: self.definitions.read(tx, &contract, &fingerprint).await?,
            contract,
            fingerprint,
            // `prism check` also reads a store that has yet to be migrated.
            generation: row.read("generation").map(Generation).unwrap_or_default(),
            filling: row.read("filling").unwrap_or_default(),
            is_retired: row.read("retired").unwrap_or_default(),
            start_block: row.read("start_block")?,
            next_block: row.read("next_block")?,
            undecoded_logs: row.read("undecoded_logs")?,
        })
    }

    pub(crate) async fn checkpoints(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
    ) -> Result<Vec<Checkpoint>> {
        let select =
            query(r#"SELECT * FROM contracts WHERE chain_id = $1 ORDER BY name COLLATE "C""#);
        let mut checkpoints = Vec::new();
        for row in select.bind(int(chain_id.0)).fetch_all(&mut **tx).await? {
            checkpoints.push(self.checkpoint(tx, &row).await?);
        }
        Ok(checkpoints)
    }

    pub(crate) async fn read_coverage(&self, tx: &mut Tx, chain_id: ChainId) -> Result<Coverage> {
        let network = read_network(tx, chain_id).await?;
        let checkpoints = self.checkpoints(tx, chain_id).await?;
        // A store that has yet to be migrated has no table of them.
        let gaps = match network.position.revision {
            0 => Vec::new(),
            _ => gaps::read_unfilled(tx, chain_id).await?,
        };
        Ok(Coverage { network, checkpoints, gaps })
    }
}

#[async_trait]
impl ContractSchema for PgContracts {
    async fn build_indexes(&self, contract: &Contract) -> Result<(), StoreError> {
        Ok(indexes::build(&self.database, contract).await?)
    }
}

#[async_trait]
impl ContractCoverage for PgContracts {
    async fn checkpoints(&self) -> Result<(Position, Vec<Checkpoint>), StoreError> {
        let mut tx = self.database.snapshot().await?;
        let position = read_network(&mut tx, self.chain_id).await?.position;
        Ok((position, self.database.checkpoints(&mut tx, self.chain_id).await?))
    }

    async fn coverage(&self) -> Result<Coverage, StoreError> {
        let mut tx = self.database.snapshot().await?;
        Ok(self.database.read_coverage(&mut tx, self.chain_id).await?)
    }

    async fn children(
        &self,
        contract: &Name,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Children, StoreError> {
        port(async {
            let mut tx = self.database.snapshot().await?;
            let select = query("SELECT address, block_number FROM factory_children WHERE contract = $1 AND block_number BETWEEN $2 AND $3 AND chain_id = $4");
            let mut rows = select.bind(contract.as_str()).bind(int(*range.start())).bind(int(*range.end())).bind(self.id()).fetch(&mut *tx);
            let mut children = Children::default();
            while let Some(row) = rows.try_next().await? {
                children.insert(row.read("address")?, row.read("block_number")?);
            }
            Ok(children)
        })
        .await
    }
}
