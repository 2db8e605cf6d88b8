//! Joining a block with its receipts, and refusing any that aren't wholly its own.

mod bloom;
mod checks;
mod proof;
mod quirks;

use alloy_primitives::{
    Bloom,
    map::{B256Map, B256Set},
};
use bloom::bloom;
pub(crate) use checks::Skipped;
pub use checks::{Check, Integrity, UnknownCheck};
use prism_domain::{B256, Block, BlockRef, Log, Transaction, ports::SourceFault};
pub(crate) use quirks::Quirks;

use crate::wire::{WireBlock, WireLog, WireReceipt, WireTransaction};

pub(crate) type Body = WireBlock<WireTransaction>;

pub(crate) fn inconsistent<T>(why: impl Into<String>) -> Result<T, SourceFault> {
    Err(SourceFault::Inconsistent(why.into()))
}

/// What is demanded of one chain's blocks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub integrity: Integrity,
    pub skipped: Skipped,
    pub quirks: Quirks,
}

impl Rules {
    pub(crate) fn applies(&self, check: Check) -> bool {
        let is_of_level = match check {
            Check::BlockHash | Check::RemovedLogs | Check::UnlistedReceipts | Check::Bloom => true,
            Check::Traces => true,
            Check::Receipts | Check::Gas => self.integrity != Integrity::Lenient,
            Check::ReceiptsRoot => self.integrity == Integrity::Proof,
        };
        is_of_level && !self.skipped.contains(check)
    }

    /// Fails with `why` and the way to turn `check` off, unless it is off.
    pub(crate) fn fail(&self, check: Check, why: String) -> Result<(), SourceFault> {
        match self.applies(check) {
            false => Ok(()),
            true => inconsistent(format!(
                "{why}. Try another endpoint; if that says the same, the chain is like that, so set `{}` \
                 for the network",
                self.skipped.with(check)
            )),
        }
    }

    /// `block_logs` are the answer to `eth_getLogs` for this block, if that was asked. Those that
    /// belong to no transaction are kept, as if further transactions had emitted them.
    pub(crate) fn assemble(
        &self,
        body: &Body,
        receipts: Vec<WireReceipt>,
        block_logs: Vec<WireLog>,
    ) -> Result<Block, SourceFault> {
        let header = body.header();
        let all_logs = || receipts.iter().flat_map(WireReceipt::logs).chain(&block_logs);
        self.check_removed(header.id(), all_logs())?;
        let mut named = (body.transactions().iter().map(|tx| tx.block_hash))
            .chain(receipts.iter().map(|receipt| receipt.block_hash))
            .chain(all_logs().map(|log| log.block_hash))
            .flatten();
        if let Some(other) = named.find(|hash| *hash != header.hash) {
            let why = format!("a receipt or log of block {} names block {other:#}", header.id());
            self.fail(Check::BlockHash, why)?;
        }

        let (paired, system) = self.pair(body, receipts)?;
        self.check_gas(body, &paired)?;
        if self.applies(Check::ReceiptsRoot)
            && body.describes_own_receipts()
            && !proof::holds(body, &paired, &system)
        {
            let why = format!("block {}'s receipts don't hash to its receiptsRoot", header.number);
            self.fail(Check::ReceiptsRoot, why)?;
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
        for (tx_index, group) in (0..).zip(groups.chain(unowned.into_iter().map(Some))) {
            if let Some((tx_hash, emitted)) = group {
                append_logs(&mut logs, header.id(), tx_index, tx_hash, emitted)?;
            }
        }
        Ok(Block::new(header, transactions, logs))
    }

    pub(crate) fn check_removed<'a>(
        &self,
        block: BlockRef,
        mut logs: impl Iterator<Item = &'a WireLog>,
    ) -> Result<(), SourceFault> {
        match self.applies(Check::RemovedLogs) && logs.any(|log| log.removed == Some(true)) {
            true => Err(SourceFault::RemovedLog(block)),
            false => Ok(()),
        }
    }

