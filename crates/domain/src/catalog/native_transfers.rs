//! `native_transfers`: every movement of the chain's own coin, fees and rewards aside.

use super::{ColumnType::*, Emit, Origin, Role, Source, Table, cell::cells};
use crate::NativeTransfer;

pub(super) fn table() -> Table {
    let (entry, source) = (Some("native_transfers"), Source::Transfer(rows));
    Table {
        name: "native_transfers".into(),
        columns: vec![
            Integer.named("tx_index").key(),
            Hash.named("tx_hash").nullable(),
            Integer.named("transfer_index").key(),
            Text.named("cause"),
            Address.named("from_address").nullable().indexed().role(Role::Sender),
            Address.named("to_address").indexed().role(Role::Recipient),
            Numeric.named("value").role(Role::NativeValue),
        ],
        origin: Origin::BuiltIn { kind: "native_transfer", entry, source },
    }
}

fn rows(transfer: &NativeTransfer, emit: Emit) {
    let NativeTransfer { tx_index, tx_hash, transfer_index, cause, from, to, value } = *transfer;
    emit(&cells![tx_index, tx_hash, transfer_index, cause.as_str(), from, to, value]);
}
