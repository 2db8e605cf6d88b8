//! Writing a contract's batch.

use std::collections::{BTreeMap, HashMap};

use prism_domain::{
    B256, ContractBatch, Epoch, Position,
    ports::{Generation, StoreError},
};
use sqlx::AssertSqlSafe;

use super::{layout::column_list, tables::generation};
use crate::{
    chain::PgChain,
    copy::{Copy, Field, Time},
    registry::lock_network,
    sql::{ReadColumn, Result, Tx, int, query},
};

impl PgChain {
    pub(super) async fn commit_batch(
        &self,
        batch: &ContractBatch,
        epoch: Epoch,
        generation: Option<Generation>,
    ) -> Result<()> {
        let mut tx = self.database.write().await?;
        let position = lock_network(&mut tx, self.chain_id).await?.position;
        if position.epoch != epoch || *batch.range.end() >= position.next_block() {
            return Err(StoreError::Conflict.into());
        }
        self.tie_to_blocks(&mut tx, batch, &position).await?;
        self.store_batch(&mut tx, batch, generation).await?;
        Ok(tx.commit().await?)
    }

    /// Checks the batch's blocks against the stored hashes, and stores those that have none.
    async fn tie_to_blocks(
        &self,
        tx: &mut Tx,
        batch: &ContractBatch,
        position: &Position,
    ) -> Result<()> {
        let Some((first, last)) = batch.blocks.first().zip(batch.blocks.last()) else {
            return Ok(());
        };
        let select = query(
            "SELECT block_number, block_hash FROM blocks
             WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3 AND block_number = ANY($4)
             UNION ALL
             SELECT block_number, block_hash FROM event_blocks WHERE chain_id = $1 AND block_number = ANY($4)",
        );
        let numbers: Vec<_> = batch.blocks.iter().map(|block| int(block.id.number)).collect();
        let select = select
            .bind(self.id())
            .bind(int(first.id.number))
            .bind(int(last.id.number))
            .bind(numbers);
        let rows = select.fetch_all(&mut **tx).await?;
        let stored =
            rows.iter().map(|row| Ok((row.read("block_number")?, row.read("block_hash")?)));
        let stored: HashMap<u64, B256> = stored.collect::<Result<_>>()?;

        let mut unknown = Vec::new();
        for block in &batch.blocks {
            let has_rows = !block.events.is_empty() || !block.raw_logs.is_empty();
            match stored.get(&block.id.number) {
                Some(hash) if *hash != block.id.hash => {
                    let message = format!(
                        "the stored hash is {hash:#} where the node's logs have block {}",
                        block.id
                    );
                    return Err(StoreError::Unavailable(message).into());
                }
                // That a block has no rows is worth recording only while it can be replaced.
                None if has_rows || Some(block.id.number) > position.finalized => {
                    unknown.push(block)
                }
                _ => {}
            }
        }
        if unknown.is_empty() {
            return Ok(());
        }
        let mut copy = Copy::start(tx, "event_blocks").await?;
        for block in unknown {
            copy.row(
                &[&self.chain_id.0],
                &[&block.id.number, &block.id.hash, &block.timestamp.map(Time)],
            );
        }
        copy.finish().await
    }

    pub(crate) async fn store_batch(
        &self,
        tx: &mut Tx,
        batch: &ContractBatch,
        made_in: Option<Generation>,
    ) -> Result<()> {
        let (chain_id, contract) = (self.chain_id.0, batch.contract.as_str());
        let raw_logs = || {
            batch.blocks.iter().flat_map(|block| block.raw_logs.iter().map(move |raw| (block, raw)))
        };
        let advance = query(AssertSqlSafe(format!(
            "UPDATE contracts SET next_block = $5 + 1, undecoded_logs = undecoded_logs + $6
             WHERE name = $1 AND chain_id = $2 AND definition = $3 AND next_block = $4
               AND ($7::bigint IS NULL OR $7 = {})",
            generation("$8"),
        )))
        .bind(contract)
        .bind(self.id())
        .bind(&*batch.fingerprint)
        .bind(int(*batch.range.start()))
        .bind(int(*batch.range.end()))
        .bind(raw_logs().filter(|(_, raw)| !raw.decoded).count() as i64)
        .bind(made_in.map(|Generation(number)| int(number)))
        .bind(self.database.events_schema());
        if advance.execute(&mut **tx).await?.rows_affected() != 1 {
            return Err(StoreError::Conflict.into());
        }

        let tables: BTreeMap<_, _> = batch
            .blocks
            .iter()
            .flat_map(|block| &block.events)
            .map(|row| (row.event.table(), &row.event))
            .collect();
        for (table, event) in tables {
            // A column that a reindex added comes last, wherever the event has it.
            let target = format!("{} ({})", self.database.event_table(table), column_list(event));
            let mut copy = Copy::start(tx, &target).await?;
            for block in &batch.blocks {
                let time = block.timestamp.map(Time);
                for row in block.events.iter().filter(|row| row.event.table() == table) {
                    let values: Vec<_> =
                        row.values.iter().map(|value| value as &dyn Field).collect();
                    copy.row(
                        &[
                            &chain_id,
                            &block.id.number,
                            &time,
                            &row.tx_index,
                            &row.tx_hash,
                            &row.log_index,
                            &row.address,
                        ],
                        &values,
                    );
                }
                copy.send().await?;
            }
            copy.finish().await?;
        }

        if raw_logs().next().is_some() {
            let mut copy = Copy::start(tx, "raw_logs").await?;
            for (block, raw) in raw_logs() {
                let log = &raw.log;
                let [t0, t1, t2, t3] = [0, 1, 2, 3].map(|at| log.topics.get(at).copied());
                copy.row(
                    &[
                        &chain_id,
                        &block.id.number,
                        &block.timestamp.map(Time),
                        &log.tx_index,
                        &log.tx_hash,
                        &log.log_index,
                    ],
                    &[
                        &log.address,
                        &contract,
                        &t0,
                        &t1,
                        &t2,
                        &t3,
                        &log.data,
                        &raw.decoded,
                        &raw.reason.as_str(),
                    ],
                );
            }
            copy.finish().await?;
        }
        if !batch.children.is_empty() {
            let mut copy = Copy::start(tx, "factory_children").await?;
            for (address, block_number) in &batch.children {
                copy.row(&[&chain_id, &contract], &[address, block_number]);
            }
            copy.finish().await?;
        }
        Ok(())
    }
}
