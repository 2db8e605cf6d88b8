//! About how many calls a network will make.

use indicatif::HumanCount;
use prism_domain::Header;
use prism_engine::SHORTEST_PAUSE;

use crate::config::Network;

const DAY_SECONDS: f64 = 86_400.0;
/// For each block of a chain with a regular block time.
const POLLS_WITHOUT_SOCKET: f64 = 2.5;
const FINALITY_CALLS: f64 = 0.5;

/// What a trial has found out about the work ahead.
#[derive(Default)]
pub(super) struct Workload {
    /// The blocks that are still to be stored, and how many at the top are not final.
    pub blocks: u64,
    pub unfinalized: u64,
    /// How far the head is above the end block.
    pub beyond_the_end: u64,
    calls_for_receipts: f64,
    /// For the history of all contracts, and for each new block.
    pub log_calls: u64,
    pub log_calls_at_the_head: u64,
    pub block_seconds: Option<f64>,
}

impl Workload {
    /// Each receipt takes a call, and `sample` shows how many a block has.
    pub(super) fn count_single_receipts(&mut self, sample: &[Header]) {
        let transactions: f64 = sample.iter().map(|it| f64::from(it.transaction_count)).sum();
        self.calls_for_receipts = transactions / sample.len().max(1) as f64;
    }

    /// `headers` are the newest ones, in order.
    pub(super) fn observe_times(&mut self, headers: &[Header]) {
        // A genesis block's time is often made up.
        let mut times = headers.iter().filter(|it| it.number > 0).filter_map(|it| it.timestamp);
        let gaps = times.clone().count().saturating_sub(1) as f64;
        let seconds = times.next().zip(times.next_back()).map(|(a, z)| z.saturating_sub(a));
        self.block_seconds = seconds.filter(|it| *it > 0).map(|seconds| seconds as f64 / gaps);
    }

    pub(super) fn describe(&self, network: &Network) -> String {
        let traces = f64::from(network.index.needs_transfers());
        let whole_block = 1.0 + traces + self.calls_for_receipts.max(1.0);
        let backfill = match network.index.needs_bodies() {
            true => self.blocks as f64 * whole_block,
            false => self.blocks.min(self.unfinalized + network.window_size) as f64,
        };
        // The headers that bury the end block, and so make it final.
        let backfill = backfill + self.beyond_the_end.min(network.window_size) as f64;
        let backfill =
            format!("about {} for the backfill", about(backfill + self.log_calls as f64));
        let Some(seconds) = self.block_seconds.filter(|_| network.end_block.is_none()) else {
            return backfill;
        };
        let blocks = DAY_SECONDS / seconds;
        let has_socket = network.ws.is_some() || network.reth.is_some();
        let polls = match (network.poll_interval, has_socket) {
            (Some(interval), false) => DAY_SECONDS / interval.as_secs_f64(),
            (Some(interval), true) => (DAY_SECONDS / interval.as_secs_f64()).max(blocks),
            (None, true) => blocks,
            (None, false) => {
                (blocks * POLLS_WITHOUT_SOCKET).min(DAY_SECONDS / SHORTEST_PAUSE.as_secs_f64())
            }
        };
        let steps = blocks.min(polls);
        let fetches = match network.index.needs_bodies() {
            true => blocks * whole_block,
            // A poll brings the header of one block.
            false if polls >= blocks => 0.0,
            false => blocks,
        };
        let day = polls + fetches + steps * (FINALITY_CALLS + self.log_calls_at_the_head as f64);
        format!("{backfill}, then about {} a day, at {seconds:.1} s a block", about(day))
    }
}

/// To two digits.
fn about(calls: f64) -> HumanCount {
    let unit = 10f64.powf(calls.max(10.0).log10().floor() - 1.0);
    HumanCount(((calls / unit).round() * unit) as u64)
}
