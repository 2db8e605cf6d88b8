//! From the flat answer of `eth_getLogs` to blocks.

use std::collections::BTreeMap;

use prism_domain::{
    BlockNumber, BlockRef,
    ports::{LogBlock, SourceFault},
};

use crate::{
    integrity::{Rules, append_logs, inconsistent},
    wire::WireLog,
};

pub(super) type Blocks = BTreeMap<BlockNumber, LogBlock>;

/// Sorts the logs of blocks `first` to `last` into their blocks.
pub(super) fn group(
    mut logs: Vec<WireLog>,
    first: BlockNumber,
    last: BlockNumber,
    rules: Rules,
) -> Result<Blocks, SourceFault> {
    let place = |log: &WireLog| {
        Some((
            log.block_number?.0,
            i32::try_from(log.transaction_index?.0).ok()? as u32,
            log.block_hash?,
            log.transaction_hash?,
        ))
    };
    logs.sort_by_key(|log| {
        (log.block_number.map(|number| number.0), log.transaction_index.map(|index| index.0))
    });
    let (mut blocks, mut logs) = (Blocks::new(), logs.into_iter().peekable());
    while let Some(log) = logs.next() {
        let here = place(&log)
            .filter(|(number, ..)| (first..=last).contains(number) && log.log_index.is_some());
        let Some((number, tx_index, hash, tx_hash)) = here else {
            return inconsistent(format!(
                "a log lacks its position, or is not of blocks {first} to {last}"
            ));
        };
        let (id, timestamp) =
            (BlockRef { number, hash }, log.block_timestamp.filter(|time| *time > 0));
        let block = blocks.entry(number).or_insert(LogBlock { id, timestamp, logs: Vec::new() });
        let mut of_transaction = vec![log];
        of_transaction.extend(std::iter::from_fn(|| logs.next_if(|next| place(next) == here)));
        rules.check_removed(id, of_transaction.iter())?;
        if block.id != id || block.logs.last().is_some_and(|log| log.tx_index == tx_index) {
            return inconsistent(format!("its logs for block {number} come from two branches"));
        }
        append_logs(&mut block.logs, id, tx_index, tx_hash, of_transaction)?;
    }
    Ok(blocks)
}
