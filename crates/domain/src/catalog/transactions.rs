//! `transactions`: each transaction, joined with its receipt.

use super::{ColumnType::*, Emit, Origin, Role, Source, Table, cell::cells, column::parties};
use crate::{IndexSettings, Transaction};

pub(super) fn table() -> Table {
    let ([from, to], source) = (parties(), Source::Transaction(rows));
    Table {
        name: "transactions".into(),
        columns: vec![
            Integer.named("tx_index").key(),
            Hash.named("tx_hash").indexed(),
            from,
            to,
            Numeric.named("value").nullable().role(Role::NativeValue),
            Numeric.named("nonce").nullable(),
            Integer.named("tx_type").nullable(),
            Bytes.named("input").nullable(),
            Numeric.named("gas_limit").nullable(),
            BigInteger.named("gas_used").nullable(),
            Numeric.named("effective_gas_price").nullable(),
            Address.named("contract_address").nullable(),
            Boolean.named("success").nullable(),
        ],
        origin: Origin::BuiltIn { kind: "transaction", entry: Some("transactions"), source },
    }
}

fn rows(tx: &Transaction, _: &IndexSettings, emit: Emit) {
    emit(&cells![
        tx.index,
        tx.hash,
        tx.from,
        tx.to,
        tx.value,
        tx.nonce,
        tx.tx_type,
        tx.input.clone(),
        tx.gas_limit,
        tx.gas_used,
        tx.effective_gas_price,
        tx.contract_address,
        tx.success,
    ]);
}
