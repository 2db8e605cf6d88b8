//! `blocks`: each block's header.

use super::{ColumnType::*, Emit, Origin, Source, Table, cell::cells};
use crate::Header;

pub(super) fn table() -> Table {
    Table {
        name: "blocks".into(),
        columns: vec![
            Hash.named("block_hash").indexed(),
            Hash.named("parent_hash"),
            Address.named("miner").nullable().indexed(),
            BigInteger.named("gas_used").nullable(),
            Numeric.named("gas_limit").nullable(),
            Numeric.named("base_fee_per_gas").nullable(),
            Integer.named("transaction_count"),
        ],
        origin: Origin::BuiltIn { kind: "block", entry: None, source: Source::Header(rows) },
    }
}

fn rows(header: &Header, emit: Emit) {
    let Header { hash, parent_hash, miner, gas_used, gas_limit, .. } = *header;
    let (base_fee, transactions) = (header.base_fee_per_gas, header.transaction_count);
    emit(&cells![hash, parent_hash, miner, gas_used, gas_limit, base_fee, transactions]);
}
