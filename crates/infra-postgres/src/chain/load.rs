//! Writing the rows of blocks into their tables.

use prism_domain::{BlockRows, ChainId, Header};

use crate::{
    copy::{Copy, Field, Time},
    sql::{Result, Tx},
};

/// Takes the fields that follow a row's `chain_id`, `block_number` and `block_time`.
type Emit<'a> = &'a mut dyn FnMut(&[&dyn Field]);

/// Blocks carry their logs for contracts too, so those are stored only `with_logs`.
pub(super) async fn rows(
    tx: &mut Tx,
    chain_id: ChainId,
    blocks: &[BlockRows],
    with_logs: bool,
) -> Result<()> {
    let mut loader = Loader { tx, chain_id, blocks };
    loader
        .copy(
            "blocks",
            "block_hash, parent_hash, miner, gas_used, gas_limit, base_fee_per_gas, transaction_count",
            |block| std::slice::from_ref(&block.header),
            |b: &Header, emit| {
                emit(&[&b.hash, &b.parent_hash, &b.miner, &b.gas_used, &b.gas_limit, &b.base_fee_per_gas, &b.transaction_count]);
            },
        )
        .await?;
    loader
        .copy(
            "transactions",
            "tx_index, tx_hash, from_address, to_address, value, nonce, tx_type, input, gas_limit,
             gas_used, effective_gas_price, contract_address, success",
            |block| &block.transactions,
            |t, emit| {
                emit(&[
                    &t.index,
                    &t.hash,
                    &t.from,
                    &t.to,
                    &t.value,
                    &t.nonce,
                    &t.tx_type,
                    &t.input,
                    &t.gas_limit,
                    &t.gas_used,
                    &t.effective_gas_price,
                    &t.contract_address,
                    &t.success,
                ]);
            },
        )
        .await?;
    loader
        .copy(
            "failed_transactions",
            "tx_index, tx_hash, from_address, to_address, value, gas_used",
            |block| &block.failed_transactions,
            |t, emit| emit(&[&t.tx_index, &t.tx_hash, &t.from, &t.to, &t.value, &t.gas_used]),
        )
        .await?;
    loader
        .copy(
            "large_transfers",
            "tx_index, tx_hash, from_address, to_address, value",
            |block| &block.large_transfers,
            |t, emit| emit(&[&t.tx_index, &t.tx_hash, &t.from, &t.to, &t.value]),
        )
        .await?;
    loader
        .copy(
            "token_transfers",
            "tx_index, tx_hash, log_index, batch_index, standard, token_address, from_address,
             to_address, token_id, amount",
            |block| &block.token_transfers,
            |t, emit| {
                emit(&[
                    &t.tx_index,
                    &t.tx_hash,
                    &t.log_index,
                    &t.batch_index,
                    &t.standard.as_str(),
                    &t.token,
                    &t.from,
                    &t.to,
                    &t.token_id,
                    &t.amount,
                ]);
            },
        )
        .await?;
    if !with_logs {
        return Ok(());
    }
    loader
        .copy(
            "logs",
            "tx_index, tx_hash, log_index, address, topic0, topic1, topic2, topic3, data",
            |block| &block.logs,
            |l, emit| {
                let [t0, t1, t2, t3] = [0, 1, 2, 3].map(|at| l.topics.get(at).copied());
                emit(&[
                    &l.tx_index,
                    &l.tx_hash,
                    &l.log_index,
                    &l.address,
                    &t0,
                    &t1,
                    &t2,
                    &t3,
                    &l.data,
                ]);
            },
        )
        .await
}

struct Loader<'a> {
    tx: &'a mut Tx,
    chain_id: ChainId,
    blocks: &'a [BlockRows],
}

impl Loader<'_> {
    async fn copy<Row>(
        &mut self,
        table: &str,
        columns: &str,
        rows_of: fn(&BlockRows) -> &[Row],
        encode: fn(&Row, Emit),
    ) -> Result<()> {
        if self.blocks.iter().all(|block| rows_of(block).is_empty()) {
            return Ok(());
        }
        let target = format!("{table} (chain_id, block_number, block_time, {columns})");
        let mut copy = Copy::start(self.tx, &target).await?;
        for block in self.blocks {
            let time = block.header.timestamp.map(Time);
            for row in rows_of(block) {
                encode(row, &mut |fields| {
                    copy.row(&[&self.chain_id.0, &block.header.number, &time], fields)
                });
            }
            copy.send().await?;
        }
        copy.finish().await
    }
}
