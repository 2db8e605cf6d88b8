//! `failed_transactions`: those that the chain says have failed.

use super::{ColumnType::*, Emit, Origin, Role, Source, Table, cell::cells, column::parties};
use crate::{IndexSettings, Transaction};

pub(super) fn table() -> Table {
    let ([from, to], source) = (parties(), Source::Transaction(rows));
    Table {
        name: "failed_transactions".into(),
        columns: vec![
            Integer.named("tx_index").key(),
            Hash.named("tx_hash"),
            from,
            to,
            Numeric.named("value").nullable().role(Role::NativeValue),
            BigInteger.named("gas_used").nullable(),
        ],
        origin: Origin::BuiltIn { kind: "failed_transaction", entry: Some("transactions"), source },
    }
}

fn rows(tx: &Transaction, _: &IndexSettings, emit: Emit) {
    if tx.success == Some(false) {
        emit(&cells![tx.index, tx.hash, tx.from, tx.to, tx.value, tx.gas_used]);
    }
}