    /// Each transaction's receipt, and the admitted receipts that have no transaction.
    fn pair(
        &self,
        body: &Body,
        receipts: Vec<WireReceipt>,
    ) -> Result<(Vec<Option<WireReceipt>>, Vec<WireReceipt>), SourceFault> {
        let (number, transactions) = (body.number.0, body.transactions());
        if match_in_order(body, &receipts) {
            return Ok((receipts.into_iter().map(Some).collect(), Vec::new()));
        }
        let mut positions: B256Map<usize> =
            transactions.iter().map(|tx| tx.hash).zip(0..).collect();
        let mut paired: Vec<Option<WireReceipt>> = transactions.iter().map(|_| None).collect();
        let may_have_system_work =
            !self.quirks.transactions_only || self.integrity == Integrity::Lenient;
        for receipt in receipts {
            let hash = receipt.transaction_hash;
            let at = *positions.entry(hash).or_insert(paired.len());
            if at == paired.len() {
                if !(may_have_system_work && is_gasless(&receipt)) {
                    let why =
                        format!("block {number} has a receipt for {hash}, which it doesn't list");
                    self.fail(Check::UnlistedReceipts, why)?;
                }
                paired.push(None);
            }
            if paired[at].replace(receipt).is_some() {
                self.fail(Check::Receipts, format!("transaction {hash} has two receipts"))?;
            }
        }
        let system = paired.drain(transactions.len()..).flatten().collect();
        let missing = paired.iter().filter(|receipt| receipt.is_none()).count();
        if missing > 0 {
            let count = transactions.len();
            let why = format!("{missing} of block {number}'s {count} transactions have no receipt");
            self.fail(Check::Receipts, why)?;
        }
        Ok((paired, system))
    }

    fn check_gas(&self, body: &Body, receipts: &[Option<WireReceipt>]) -> Result<(), SourceFault> {
        let adds_up = self.quirks.transactions_only && body.counts_gas_as_receipts_do();
        let used = receipts.iter().map(|receipt| Some(u128::from(receipt.as_ref()?.gas_used?.0)));
        match (used.sum::<Option<u128>>(), body.gas_used) {
            (Some(sum), Some(total)) if adds_up && sum != total.0.into() => self.fail(
                Check::Gas,
                format!("block {}'s receipts use {sum} gas, its header {}", body.number.0, total.0),
            ),
            _ => Ok(()),
        }
    }

    /// The logs that the chain itself emitted, under each hash that it gives them.
    fn unowned(
        &self,
        body: &Body,
        system: &[WireReceipt],
        logs: Vec<WireLog>,
    ) -> Vec<(B256, Vec<WireLog>)> {
        let (mut groups, mut positions) = (Vec::new(), B256Map::default());
        if logs.is_empty() {
            return groups;
        }
        let receipted = system.iter().map(|receipt| receipt.transaction_hash);
        let known: B256Set =
            body.transactions().iter().map(|tx| tx.hash).chain(receipted).collect();
        for log in logs {
            let hash = log.transaction_hash.unwrap_or_default();
            if (self.quirks.system_receipts || hash.is_zero() || hash == body.hash)
                && !known.contains(&hash)
            {
                let at = *positions.entry(hash).or_insert_with(|| {
                    groups.push((hash, Vec::new()));
                    groups.len() - 1
                });
                groups[at].1.push(log);
            }
        }
        groups
    }

    /// Fails if the header's bloom shows that logs are missing. Logs beyond the bloom are fine:
    /// Polygon leaves its state-sync logs out of it.
    pub(crate) fn check_bloom(&self, body: &Body, logs: &[Log]) -> Result<(), SourceFault> {
        let Some(promised) = self.bloom_of(body) else { return Ok(()) };
        if (self.integrity == Integrity::Lenient && !logs.is_empty())
            || bloom(logs.iter().map(|log| (&log.address, &*log.topics))).contains(promised)
        {
            return Ok(());
        }
        let why = format!("block {}'s bloom shows logs that its receipts lack", body.number.0);
        self.fail(Check::Bloom, why)
    }

    /// The block's bloom, if it says anything of the block's logs. A chain that computes none may
    /// put all ones in its place.
    pub(crate) fn bloom_of<'b, T>(&self, block: &'b WireBlock<T>) -> Option<&'b Bloom> {
        let is_trusted = self.applies(Check::Bloom) && block.describes_own_receipts();
        block.logs_bloom.as_ref().filter(|bloom| is_trusted && **bloom != Bloom::repeat_byte(0xff))
    }
}

/// Whether `receipts` are those of the block's transactions, in their order, and no others.
pub(crate) fn match_in_order(body: &Body, receipts: &[WireReceipt]) -> bool {
    let listed = body.transactions().iter().map(|tx| tx.hash);
    receipts.iter().map(|receipt| receipt.transaction_hash).eq(listed)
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
