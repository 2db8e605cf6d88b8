//! `logs`: every log, undecoded.

use super::{ColumnType::*, Emit, Origin, Source, Table, cell::cells, column::topics, log_place};
use crate::Log;

pub(super) fn table() -> Table {
    let ([t0, t1, t2, t3], mut columns) = (topics(), log_place());
    columns.extend([Address.named("address").indexed(), t0.indexed(), t1, t2, t3]);
    columns.push(Bytes.named("data"));
    let origin = Origin::BuiltIn { kind: "log", entry: Some("logs"), source: Source::Log(rows) };
    Table { name: "logs".into(), columns, origin }
}

fn rows(log: &Log, emit: Emit) {
    let [t0, t1, t2, t3] = [0, 1, 2, 3].map(|at| log.topics.get(at).copied());
    let Log { tx_index, tx_hash, log_index, address, .. } = *log;
    emit(&cells![tx_index, tx_hash, log_index, address, t0, t1, t2, t3, log.data.clone()]);
}
