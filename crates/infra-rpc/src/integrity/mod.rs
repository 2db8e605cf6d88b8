//! Joining a block with its receipts, and refusing any that aren't wholly its own.

mod bloom;
mod proof;
mod quirks;

use alloy_primitives::{Bloom, map::B256Map};
use bloom::bloom;
use prism_domain::{B256, Block, BlockRef, Log, Transaction, ports::SourceFault};
pub(crate) use quirks::Quirks;

use crate::{
    Integrity,
    wire::{WireBlock, WireLog, WireReceipt, WireTransaction},
};

type Body = WireBlock<WireTransaction>;

pub(crate) fn inconsistent<T>(why: impl Into<String>) -> Result<T, SourceFault> {
    Err(SourceFault::Inconsistent(why.into()))
}

/// What is demanded of one chain's blocks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub integrity: Integrity,
    pub quirks: Quirks,
}

impl Rules {
    fn lenient(&self) -> bool {
        self.integrity == Integrity::Lenient
    }

    /// `block_logs` are the answer to `eth_getLogs` for this block, if that was asked. Those that
    /// belong to no transaction are kept, as if one more transaction had emitted them.
    pub(crate) fn assemble(
        &self,
        body: &Body,
        receipts: Vec<WireReceipt>,
        block_logs: Vec<WireLog>,
    ) -> Result<Block, SourceFault> {
        let header = body.header();
        let all_logs = || receipts.iter().flat_map(WireReceipt::logs).chain(&block_logs);
        if all_logs().any(|log| log.removed == Some(true)) {
            return Err(SourceFault::RemovedLog(header.id()));
        }
        let mut named = (body.transactions().iter().map(|tx| tx.block_hash))
            .chain(receipts.iter().map(|receipt| receipt.block_hash))
            .chain(all_logs().map(|log| log.block_hash))
            .flatten();
        if let Some(other) = named.find(|hash| *hash != header.hash) {
            return inconsistent(format!(
                "a receipt or log of block {} names block {other:#}",
                header.id()
            ));
        }

        let (paired, system) = self.pair(body, receipts)?;
        self.check_gas(body, &paired)?;
        if self.integrity == Integrity::Proof {
            proof::check(body, &paired, self.quirks)?;
        }

        let transactions = (0..).zip(body.transactions()).zip(&paired);
        let transactions = transactions
            .map(|((index, tx), receipt)| transaction(index, tx, receipt.as_ref()))
            .collect();
        let unowned = self.unowned(body, &system, block_logs);
        let mut logs = Vec::new();
        let receipts = paired.into_iter().chain(system.into_iter().map(Some));
        let groups = receipts
            .map(|receipt| receipt.map(|r| (r.transaction_hash, r.logs.unwrap_or_default())));
        for (tx_index, group) in (0..).zip(groups.chain([unowned])) {
            if let Some((tx_hash, emitted)) = group {
                append_logs(&mut logs, header.id(), tx_index, tx_hash, emitted)?;
            }
        }
        Ok(Block::new(header, transactions, logs))
    }

    /// Each transaction's receipt, and the admitted receipts that have no transaction.
    fn pair(
        &self,
        body: &Body,
        receipts: Vec<WireReceipt>,
    ) -> Result<(Vec<Option<WireReceipt>>, Vec<WireReceipt>), SourceFault> {
        let (number, transactions) = (body.number.0, body.transactions());
        if receipts
            .iter()
            .map(|receipt| receipt.transaction_hash)
            .eq(transactions.iter().map(|tx| tx.hash))
        {
            return Ok((receipts.into_iter().map(Some).collect(), Vec::new()));
        }
        let positions: B256Map<usize> = transactions.iter().map(|tx| tx.hash).zip(0..).collect();
        let mut paired: Vec<Option<WireReceipt>> = transactions.iter().map(|_| None).collect();
        let mut system = Vec::new();
        for receipt in receipts {
            let hash = receipt.transaction_hash;
            match positions.get(&hash) {
                Some(&at) if paired[at].is_none() || self.lenient() => paired[at] = Some(receipt),
                Some(_) => {
                    return inconsistent(format!("transaction {hash} has two receipts; {LENIENT}"));
                }
                None if (self.quirks.state_sync || self.lenient())
                    && system.is_empty()
                    && is_gasless(&receipt) =>
                {
                    system.push(receipt);
                }
                None => {
                    return inconsistent(format!(
                        "block {number} has a receipt for {hash}, which it doesn't list; if that is \
                         a system receipt, {LENIENT}"
                    ));
                }
            }
        }
        match paired.iter().filter(|receipt| receipt.is_none()).count() {
            missing if missing == 0 || self.lenient() => Ok((paired, system)),
            missing => inconsistent(format!(
                "{missing} of block {number}'s {} transactions have no receipt; {LENIENT}",
                transactions.len()
            )),
        }
    }

