//! Movements from a block's trace, once that is known to be the block's own.

use alloy_primitives::map::{AddressHashSet, B256Map};
use prism_domain::{
    Address, Block, Log, Transaction,
    internal::{SYSTEM_ADDRESS, TransferCause},
    ports::SourceFault,
};

use super::{Movement, Movements, NITRO_RETRYABLE, OP_DEPOSIT};
use crate::{
    Check,
    integrity::{Body, Rules},
    wire::{Frame, FrameKind, TxTrace},
};

/// With the check off, a transaction whose trace can't be used has only its own value.
pub(crate) fn from_traces(
    body: &Body,
    block: &Block,
    traces: &[TxTrace],
    rules: Rules,
) -> Result<Movements, SourceFault> {
    let (id, transactions) = (block.header.id(), &block.transactions);
    let by_hash: B256Map<_> = traces.iter().filter_map(|it| Some((it.hash?, it))).collect();
    let is_foreign =
        !by_hash.is_empty() && !transactions.iter().any(|tx| by_hash.contains_key(&tx.hash));
    let required = transactions.iter().rposition(|tx| !is_system(tx)).map_or(0, |last| last + 1);
    if rules.applies(Check::Traces) && (is_foreign || (traces.is_empty() && required > 0)) {
        // That is what a node answers that has another block at this height, or none.
        return Err(SourceFault::Missing(format!("the trace of block {id}")));
    }
    let has_excess = traces.len() > transactions.len() && !rules.quirks.system_receipts;
    let is_aligned = traces.len() >= required && !has_excess;
    if !is_aligned {
        let (found, count) = (traces.len(), transactions.len());
        rules.fail(
            Check::Traces,
            format!("block {id} has {count} transactions and {found} traces"),
        )?;
    }

    let (mut movements, mut logs) = (Vec::new(), block.logs.as_slice());
    for (at, (tx, wire)) in transactions.iter().zip(body.transactions()).enumerate() {
        let own_logs;
        (own_logs, logs) = logs.split_at(logs.partition_point(|log| log.tx_index == tx.index));
        let trace = match is_aligned {
            true => traces.get(at),
            false => by_hash.get(&tx.hash).copied(),
        };
        let mut moved = Vec::from_iter(Movement::mint(wire));
        match follow(tx, own_logs, trace, rules) {
            Ok(traced) => moved.extend(traced),
            Err(why) => {
                rules
                    .fail(Check::Traces, format!("the trace of {} in block {id} {why}", tx.hash))?;
                tracing::warn!(block = id.number, tx = %tx.hash, "`native_transfers` has only a transaction's own value, since its trace {why}");
                moved.extend(own_value(tx, None).filter(|_| tx.success != Some(false)));
            }
        }
        movements.push(moved);
    }
    Ok(movements)
}

/// Polygon lists its state-sync so. Nodes may trace it under another name, or not at all.
fn is_system(tx: &Transaction) -> bool {
    (tx.from, tx.to) == (Some(Address::ZERO), Some(Address::ZERO))
        && tx.value.is_none_or(|value| value.is_zero())
}

fn own_value(tx: &Transaction, root: Option<&Frame>) -> Option<Movement> {
    let to = tx.to.or(root.and_then(|root| root.to)).or(tx.contract_address)?;
    Movement::new(TransferCause::Transaction, tx.from, to, tx.value?)
}

/// The error says what is wrong with the trace.
fn follow(
    tx: &Transaction,
    logs: &[Log],
    trace: Option<&TxTrace>,
    rules: Rules,
) -> Result<Vec<Movement>, String> {
    let frames = trace.map_or(&[][..], |trace| &trace.frames);
    let Some((root, inner)) = frames.split_first() else {
        let why = trace.and_then(|it| it.error.as_ref()).map(|why| format!(" ({why})"));
        let missing = format!("is missing{}", why.unwrap_or_default());
        return if is_system(tx) { Ok(Vec::new()) } else { Err(missing) };
    };
    if !is_system(tx) {
        if trace.and_then(|trace| trace.hash).is_some_and(|hash| hash != tx.hash) {
            return Err("names another transaction".into());
        }
        // A deposit that can't start has no true root.
        let has_failed_deposit = tx.tx_type == Some(OP_DEPOSIT) && tx.success == Some(false);
        if has_failed_deposit || tx.tx_type == Some(NITRO_RETRYABLE) {
            return Ok(Vec::new());
        }
        check_root(tx, root)?;
    }
    if root.has_failed {
        return Ok(Vec::new());
    }
    let mut moved = Vec::from_iter(own_value(tx, Some(root)));
    let mut accounts = descend(root, inner, &mut moved)?;
    accounts.insert(SYSTEM_ADDRESS);
    // Elsewhere, the chain may emit logs of its own.
    match logs.iter().find(|log| rules.quirks.transactions_only && !accounts.contains(&log.address))
    {
        Some(log) => Err(format!("has no call to {}, which emitted a log", log.address)),
        None => Ok(moved),
    }
}

fn check_root(tx: &Transaction, root: &Frame) -> Result<(), String> {
    let has_same_recipient = match (tx.to, tx.contract_address) {
        (Some(to), _) => root.to == Some(to),
        _ if root.has_failed => true,
        (None, Some(created)) => root.to == Some(created),
        (None, None) => root.to.is_some(),
    };
    let differences = [
        ("sender", tx.from.is_none_or(|from| root.from == Some(from))),
        ("recipient", has_same_recipient),
        ("value", tx.value.unwrap_or_default() == root.value),
        // Before Byzantium, only the trace tells.
        ("outcome", tx.success.is_none_or(|success| success != root.has_failed)),
    ];
    match differences.iter().find(|(_, is_same)| !is_same) {
        Some((what, _)) => Err(format!("has another {what}")),
        None => Ok(()),
    }
}

/// Adds what the frames below `root` moved, and returns the accounts whose code ran for good.
fn descend(
    root: &Frame,
    inner: &[Frame],
    moved: &mut Vec<Movement>,
) -> Result<AddressHashSet, String> {
    // The account that runs at each depth, down to the last frame that counts.
    let (mut running, mut accounts) = (vec![root.to], AddressHashSet::from_iter(root.to));
    for frame in inner {
        let depth = Some(frame.depth).filter(|depth| *depth > 0).ok_or("has two roots")?;
        running.truncate(depth);
        let Some(&caller) = running.get(depth - 1).filter(|_| !frame.has_failed) else { continue };
        let (Some(kind), Some(from)) = (frame.kind, frame.from) else {
            return Err("has a frame without its type or its sender".into());
        };
        let callee = if kind == FrameKind::Borrow { caller } else { frame.to };
        running.push(callee);
        accounts.extend(callee);
        let cause = match kind {
            _ if frame.value.is_zero() => continue,
            FrameKind::Borrow => continue,
            FrameKind::Call => TransferCause::Call,
            FrameKind::Create => TransferCause::Create,
            // revm shows the last transfer again, where a contract leaves its balance to itself.
            FrameKind::Selfdestruct if Some(from) != caller => continue,
            FrameKind::Selfdestruct => TransferCause::Selfdestruct,
            FrameKind::Reward | FrameKind::Unknown => {
                return Err("has a frame of an unknown type, with a value".into());
            }
        };
        let to = frame.to.ok_or("has a payment without its recipient")?;
        moved.extend(Movement::new(cause, Some(from), to, frame.value));
    }
    Ok(accounts)
}
