//! `raw_logs`: contracts' logs that don't fit their ABI, or whose text had to be cleaned.

use std::sync::{Arc, LazyLock};

use super::{ColumnType::*, Origin, Row, Table, cell::cells, column::topics, log_place};
use crate::{Log, Name};

/// The table that all contracts share.
pub static RAW_LOGS: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let mut columns = log_place();
    columns.extend([Address.named("contract_address"), Text.named("contract").key()]);
    columns.extend(topics());
    columns.extend([Bytes.named("data"), Boolean.named("decoded"), Text.named("reason")]);
    Arc::new(Table { name: "raw_logs".into(), columns, origin: Origin::RawLogs })
});

/// A log that `is_decoded` also has a row in its event's table.
pub(crate) fn raw_log(contract: &Name, log: &Log, is_decoded: bool, reason: String) -> Row {
    let [t0, t1, t2, t3] = [0, 1, 2, 3].map(|at| log.topics.get(at).copied());
    let place = cells![log.tx_index, log.tx_hash, log.log_index, log.address, contract.to_string()];
    let content = cells![t0, t1, t2, t3, log.data.clone(), is_decoded, reason];
    Row { table: RAW_LOGS.clone(), cells: place.into_iter().chain(content).collect() }
}
