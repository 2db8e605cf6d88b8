//! Writing a batch of contracts' rows.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use prism_domain::{
    B256, Position,
    internal::{BatchPart, ContractBatch, ContractWriter},
    ports::StoreError,
};

use super::PgContracts;
use crate::{
    copy::{Copy, shared},
    networks::lock_network,
    sql::{ReadColumn, Result, Tx, int, port, query},
};

#[async_trait]
impl ContractWriter for PgContracts {
    async fn commit(&self, batch: &ContractBatch) -> Result<(), StoreError> {
        port(async {
            let mut tx = self.database.write().await?;
            let position = lock_network(&mut tx, self.chain_id).await?.position;
            if position.epoch != batch.epoch || *batch.range().end() >= position.next_block() {
                return Err(StoreError::Conflict.into());
            }
            self.tie_to_blocks(&mut tx, batch, &position).await?;
            self.store(&mut tx, batch).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}

impl PgContracts {
    /// Checks the batch's blocks against the stored hashes, and stores those that have none.
    pub(super) async fn tie_to_blocks(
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
            match stored.get(&block.id.number) {
                Some(hash) if *hash != block.id.hash => {
                    let message = format!(
                        "the stored hash is {hash:#} where the node's logs have block {}",
                        block.id
                    );
                    return Err(StoreError::Unavailable(message).into());
                }
                // That a block has no rows is worth recording only while it can be replaced.
                None if !block.rows.is_empty() || Some(block.id.number) > position.finalized => {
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
            let [chain_id, number, time] = shared(self.chain_id, block.id.number, block.timestamp);
            copy.plain_row(&[chain_id, number, block.id.hash.into(), time]);
        }
        copy.finish().await
    }

    /// The caller holds the network's lock, and has checked the epoch.
    pub(crate) async fn store(&self, tx: &mut Tx, batch: &ContractBatch) -> Result<()> {
        let each = |number: fn(&BatchPart) -> u64| -> Vec<_> {
            batch.parts.iter().map(|part| int(number(part))).collect()
        };
        let advance = query(
            "UPDATE contracts c SET next_block = last + 1, undecoded_logs = undecoded_logs + undecoded
             FROM unnest($2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[])
                  part (name, generation, first, last, undecoded)
             WHERE (c.name, c.generation, next_block, chain_id) = (part.name, part.generation, first, $1)",
        )
        .bind(self.id())
        .bind(batch.parts.iter().map(|part| part.contract.name.as_str()).collect::<Vec<_>>())
        .bind(each(|part| part.generation.0))
        .bind(each(|part| *part.range.start()))
        .bind(each(|part| *part.range.end()))
        .bind(each(|part| part.undecoded_logs));
        if advance.execute(&mut **tx).await?.rows_affected() != batch.parts.len() as u64 {
            return Err(StoreError::Conflict.into());
        }
        self.copy_rows(tx, batch).await?;
        self.note_reach(tx, batch).await?;
        for part in batch.parts.iter().filter(|part| !part.children.is_empty()) {
            let mut copy = Copy::start(tx, "factory_children").await?;
            for (&child, &block) in &part.children {
                let name = part.contract.name.to_string();
                copy.plain_row(&[self.chain_id.0.into(), name.into(), child.into(), block.into()]);
            }
            copy.finish().await?;
        }
        Ok(())
    }

    /// Notes how high the rows of each event's table go.
    pub(super) async fn note_reach(&self, tx: &mut Tx, batch: &ContractBatch) -> Result<()> {
        let mut last_blocks = BTreeMap::new();
        for block in &batch.blocks {
            let events = block.rows.iter().filter(|row| row.table.contract().is_some());
            last_blocks.extend(events.map(|row| (row.table.name.as_str(), int(block.id.number))));
        }
        if last_blocks.is_empty() {
            return Ok(());
        }
        let (names, last_blocks): (Vec<_>, Vec<_>) = last_blocks.into_iter().unzip();
        let upsert = query(
            "INSERT INTO event_tables AS t SELECT $1, * FROM unnest($2::text[], $3::bigint[])
             ON CONFLICT (chain_id, name) DO UPDATE SET last_block = greatest(t.last_block, excluded.last_block)",
        );
        upsert.bind(self.id()).bind(names).bind(last_blocks).execute(&mut **tx).await?;
        Ok(())
    }

    pub(super) async fn copy_rows(&self, tx: &mut Tx, batch: &ContractBatch) -> Result<()> {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for block in &batch.blocks {
            for row in &block.rows {
                let key = (&row.table.name, row.table.contract());
                tables.entry(key).or_default().push((block, row));
            }
        }
        for rows in tables.values() {
            let mut copy = self.database.copy_into(tx, &rows[0].1.table).await?;
            for (block, row) in rows {
                let shared = shared(self.chain_id, block.id.number, block.timestamp);
                copy.row(&shared, &row.table.columns, &row.cells);
                copy.send().await?;
            }
            copy.finish().await?;
        }
        Ok(())
    }
}
