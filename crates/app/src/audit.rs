//! Comparing stored rows with the chain.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use prism_domain::{
    BlockNumber, BlockRows, Children, ContractEvent, StoredNetwork, Table,
    ports::{ChainSource, ChainStore},
};

use crate::{
    contracts::{Tracked, fetch_batch, witness_from},
    error::Error,
    follow::{Feed, Meter, patiently},
    terminal::{PROGRESS, Terminal},
};

/// How many blocks' rows are held at once, and how many blocks' logs are asked for at once.
const CHUNK: u64 = 64;
const LOG_CHUNK: u64 = 2_000;
/// How long one block is asked for before the audit gives up.
const PATIENCE: Duration = Duration::from_secs(20);

/// The tables that differ from the chain, by block.
pub(crate) type Findings = BTreeMap<BlockNumber, BTreeSet<String>>;

pub(crate) struct Audit<'a> {
    network: &'a StoredNetwork,
    source: Arc<dyn ChainSource>,
    store: &'a dyn ChainStore,
    bar: indicatif::ProgressBar,
    meter: Meter,
    line_at: Instant,
    findings: Findings,
}

impl<'a> Audit<'a> {
    pub(crate) fn new(
        network: &'a StoredNetwork,
        source: Arc<dyn ChainSource>,
        store: &'a dyn ChainStore,
        terminal: &Terminal,
    ) -> Self {
        let bar = terminal.bar(&network.spec.name);
        Self {
            network,
            source,
            store,
            bar,
            meter: Meter::default(),
            line_at: Instant::now(),
            findings: Findings::new(),
        }
    }

    /// Audits the built-in tables and `contracts`, as far as each has rows in `range`.
    pub(crate) async fn run(
        mut self,
        range: RangeInclusive<BlockNumber>,
        contracts: &[Tracked],
    ) -> Result<Findings, Error> {
        let (spec, (first, last)) = (&self.network.spec, range.into_inner());
        tracing::info!(target: PROGRESS, network = %spec.name, "verifying blocks {first} to {last}");
        let blocks = first.max(spec.start_block)..=last;
        if spec.index.needs_bodies() {
            self.blocks(blocks.clone()).await?;
        } else {
            // Such a network leaves out final headers.
            for run in
                self.store.hashes(blocks.clone()).await?.chunk_by(|a, b| a.number + 1 == b.number)
            {
                self.blocks(run[0].number..=run[run.len() - 1].number).await?;
            }
        }
        if spec.index.accounts {
            self.bar.set_message("counting accounts");
            for number in self.store.miscounted_accounts(blocks).await? {
                self.note(number, "accounts");
            }
        }
        for checkpoint in
            self.store.checkpoints().await?.1.iter().filter(|it| it.next_block > it.start_block)
        {
            if let Some(tracked) =
                contracts.iter().find(|it| it.contract.name == checkpoint.contract)
            {
                self.events(
                    tracked,
                    first.max(checkpoint.start_block)..=last.min(checkpoint.next_block - 1),
                )
                .await?;
            }
        }
        self.bar.finish_and_clear();
        Ok(self.findings)
    }

    async fn blocks(&mut self, range: RangeInclusive<BlockNumber>) -> Result<(), Error> {
        let (last, mut feed) =
            (*range.end(), Feed::new(self.source.clone(), self.network.spec.index));
        for start in range.clone().step_by(CHUNK as usize) {
            let chunk = start..=last.min(start + CHUNK - 1);
            let mut stored = self.store.rows(chunk.clone()).await?.into_iter().peekable();
            for number in chunk.clone() {
                let ours = stored.next_if(|rows| rows.header.number == number).unwrap_or_default();
                let theirs: BlockRows =
                    patiently(PATIENCE, async || feed.next(number, last).await).await?;
                theirs
                    .differing_tables(&ours)
                    .into_iter()
                    .for_each(|table| self.note(number, table.as_str()));
            }
            for (number, table) in self.store.misdated_rows(chunk.clone()).await? {
                // Against a wrong block, every row looks misdated.
                if !self
                    .findings
                    .get(&number)
                    .is_some_and(|tables| tables.contains(Table::Blocks.as_str()))
                {
                    self.note(number, table.as_str());
                }
            }
            self.advance(*chunk.end(), &range);
        }
        Ok(())
    }

    async fn events(
        &mut self,
        tracked: &Tracked,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<(), Error> {
        let (mut next, witnessed) = (*range.start(), witness_from(&self.network.position));
        let mut children = match next.checked_sub(1) {
            Some(before) => self.store.children(&tracked.contract.name, 0..=before).await?,
            None => Children::default(),
        };
        while range.contains(&next) {
            let asked = next..=(next + LOG_CHUNK - 1).min(*range.end());
            let batch = patiently(PATIENCE, async || {
                fetch_batch(&*self.source, tracked, &children, asked.clone(), witnessed).await
            })
            .await?;
            // For each block and table: our rows, and the chain's.
            let mut sides = BTreeMap::<_, [Vec<ContractEvent>; 2]>::new();
            let ours = self
                .store
                .events(&tracked.contract, batch.range.clone())
                .await?
                .into_iter()
                .map(|row| (0, row));
            let theirs = batch.blocks.into_iter().flat_map(|block| {
                block.events.into_iter().map(move |event| (1, (block.id.number, event)))
            });
            for (side, (number, event)) in ours.chain(theirs) {
                sides.entry((number, event.event.table().to_owned())).or_default()[side]
                    .push(event);
            }
            for ((number, table), _) in sides.iter().filter(|(_, [ours, theirs])| ours != theirs) {
                self.note(*number, &format!("events.{table}"));
            }
            children.extend(batch.children);
            next = batch.range.end() + 1;
            self.advance(next - 1, &range);
        }
        Ok(())
    }

    fn note(&mut self, block: BlockNumber, table: &str) {
        self.findings.entry(block).or_default().insert(table.to_owned());
    }

    fn advance(&mut self, done: BlockNumber, range: &RangeInclusive<BlockNumber>) {
        let pace = self.meter.describe(done, *range.end());
        if self.line_at.elapsed() > Duration::from_secs(5) {
            self.line_at = Instant::now();
            tracing::info!(target: PROGRESS, network = %self.network.spec.name, "verifying: {pace}");
        }
        self.bar.set_length(range.end() - range.start() + 1);
        self.bar.set_position(done - range.start() + 1);
        self.bar.set_message(pace);
    }
}
