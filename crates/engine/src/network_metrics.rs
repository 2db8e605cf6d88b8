//! One network's metrics of rows and reorgs.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use metrics::{Counter, counter, histogram};
use prism_domain::{
    BlockNumber, Name, Reorg, ReorgSource,
    internal::{ContractBatch, IndexSettings, Row, Segment, Table},
};
use tokio::time::Instant;

pub struct NetworkMetrics {
    network: String,
    state: Mutex<State>,
}

struct State {
    progressed_at: Instant,
    /// The heights that the last reorg emptied, with those of any that it cascaded from.
    emptied: Option<RangeInclusive<BlockNumber>>,
    repairing: bool,
}

impl NetworkMetrics {
    /// Registers the reorg metrics, so that they are there before the first reorg.
    pub fn new(network: &Name) -> Self {
        let state =
            Mutex::new(State { progressed_at: Instant::now(), emptied: None, repairing: false });
        let metrics = Self { network: network.to_string(), state };
        for name in [
            "prism_reorg_events_deleted_total",
            "prism_reorg_events_reindexed_total",
            "prism_reorg_cascade_total",
        ] {
            metrics.counter(name).increment(0);
        }
        ReorgSource::ALL.iter().for_each(|source| metrics.detections(*source).increment(0));
        let _ = metrics.durations();
        metrics
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn counter(&self, name: &'static str) -> Counter {
        counter!(name, "network" => self.network.clone())
    }

    fn detections(&self, source: ReorgSource) -> Counter {
        counter!("prism_reorg_detection_source_total", "network" => self.network.clone(), "source" => source.as_str())
    }

    pub(crate) fn durations(&self) -> metrics::Histogram {
        histogram!("prism_reorg_handling_duration_seconds", "network" => self.network.clone())
    }

    pub fn since_progress(&self) -> Duration {
        self.state().progressed_at.elapsed()
    }

    /// Notes that another instance has stored something.
    pub(crate) fn progressed(&self) {
        self.state().progressed_at = Instant::now();
    }

    /// Counts a reorg, whichever process rolled it back.
    pub(crate) fn reorg(&self, reorg: &Reorg) {
        let mut state = self.state();
        let earlier_top =
            state.emptied.as_ref().filter(|_| state.repairing).map(|emptied| *emptied.end());
        self.detections(reorg.source).increment(1);
        self.counter("prism_reorg_events_deleted_total").increment(reorg.deleted_rows);
        self.counter("prism_reorg_cascade_total").increment(earlier_top.is_some().into());
        state.emptied = Some(
            reorg.fork_block + 1..=earlier_top.unwrap_or(0).max(reorg.fork_block + reorg.depth()),
        );
        state.repairing = true;
    }

    /// Notes the tip. Returns whether that completes the repair of a reorg.
    pub(crate) fn repaired_at(&self, tip: BlockNumber, at_head: bool) -> bool {
        let mut state = self.state();
        let replaced =
            at_head || state.emptied.as_ref().is_some_and(|emptied| tip >= *emptied.end());
        replaced && std::mem::take(&mut state.repairing)
    }

    pub(crate) fn blocks(
        &self,
        segment: &Segment,
        index: &IndexSettings,
        tables: impl Iterator<Item = &'static Arc<Table>>,
    ) {
        for table in tables {
            let blocks = segment.blocks().iter();
            self.wrote(&table.name, blocks.map(|it| (it.header.number, index.count(table, it))));
        }
    }

    pub(crate) fn events(&self, batch: &ContractBatch) {
        for (label, of_events) in [("events", true), ("raw_logs", false)] {
            let counts = |row: &&Row| row.table.contract().is_some() == of_events;
            let blocks = batch.blocks.iter();
            self.wrote(
                label,
                blocks.map(|it| (it.id.number, it.rows.iter().filter(counts).count())),
            );
        }
    }

    fn wrote(&self, table: &'static str, counts: impl Iterator<Item = (BlockNumber, usize)>) {
        let (mut state, mut all, mut again) = (self.state(), 0, 0);
        for (block, rows) in counts {
            all += rows as u64;
            let was_emptied = state.emptied.as_ref().is_some_and(|it| it.contains(&block));
            again += if was_emptied { rows as u64 } else { 0 };
        }
        state.progressed_at = Instant::now();
        counter!("prism_rows_written_total", "network" => self.network.clone(), "table" => table)
            .increment(all);
        if table != "blocks" {
            self.counter("prism_reorg_events_reindexed_total").increment(again);
        }
    }
}
