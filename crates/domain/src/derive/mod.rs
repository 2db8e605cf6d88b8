//! From a fetched block to the rows of every table.

mod accounts;
mod token_transfers;

pub use accounts::{AccountActivity, account_activity};

use crate::{Block, BlockRows, IndexSettings, Transaction, TransactionSummary};

impl BlockRows {
    /// The rows that `block` contributes to the tables chosen by `index`.
    #[doc(hidden)]
    pub fn derive(block: Block, index: &IndexSettings) -> Self {
        let mut rows = Self::new(block.header);
        if index.token_transfers {
            for log in &block.logs {
                token_transfers::decode(log, &mut rows.token_transfers);
            }
            rows.token_transfers.shrink_to_fit();
        }
        if index.logs {
            rows.logs = block.logs;
        }
        if index.transactions {
            for tx in &block.transactions {
                if tx.success == Some(false) {
                    rows.failed_transactions.push(summary(tx, tx.gas_used));
                } else if tx.value.is_some_and(|value| value > index.large_transfer_threshold) {
                    rows.large_transfers.push(summary(tx, None));
                }
            }
            rows.transactions = block.transactions;
        }
        rows
    }
}

fn summary(tx: &Transaction, gas_used: Option<u64>) -> TransactionSummary {
    TransactionSummary {
        tx_index: tx.index,
        tx_hash: tx.hash,
        from: tx.from,
        to: tx.to,
        value: tx.value,
        gas_used,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::U256;

    #[test]
    fn sorts_transactions_by_outcome_and_value() {
        let ether = U256::from(10u64.pow(18));
        let above = ether + U256::from(1);
        let cases = [(ether, Some(true)), (above, Some(true)), (above, Some(false)), (above, None)];
        let transactions = (0..)
            .zip(cases)
            .map(|(index, (value, success))| Transaction {
                index,
                value: Some(value),
                success,
                ..Transaction::default()
            })
            .collect();

        let rows = BlockRows::derive(Block { transactions, ..Block::default() }, &<_>::default());

        let positions = |rows: &[TransactionSummary]| -> Vec<_> {
            rows.iter().map(|row| row.tx_index).collect()
        };
        assert_eq!(positions(&rows.large_transfers), [1, 3]);
        assert_eq!(positions(&rows.failed_transactions), [2]);
    }
}
