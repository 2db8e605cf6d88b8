//! Movements from the logs that EIP-7708 has the chain emit for them.

use prism_domain::{
    Address, Block, Log, U256,
    internal::{SYSTEM_ADDRESS, TRANSFER_TOPIC, TransferCause},
};

use super::{Movement, Movements};
use crate::integrity::Body;

/// A log doesn't say whether a contract called, created or destroyed itself.
fn movement(log: &Log) -> Option<Movement> {
    let (SYSTEM_ADDRESS, &[TRANSFER_TOPIC, from, to]) = (log.address, &*log.topics) else {
        return None;
    };
    let value = U256::try_from_be_slice(&log.data)?;
    let from = Some(Address::from_word(from)).filter(|from| !from.is_zero());
    let cause = from.map_or(TransferCause::Mint, |_| TransferCause::Call);
    Movement::new(cause, from, Address::from_word(to), value)
}

/// `None` unless the block logs its transfers.
pub(crate) fn from_logs(body: &Body, block: &Block) -> Option<Movements> {
    let mut movements = vec![Vec::new(); block.transactions.len()];
    for log in &block.logs {
        if let Some(of_tx) = movements.get_mut(log.tx_index as usize) {
            of_tx.extend(movement(log));
        }
    }
    if !body.logs_its_transfers() && movements.iter().all(Vec::is_empty) {
        return None;
    }
    let transactions = block.transactions.iter().zip(body.transactions());
    for ((tx, wire), logged) in transactions.zip(&mut movements) {
        let recipient = tx.to.or(tx.contract_address).filter(|_| tx.success != Some(false));
        let own = recipient.and_then(|to| {
            Movement::new(TransferCause::Transaction, tx.from, to, tx.value.unwrap_or_default())
        });
        if let Some(own) = own {
            // A chain that leaves this one out doesn't log them all.
            let first = logged.iter_mut().find(|it| it.from.is_some());
            *first.filter(|it| Movement { cause: own.cause, ..**it } == own)? = own;
        }
        if let Some(mint) = Movement::mint(wire).filter(|mint| logged.first() != Some(mint)) {
            logged.insert(0, mint);
        }
    }
    Some(movements)
}
