//! `large_transfers`: the transactions that didn't fail, with a value above the threshold.

use super::{ColumnType::*, Emit, Origin, Role, Source, Table, cell::cells, column::parties};
use crate::{IndexSettings, Transaction};

pub(super) fn table() -> Table {
    let ([from, to], source) = (parties(), Source::Transaction(rows));
    Table {
        name: "large_transfers".into(),
        columns: vec![
            Integer.named("tx_index").key(),
            Hash.named("tx_hash"),
            from,
            to,
            Numeric.named("value").role(Role::NativeValue),
        ],
        origin: Origin::BuiltIn { kind: "large_transfer", entry: Some("transactions"), source },
    }
}

fn rows(tx: &Transaction, index: &IndexSettings, emit: Emit) {
    if tx.success != Some(false) && tx.value > Some(index.large_transfer_threshold) {
        emit(&cells![tx.index, tx.hash, tx.from, tx.to, tx.value]);
    }
}
