//! Reading the rows of blocks back from their tables.

use std::{collections::BTreeMap, ops::RangeInclusive};

use futures_util::TryStreamExt;
use prism_domain::{
    B256, BlockNumber, BlockRows, ChainId, Log, Table, TokenTransfer, Transaction,
    TransactionSummary,
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use crate::sql::{ReadColumn, Result, Tx, int, query};

/// The rows of `tables` at each height of `range` that has any.
pub(crate) async fn read(
    tx: &mut Tx,
    chain_id: ChainId,
    range: &RangeInclusive<BlockNumber>,
    tables: &[Table],
) -> Result<BTreeMap<BlockNumber, BlockRows>> {
    let mut blocks = BTreeMap::new();
    for table in tables {
        let (columns, order) = (columns(*table), key(*table).join(", "));
        let select = query(AssertSqlSafe(format!(
            "SELECT block_number, {columns} FROM {table}
             WHERE chain_id = $1 AND block_number BETWEEN $2 AND $3 ORDER BY {order}"
        )));
        let select = select.bind(int(chain_id.0)).bind(int(*range.start())).bind(int(*range.end()));
        let mut rows = select.fetch(&mut **tx);
        while let Some(row) = rows.try_next().await? {
            let number = row.read("block_number")?;
            add(blocks.entry(number).or_insert_with(|| BlockRows::at(number)), *table, &row)?;
        }
    }
    Ok(blocks)
}

/// Every table's key, after `chain_id`, is a start of this.
const KEY: [&str; 4] = ["block_number", "tx_index", "log_index", "batch_index"];

pub(crate) fn key(table: Table) -> &'static [&'static str] {
    match table {
        Table::Blocks => &KEY[..1],
        Table::Transactions | Table::FailedTransactions | Table::LargeTransfers => &KEY[..2],
        Table::Logs => &KEY[..3],
        Table::TokenTransfers => &KEY,
    }
}

/// The columns that [`add`] reads, besides `block_number`.
pub(crate) fn columns(table: Table) -> &'static str {
    match table {
        Table::Blocks => {
            "block_hash, parent_hash, extract(epoch FROM block_time)::bigint AS block_time, miner,
             gas_used, gas_limit::text, base_fee_per_gas::text, transaction_count"
        }
        Table::Transactions => {
            "tx_index, tx_hash, from_address, to_address, value::text, nonce::text, tx_type, input,
             gas_limit::text, gas_used, effective_gas_price::text, contract_address, success"
        }
        Table::FailedTransactions => {
            "tx_index, tx_hash, from_address, to_address, value::text, gas_used"
        }
        Table::LargeTransfers => {
            "tx_index, tx_hash, from_address, to_address, value::text, NULL::bigint AS gas_used"
        }
        Table::TokenTransfers => {
            "tx_index, tx_hash, log_index, batch_index, standard, token_address, from_address,
             to_address, token_id::text, amount::text"
        }
        Table::Logs => {
            "tx_index, tx_hash, log_index, address, data,
             array_remove(ARRAY[topic0, topic1, topic2, topic3], NULL) AS topics"
        }
    }
}

pub(crate) fn add(block: &mut BlockRows, table: Table, row: &PgRow) -> Result<()> {
    match table {
        Table::Blocks => {
            let header = &mut block.header;
            header.number = row.read("block_number")?;
            header.hash = row.read("block_hash")?;
            header.parent_hash = row.read("parent_hash")?;
            header.timestamp = row.read("block_time")?;
            header.miner = row.read("miner")?;
            header.gas_used = row.read("gas_used")?;
            header.gas_limit = row.read("gas_limit")?;
            header.base_fee_per_gas = row.read("base_fee_per_gas")?;
            header.transaction_count = row.read("transaction_count")?;
        }
        Table::Transactions => {
            let mut tx = Transaction::new(row.read("tx_index")?, row.read("tx_hash")?);
            tx.from = row.read("from_address")?;
            tx.to = row.read("to_address")?;
            tx.value = row.read("value")?;
            tx.nonce = row.read("nonce")?;
            tx.tx_type = row.read("tx_type")?;
            tx.input = row.read("input")?;
            tx.gas_limit = row.read("gas_limit")?;
            tx.gas_used = row.read("gas_used")?;
            tx.effective_gas_price = row.read("effective_gas_price")?;
            tx.contract_address = row.read("contract_address")?;
            tx.success = row.read("success")?;
            block.transactions.push(tx);
        }
        Table::FailedTransactions => block.failed_transactions.push(summary(row)?),
        Table::LargeTransfers => block.large_transfers.push(summary(row)?),
        Table::TokenTransfers => block.token_transfers.push(TokenTransfer {
            tx_index: row.read("tx_index")?,
            tx_hash: row.read("tx_hash")?,
            log_index: row.read("log_index")?,
            batch_index: row.read("batch_index")?,
            standard: row.read("standard")?,
            token: row.read("token_address")?,
            from: row.read("from_address")?,
            to: row.read("to_address")?,
            token_id: row.read("token_id")?,
            amount: row.read("amount")?,
        }),
        Table::Logs => block.logs.push(Log {
            tx_index: row.read("tx_index")?,
            tx_hash: row.read("tx_hash")?,
            log_index: row.read("log_index")?,
            address: row.read("address")?,
            topics: row.read::<Vec<B256>>("topics")?,
            data: row.read("data")?,
        }),
    }
    Ok(())
}

fn summary(row: &PgRow) -> Result<TransactionSummary> {
    Ok(TransactionSummary {
        tx_index: row.read("tx_index")?,
        tx_hash: row.read("tx_hash")?,
        from: row.read("from_address")?,
        to: row.read("to_address")?,
        value: row.read("value")?,
        gas_used: row.read("gas_used")?,
    })
}