    fn check_gas(&self, body: &Body, receipts: &[Option<WireReceipt>]) -> Result<(), SourceFault> {
        let used = receipts.iter().map(|receipt| Some(u128::from(receipt.as_ref()?.gas_used?.0)));
        match (used.sum::<Option<u128>>(), body.gas_used) {
            (Some(sum), Some(total))
                if self.quirks.gas_adds_up && !self.lenient() && sum != total.0.into() =>
            {
                inconsistent(format!(
                    "block {}'s receipts use {sum} gas, its header {}",
                    body.number.0, total.0
                ))
            }
            _ => Ok(()),
        }
    }

    /// The logs that the chain itself emitted, under the hash that it gives them.
    fn unowned(
        &self,
        body: &Body,
        system: &[WireReceipt],
        mut logs: Vec<WireLog>,
    ) -> Option<(B256, Vec<WireLog>)> {
        let receipted = system.iter().map(|receipt| receipt.transaction_hash);
        let known: Vec<_> = body.transactions().iter().map(|tx| tx.hash).chain(receipted).collect();
        logs.retain(|log| {
            let hash = log.transaction_hash.unwrap_or_default();
            (self.quirks.state_sync || hash.is_zero() || hash == body.hash)
                && !known.contains(&hash)
        });
        Some((logs.first()?.transaction_hash.unwrap_or_default(), logs))
    }

    /// Fails if the header's bloom shows that logs are missing. Logs beyond the bloom are fine:
    /// Polygon leaves its state-sync logs out of it.
    pub(crate) fn check_bloom(&self, body: &Body, logs: &[Log]) -> Result<(), SourceFault> {
        let Some(promised) = telling_bloom(body) else { return Ok(()) };
        if self.lenient() && !logs.is_empty() {
            return Ok(());
        }
        match bloom(logs.iter().map(|log| (&log.address, &*log.topics))).contains(promised) {
            true => Ok(()),
            false => inconsistent(format!(
                "block {}'s bloom shows logs that its receipts lack; {LENIENT}",
                body.number.0
            )),
        }
    }
}

const LENIENT: &str = "if this chain is like that, set `integrity: lenient`";

/// The block's bloom, unless it is the all-ones placeholder of a chain that computes none.
pub(crate) fn telling_bloom<T>(block: &WireBlock<T>) -> Option<&Bloom> {
    block.logs_bloom.as_ref().filter(|bloom| **bloom != Bloom::repeat_byte(0xff))
}

fn is_gasless(receipt: &WireReceipt) -> bool {
    receipt.gas_used.is_none_or(|gas| gas.0 == 0)
}

fn transaction(index: u32, tx: &WireTransaction, receipt: Option<&WireReceipt>) -> Transaction {
    let mut row = Transaction::new(index, tx.hash);
    row.from = tx.from;
    row.to = tx.to;
    row.value = tx.value.map(|value| value.0);
    row.nonce = tx.nonce.map(|nonce| nonce.0);
    row.tx_type = tx.kind;
    row.input = tx.input.clone();
    row.gas_limit = tx.gas.map(|gas| gas.0);
    row.gas_used = receipt.and_then(|receipt| Some(receipt.gas_used?.0));
    row.effective_gas_price = receipt.and_then(|receipt| Some(receipt.effective_gas_price?.0));
    row.contract_address = receipt.and_then(|receipt| receipt.contract_address);
    row.success = receipt.and_then(|receipt| receipt.status);
    row
}

pub(crate) fn append_logs(
    logs: &mut Vec<Log>,
    block: BlockRef,
    tx_index: u32,
    tx_hash: B256,
    emitted: Vec<WireLog>,
) -> Result<(), SourceFault> {
    let first = logs.len();
    for log in emitted {
        if log.topics.len() > 4 {
            return inconsistent(format!("a log of block {block} has more than four topics"));
        }
        let log_index = log.log_index.map_or(logs.len() as u64, |index| index.0);
        logs.push(Log {
            tx_index,
            tx_hash,
            log_index,
            address: log.address,
            topics: log.topics,
            data: log.data,
        });
    }
    let added = &mut logs[first..];
    added.sort_by_key(|log| log.log_index);
    match added.windows(2).any(|pair| pair[0].log_index == pair[1].log_index) {
        true => inconsistent(format!("two logs of transaction {tx_hash} have the same index")),
        false => Ok(()),
    }
}
