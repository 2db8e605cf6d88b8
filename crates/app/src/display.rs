//! Telling the operator how a network or an audit is doing, in the log and on the terminal.

use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressFinish};
use prism_domain::{
    BlockNumber, Name, Position,
    internal::{Activity, Condition, Gap},
};
use prism_engine::{Complaints, NetworkSettings, Progress};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::terminal::{PROGRESS, Terminal};

const TICK: Duration = Duration::from_millis(100);
const LINE_SPACING: Duration = Duration::from_secs(5);
const RATE_WINDOW: Duration = Duration::from_secs(30);

/// The recent rate of blocks.
#[derive(Default)]
struct Meter(VecDeque<(Instant, BlockNumber)>);

impl Meter {
    /// Notes that `done` is reached, and words the rate and the time left to `goal`.
    fn describe(&mut self, done: BlockNumber, goal: BlockNumber) -> String {
        if self.0.back().is_some_and(|(_, last)| *last > done) {
            self.0.clear();
        }
        if self.0.back().is_none_or(|(_, last)| *last != done) {
            self.0.push_back((Instant::now(), done));
        }
        while self.0.len() > 2 && self.0[0].0.elapsed() > RATE_WINDOW {
            self.0.pop_front();
        }
        let (since, from) = self.0[0];
        let rate = done.saturating_sub(from) as f64 / since.elapsed().as_secs_f64().max(1e-3);
        let seconds = if done < goal { (goal - done) as f64 / rate } else { 0.0 };
        let left = Duration::try_from_secs_f64(seconds);
        let left = left.map_or("unknown".to_owned(), |left| {
            format!("{:#}", HumanDuration(left.min(Duration::from_secs(1 << 32))))
        });
        format!(
            "block {} of {}, {rate:.0} blocks/s, ETA {left}",
            HumanCount(done),
            HumanCount(goal)
        )
    }
}

/// Shows how far a command has come, until it is dropped. It is told of the last block that is done,
/// and of the range that this is in.
fn block_progress(
    name: &Name,
    doing: &'static str,
    terminal: &Terminal,
) -> impl FnMut(BlockNumber, &RangeInclusive<BlockNumber>) + use<> {
    let (name, bar) = (name.clone(), terminal.bar(name).with_finish(ProgressFinish::AndClear));
    let (mut meter, mut line_at) = (Meter::default(), Instant::now());
    move |done, range| {
        let pace = meter.describe(done, *range.end());
        if line_at.elapsed() > LINE_SPACING {
            line_at = Instant::now();
            tracing::info!(target: PROGRESS, network = %name, "{doing}: {pace}");
        }
        bar.set_length(range.end() - range.start() + 1);
        bar.set_position(done - range.start() + 1);
        bar.set_message(pace);
    }
}

pub(crate) fn audit_progress(
    name: &Name,
    terminal: &Terminal,
) -> impl FnMut(BlockNumber, &RangeInclusive<BlockNumber>) + use<> {
    block_progress(name, "verifying", terminal)
}

/// For an export of this many `blocks`. It is told how many are done.
pub(crate) fn job_progress(
    name: &Name,
    blocks: u64,
    terminal: &Terminal,
) -> impl FnMut(u64) + use<> {
    tracing::info!(target: PROGRESS, network = %name, "exporting {} blocks", HumanCount(blocks));
    let mut show = block_progress(name, "exporting", terminal);
    move |done| show(done, &(1..=blocks))
}

/// Shows `progress` in the log and on `bar`, until `stop`.
pub(crate) async fn display(
    network: NetworkSettings,
    mut progress: watch::Receiver<Progress>,
    bar: ProgressBar,
    stop: CancellationToken,
) {
    let name = &network.name;
    let (mut complaints, mut meter) = (Complaints::default(), Meter::default());
    let (mut shown, mut line_at, mut halted) = (None, None::<Instant>, false);
    let mut history_line = HistoryLine::default();
    loop {
        let open = !stop.is_cancelled();
        let now = progress.borrow_and_update().clone();
        let (condition, position) = (now.condition(), now.position);
        if std::mem::replace(&mut halted, condition.activity == Activity::Halted) != halted {
            complaints = Complaints::default();
            if !halted {
                tracing::info!(network = %name, "the halt has lifted");
            }
        }
        complain(name, &condition, &mut complaints);

        if let Some(history) = &now.history {
            history_line.show(name, &history.gaps);
        }

        if let Some(position @ Position { tip: Some(tip), .. }) = position {
            let head = position.head.unwrap_or(tip.number);
            let goal = network.end_block.map_or(head, |end| end.min(head));
            let backfilling = condition.activity == Activity::Backfilling;
            // The bar follows whichever is furthest behind: the blocks, or one of the contracts.
            let straggler =
                now.straggler().filter(|(_, contract)| contract.covered.end <= tip.number);
            let covered = straggler
                .map_or(position.start_block..tip.number + 1, |(_, contract)| {
                    contract.covered.clone()
                });
            let whose = straggler.map(|(name, _)| format!("{name}: ")).unwrap_or_default();
            let pace = whose + &meter.describe(covered.end.saturating_sub(1), goal);
            if backfilling && line_at.is_none_or(|at| at.elapsed() > LINE_SPACING) {
                line_at = Some(Instant::now());
                tracing::info!(target: PROGRESS, network = %name, "backfilling: {pace}");
            } else if !backfilling && shown.replace(tip) != Some(tip) {
                tracing::info!(target: PROGRESS, network = %name, finalized = position.finalized, "stored up to block {tip}");
            }
            bar.set_length(goal.saturating_sub(covered.start) + 1);
            bar.set_position(covered.end.saturating_sub(covered.start));
            bar.set_message(if backfilling {
                pace
            } else {
                format!("block {}, {}", HumanCount(tip.number), condition.activity.as_str())
            });
        }
        if !open {
            return bar.finish_and_clear();
        }
        sleep(TICK).await;
    }
}

/// When the log last told of history that is being filled.
#[derive(Default)]
struct HistoryLine(Option<Instant>);

impl HistoryLine {
    fn show(&mut self, network: &Name, gaps: &[Gap]) {
        let Some(gap) = gaps.iter().rev().max_by_key(|gap| gap.unfilled_end - gap.blocks.start)
        else {
            if self.0.take().is_some() {
                tracing::info!(%network, "the history is filled");
            }
            return;
        };
        if self.0.is_none_or(|at| at.elapsed() > LINE_SPACING) {
            self.0 = Some(Instant::now());
            let (name, left) = (&gap.name, HumanCount(gap.unfilled_end - gap.blocks.start));
            let eta =
                gap.time_left.map_or("unknown".into(), |it| format!("{:#}", HumanDuration(it)));
            tracing::info!(%network, "filling the history of `{name}`: {left} blocks to go, ETA {eta}");
        }
    }
}

fn complain(name: &Name, condition: &Condition, complaints: &mut Complaints) {
    let Condition { activity, block, endpoint, reason } = condition;
    let Some(reason) = reason.as_ref().filter(|reason| complaints.is_due(reason)) else { return };
    let endpoint = endpoint.as_ref().map(tracing::field::display);
    match activity {
        Activity::Halted => tracing::error!(network = %name, block, endpoint, "halted: {reason}"),
        Activity::Waiting => tracing::warn!(network = %name, block, endpoint, "waiting: {reason}"),
        _ => tracing::warn!(network = %name, "{reason}"),
    }
}
