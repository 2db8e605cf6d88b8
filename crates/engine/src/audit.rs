//! Comparing stored rows with the chain.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use prism_domain::{
    BlockNumber, ChainError,
    internal::{
        ACCOUNTS, BUILT_IN, BatchPart, BlockNeeds, Checkpoint, Contract, ContractBatch, DatedRow,
        NetworkStore, StoredNetwork, Table,
    },
    ports::ChainSource,
};

use crate::{fetch_batch, follow::Feed, patiently};

/// How many blocks' rows are held at once, and how many blocks' logs are asked for at once.
const CHUNK: u64 = 32;
const LOG_CHUNK: u64 = 2_000;
/// How long one block is asked for before the audit gives up.
const PATIENCE: Duration = Duration::from_secs(20);

/// The tables that differ from the chain, by block.
pub type Findings = BTreeMap<BlockNumber, BTreeSet<String>>;
type Blocks = RangeInclusive<BlockNumber>;

pub struct Audit<'a> {
    pub network: &'a StoredNetwork,
    pub source: Arc<dyn ChainSource>,
    pub store: &'a NetworkStore,
    /// Told of the last block that is done, and of the range that it is in.
    pub on_progress: &'a mut dyn FnMut(BlockNumber, &Blocks),
}

impl Audit<'_> {
    /// Audits the built-in tables and `contracts`, as far as each covers `range`.
    pub async fn run(
        mut self,
        range: Blocks,
        contracts: &[Arc<Contract>],
    ) -> Result<Findings, ChainError> {
        let (spec, (first, last)) = (&self.network.spec, range.into_inner());
        let coverage = self.store.coverage.coverage().await?;
        let (blocks, mut findings) = (first.max(spec.start_block)..=last, Findings::new());
        if spec.index.needs_bodies() {
            let whole_from = first.max(coverage.table_whole_from("blocks"));
            self.blocks(whole_from..=last, &mut findings).await?;
            // Below that, a table's rows are still being filled.
            findings.retain(|block, tables| {
                tables.retain(|table| *block >= coverage.table_whole_from(table));
                !tables.is_empty()
            });
        } else {
            // Such a network leaves out final headers.
            let stored = self.store.blocks.hashes(blocks.clone()).await?;
            for run in stored.chunk_by(|a, b| a.number + 1 == b.number) {
                self.blocks(run[0].number..=run[run.len() - 1].number, &mut findings).await?;
            }
        }
        if spec.index.has(ACCOUNTS) && !self.network.position.has_pruned_blocks() {
            for number in self.store.audit.miscounted_accounts(blocks).await? {
                findings.entry(number).or_default().insert(ACCOUNTS.to_owned());
            }
        }
        for contract in contracts {
            let checkpoint = Checkpoint::find(&coverage.checkpoints, &contract.name);
            if let Some(it) = checkpoint.filter(|it| it.next_block > 0) {
                let covered =
                    first.max(coverage.contract_whole_from(it))..=last.min(it.next_block - 1);
                self.events(contract, covered, &mut findings).await?;
            }
        }
        Ok(findings)
    }

    async fn blocks(&mut self, range: Blocks, findings: &mut Findings) -> Result<(), ChainError> {
        let (last, index) = (*range.end(), &self.network.spec.index);
        let mut feed = Feed::new(self.source.clone(), index.clone(), BlockNeeds::default());
        for start in range.clone().step_by(CHUNK as usize) {
            let (chunk, mut theirs) = (start..=last.min(start + CHUNK - 1), Vec::new());
            for number in chunk.clone() {
                let block = patiently(PATIENCE, async || feed.next(number, last).await).await?;
                for table in index.tables() {
                    theirs.extend(index.dated_rows(table, &block));
                }
            }
            self.compare(&BUILT_IN, chunk.clone(), theirs, findings).await?;
            (self.on_progress)(*chunk.end(), &range);
        }
        Ok(())
    }

    async fn events(
        &mut self,
        contract: &Arc<Contract>,
        range: Blocks,
        findings: &mut Findings,
    ) -> Result<(), ChainError> {
        let (mut next, position) = (*range.start(), &self.network.position);
        let mut children = Arc::default();
        if let Some(before) = next.checked_sub(1) {
            children = self.store.coverage.children(&contract.name, 0..=before).await?.into();
        }
        while range.contains(&next) {
            let asked = next..=(next + LOG_CHUNK - 1).min(*range.end());
            let fetch = async || {
                let batch = ContractBatch::new(
                    position.epoch,
                    vec![BatchPart::new(
                        contract.clone(),
                        <_>::default(),
                        asked.clone(),
                        Arc::clone(&children),
                    )],
                );
                fetch_batch(&*self.source, batch, *position).await
            };
            let batch = patiently(PATIENCE, fetch).await?.batch;
            let covered = batch.range();
            let theirs = batch.blocks.into_iter().flat_map(|block| {
                let events = block.rows.into_iter().filter(|row| row.table.contract().is_some());
                events.map(move |row| DatedRow {
                    block_number: block.id.number,
                    timestamp: block.timestamp,
                    row,
                })
            });
            self.compare(&contract.tables(), covered.clone(), theirs.collect(), findings).await?;
            let new: Vec<_> = batch.parts.into_iter().flat_map(|part| part.children).collect();
            Arc::make_mut(&mut children).extend(new);
            next = covered.end() + 1;
            (self.on_progress)(next - 1, &range);
        }
        Ok(())
    }

    async fn compare(
        &self,
        tables: &[Arc<Table>],
        range: Blocks,
        theirs: Vec<DatedRow>,
        findings: &mut Findings,
    ) -> Result<(), ChainError> {
        let sides = [self.store.audit.rows(tables, range).await?, theirs];
        // For each block and table: our rows, and the chain's.
        let mut rows = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (side, DatedRow { block_number, timestamp, row }) in
            (0..2).flat_map(|at| sides[at].iter().map(move |it| (at, it)))
        {
            rows.entry((*block_number, row.table.qualified_name())).or_default()[side]
                .push((timestamp, &row.cells));
        }
        for ((number, table), _) in rows.into_iter().filter(|(_, [ours, theirs])| ours != theirs) {
            findings.entry(number).or_default().insert(table);
        }
        Ok(())
    }
}
