//! What a fresh index of a simulated chain holds, worked out from what its transactions meant.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use prism_domain::{Address, U256};

use crate::{SimBlock, SimEvent, SimTx};

/// A row as text by column, without its NULLs. Bytes are `0x` hex, and times are RFC 3339.
pub type Row = BTreeMap<String, String>;

/// Rows by table. A table without rows has no entry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tables(pub BTreeMap<String, BTreeSet<Row>>);

/// `$base` with more columns, each an `Option` of text.
macro_rules! row {
    ($base:expr; $($column:ident: $value:expr),* $(,)?) => {{
        let mut row: Row = $base.clone();
        $(row.extend($value.map(|value| (stringify!($column).to_owned(), value)));)*
        row
    }};
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

fn hex(bytes: impl AsRef<[u8]>) -> Option<String> {
    Some(alloy_primitives::hex::encode_prefixed(bytes))
}

fn in_block(block: &SimBlock) -> Row {
    let time = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(block.timestamp));
    row!(Row::new(); block_number: text(block.number), block_time: text(time))
}

impl Tables {
    /// Every built-in table for `blocks` that needs no trace, with a large transfer being above one ether.
    pub fn expected(blocks: &[Arc<SimBlock>]) -> Self {
        let mut tables = Self::default();
        let mut accounts = BTreeMap::<Address, (u64, u64, u64)>::new();
        for block in blocks {
            tables.add_block(block);
            for tx in &block.transactions {
                accounts.entry(tx.from).or_insert((0, 0, block.number)).0 += 1;
                if let Some(to) = tx.to {
                    accounts.entry(to).or_insert((0, 0, block.number)).1 += 1;
                }
            }
        }
        for (address, (sent, received, first)) in accounts {
            let row = row!(Row::new(); address: hex(address), sent_count: text(sent), received_count: text(received), first_block: text(first));
            tables.insert("accounts", row);
        }
        tables
    }

    /// As [`expected`](Self::expected), and `native_transfers`.
    #[doc(hidden)]
    pub fn traced(blocks: &[Arc<SimBlock>]) -> Self {
        let mut tables = Self::expected(blocks);
        for block in blocks {
            for (index, (tx, hash)) in block.transactions.iter().zip(&block.tx_hashes).enumerate() {
                tables.add_payments(
                    &row!(in_block(block); tx_index: text(index), tx_hash: hex(hash)),
                    tx,
                );
            }
        }
        tables
    }

    /// Adds a row.
    pub fn insert(&mut self, table: &str, row: Row) {
        self.0.entry(table.to_owned()).or_default().insert(row);
    }

    /// The rows of `table`.
    pub fn rows(&self, table: &str) -> impl Iterator<Item = &Row> {
        self.0.get(table).into_iter().flatten()
    }

    /// Just these tables.
    pub fn only(mut self, tables: &[&str]) -> Self {
        self.0.retain(|table, _| tables.contains(&table.as_str()));
        self
    }

    /// A few of the rows that these tables lack or have in excess; `None` if there are none.
    pub fn difference_from(&self, expected: &Self) -> Option<String> {
        let beyond = |these: &Self, those: &Self, word: &str| -> Vec<String> {
            let rows =
                these.0.iter().flat_map(|(table, rows)| rows.iter().map(move |row| (table, row)));
            let rows = rows.filter(|(table, row)| {
                !those.0.get(*table).is_some_and(|rows| rows.contains(*row))
            });
            rows.take(3).map(|(table, row)| format!("{word} in {table}: {row:?}")).collect()
        };
        let lines =
            [beyond(expected, self, "missing"), beyond(self, expected, "unexpected")].concat();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn add_block(&mut self, block: &SimBlock) {
        let in_block = in_block(block);
        self.insert("blocks", row!(in_block;
            block_hash: hex(block.hash), parent_hash: hex(block.parent_hash), miner: hex(block.miner),
            gas_used: text(block.transactions.iter().map(SimTx::gas_used).sum::<u64>()),
            gas_limit: text(SimBlock::GAS_LIMIT), base_fee_per_gas: text(SimBlock::BASE_FEE),
            transaction_count: text(block.transactions.len()),
        ));
        let mut log_indexes = 0..;
        for (index, (tx, hash)) in block.transactions.iter().zip(&block.tx_hashes).enumerate() {
            let in_tx = row!(in_block; tx_index: text(index), tx_hash: hex(hash));
            self.add_transaction(&in_tx, tx);
            for (event, log_index) in tx.events.iter().zip(&mut log_indexes) {
                self.add_event(&row!(in_tx; log_index: text(log_index)), event);
            }
        }
    }

    fn add_transaction(&mut self, in_tx: &Row, tx: &SimTx) {
        let payment = row!(in_tx; from_address: hex(tx.from), to_address: tx.to.and_then(hex), value: text(tx.value));
        self.insert("transactions", row!(payment;
            nonce: text(tx.nonce), tx_type: text(2), input: hex(&tx.input), gas_limit: text(SimTx::GAS_LIMIT),
            gas_used: text(tx.gas_used()), effective_gas_price: text(SimBlock::GAS_PRICE),
            contract_address: tx.created().and_then(hex), success: text(!tx.failed),
        ));
        if tx.failed {
            self.insert("failed_transactions", row!(payment; gas_used: text(tx.gas_used())));
        } else if tx.value > U256::from(1_000_000_000_000_000_000u64) {
            self.insert("large_transfers", payment);
        }
    }

    fn add_payments(&mut self, in_tx: &Row, tx: &SimTx) {
        let payout = tx.payout().filter(|payout| !payout.is_undone);
        let all = [("transaction", tx.from, tx.callee(), tx.value)].into_iter();
        let all = all.chain(payout.map(|it| ("call", tx.callee(), it.to, it.value)));
        let paid = all.filter(|(_, from, to, value)| !tx.failed && from != to && !value.is_zero());
        for (position, (cause, from, to, value)) in paid.enumerate() {
            self.insert(
                "native_transfers",
                row!(in_tx;
                    transfer_index: text(position), cause: text(cause),
                    from_address: hex(from), to_address: hex(to), value: text(value),
                ),
            );
        }
    }

    fn add_event(&mut self, in_log: &Row, event: &SimEvent) {
        let log = event.log();
        let topic = |at: usize| log.topics().get(at).and_then(hex);
        self.insert(
            "logs",
            row!(in_log;
                address: hex(log.address), data: hex(&log.data.data),
                topic0: topic(0), topic1: topic(1), topic2: topic(2), topic3: topic(3),
            ),
        );
        let (standard, token, from, to, moves) = match event {
            SimEvent::Erc20 { token, from, to, amount } => {
                ("erc20", token, from, to, vec![(None, *amount)])
            }
            SimEvent::Erc721 { token, from, to, id } => {
                ("erc721", token, from, to, vec![(Some(*id), U256::from(1))])
            }
            SimEvent::Erc1155 { token, from, to, items } => (
                "erc1155",
                token,
                from,
                to,
                items.iter().map(|(id, amount)| (Some(*id), *amount)).collect(),
            ),
            SimEvent::Created { .. } | SimEvent::Other { .. } => return,
        };
        for (position, (id, amount)) in moves.into_iter().enumerate() {
            self.insert("token_transfers", row!(in_log;
                batch_index: text(position), standard: text(standard), token_address: hex(token),
                from_address: hex(from), to_address: hex(to), token_id: id.and_then(text), amount: text(amount),
            ));
        }
    }
}
