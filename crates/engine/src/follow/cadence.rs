//! When to poll for the head, going by the chain's own block times.

use std::{
    collections::VecDeque,
    time::{Duration, SystemTime},
};

use prism_domain::{BlockNumber, Header};
use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);
/// The pause between polls while a block is due. It grows as the block gets late.
pub const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_LATE_PAUSE: Duration = Duration::from_secs(2);
/// However slow the chain, it is looked at this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// How much later than expected a socket may be, before polling makes up for it.
const SOCKET_GRACE: Duration = Duration::from_secs(3);
/// How many block times are remembered, and how many of them make a pattern.
const MOST_BLOCK_TIMES: usize = 8;
const FEWEST_BLOCK_TIMES: usize = 2;
/// A head this far below the last is no lagging backend, but a fresh start.
const RESTART: u64 = 64;

#[derive(Default)]
pub(crate) struct Cadence {
    head: Option<Sighting>,
    /// Block times by the headers' timestamps, and by this machine's clock.
    stamped: BlockTimes,
    observed: BlockTimes,
    /// Whether timestamps pass as the clock does. On a development chain they may not.
    keeps_time: bool,
    /// How many blocks in a row were there at the first poll for them.
    early_blocks: u32,
    signalled_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Sighting {
    number: BlockNumber,
    timestamp: Option<u64>,
    seen_at: Instant,
    /// When such a block comes, as far as is known.
    came_at: Instant,
    /// Whether `seen_at` is close to its arrival, as it is not for the first head.
    is_timely: bool,
    /// Whether a later poll has found no newer block.
    polled_since: bool,
}

#[derive(Default)]
struct BlockTimes(VecDeque<Duration>);

impl BlockTimes {
    fn push(&mut self, block_time: Duration) {
        self.0.push_front(block_time);
        self.0.truncate(MOST_BLOCK_TIMES);
    }

    /// The median, unless blocks sometimes come much sooner than that.
    fn regular(&self) -> Option<Duration> {
        let mut block_times = Vec::from(self.0.clone());
        block_times.sort();
        let median = *block_times.get(block_times.len().checked_sub(1)? / 2)?;
        let is_regular =
            block_times.len() >= FEWEST_BLOCK_TIMES && block_times[0] >= median - median / 4;
        (is_regular && (SHORTEST_PAUSE..SECOND * 3_600).contains(&median)).then_some(median)
    }
}

fn block_time_by_timestamps(earlier: Option<u64>, later: Option<u64>) -> Option<Duration> {
    Some(Duration::from_secs(later?.saturating_sub(earlier?)))
}

impl Cadence {
    pub(crate) fn is_new(&self) -> bool {
        self.head.is_none()
    }

    /// Learns from consecutive headers, so that the first blocks are paced too.
    pub(crate) fn learn_from(&mut self, headers: &[Header]) {
        let pairs = headers.windows(2);
        let block_times =
            pairs.filter_map(|pair| block_time_by_timestamps(pair[0].timestamp, pair[1].timestamp));
        block_times.for_each(|block_time| self.stamped.push(block_time));
    }

    /// The time from block to block, on a chain where that is regular.
    pub(crate) fn block_time(&self) -> Option<Duration> {
        if self.keeps_time { self.stamped.regular() } else { self.observed.regular() }
    }

    pub(crate) fn signalled(&mut self, now: Instant) {
        self.signalled_at = Some(now);
    }

    pub(crate) fn polled(&mut self, head: &Header, now: Instant, clock: SystemTime) {
        let sighting = Sighting {
            number: head.number,
            timestamp: head.timestamp,
            seen_at: now,
            came_at: now,
            is_timely: true,
            polled_since: false,
        };
        let Some(last) = self.head.filter(|last| last.number < head.number.saturating_add(RESTART))
        else {
            let age = self.plausible_age(head, clock);
            let came_at = age.and_then(|age| now.checked_sub(age)).unwrap_or(now);
            self.keeps_time = age.is_some();
            self.head = Some(Sighting { came_at, is_timely: false, ..sighting });
            return;
        };
        if head.number <= last.number {
            self.head = Some(Sighting { polled_since: true, ..last });
            return;
        }
        let came_at = self.arrival(&last, now);
        let blocks = u32::try_from(head.number - last.number).unwrap_or(u32::MAX);
        let stamped = block_time_by_timestamps(last.timestamp, head.timestamp);
        stamped.into_iter().for_each(|block_time| self.stamped.push(block_time / blocks));
        if last.is_timely {
            let observed = now - last.seen_at;
            self.observed.push(observed / blocks);
            self.keeps_time = self.plausible_age(head, clock).is_some()
                || stamped.is_some_and(|block_time| {
                    block_time.abs_diff(observed) <= SECOND.max(block_time / 8)
                });
        }
        self.head = Some(Sighting { came_at, ..sighting });
    }

    /// How old `head` is by this machine's clock, if a live chain's head could be that old.
    fn plausible_age(&self, head: &Header, clock: SystemTime) -> Option<Duration> {
        let stamp = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(head.timestamp?))?;
        let age = (clock + SECOND).duration_since(stamp).ok()?.saturating_sub(SECOND);
        (age <= self.stamped.regular()? * 2 + SECOND * 5).then_some(age)
    }

    /// A poll only shows that a block came since the last one. So the estimate moves earlier while
    /// blocks are there at the first poll, and later, by a part of the delay, when one is not.
    fn arrival(&mut self, last: &Sighting, now: Instant) -> Instant {
        let early_blocks = std::mem::take(&mut self.early_blocks);
        let since = now - last.came_at;
        let is_announced = self.signalled_at.is_some_and(|at| now - at < SHORTEST_PAUSE);
        let Some(block_time) = self.block_time().filter(|it| *it <= since && !is_announced) else {
            return now;
        };
        // A slot without a block doesn't move the later ones.
        let delay = remainder(since, block_time);
        if last.polled_since {
            return now - delay + delay / 3;
        }
        self.early_blocks = early_blocks + 1;
        let lead = (SHORTEST_PAUSE / 2 * 2u32.pow(early_blocks.min(8))).min(block_time / 4);
        now - delay - lead
    }

    /// How long to wait for a signal before the next poll.
    pub(crate) fn pause(&self, now: Instant) -> Duration {
        let Some(head) = self.head else { return SHORTEST_PAUSE };
        let signal = self.signalled_at.filter(|at| *at + SOCKET_GRACE > head.seen_at);
        // The endpoint may have a block later than the socket has announced it.
        if signal.is_some_and(|at| at > head.seen_at + SECOND && now - at < SOCKET_GRACE) {
            return SHORTEST_PAUSE;
        }
        let Some(block_time) = self.block_time() else {
            let idle = ((now - head.seen_at) / 32).clamp(SHORTEST_PAUSE, SECOND);
            return if signal.is_some() { SOCKET_GRACE } else { idle };
        };
        let grace = if signal.is_some() { SOCKET_GRACE } else { Duration::ZERO };
        let due = head.came_at + block_time + grace;
        if now < due {
            return (due - now).min(LONGEST_PAUSE);
        }
        // The next slot is watched as closely, but not those of a chain that has stopped.
        let delay = now - due;
        let delay = if delay < block_time * 3 { remainder(delay, block_time) } else { delay };
        let pause = (delay / 4).clamp(SHORTEST_PAUSE, LONGEST_LATE_PAUSE).max(grace);
        pause.min(block_time.max(SECOND))
    }
}

fn remainder(time: Duration, period: Duration) -> Duration {
    Duration::from_secs_f64(time.as_secs_f64() % period.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use prism_domain::B256;

    use super::*;

    const EPOCH: f64 = 1_800_000_000.0;

    /// Follows blocks that have these timestamps and times of arrival, from the fifth on.
    /// Returns the polls for a block, and the median and the worst delay, once ten have passed.
    fn follow(blocks: &[(f64, f64)], socket: bool) -> (f64, f64, f64) {
        let header = |number: usize| {
            let mut header = Header::new(number as u64, B256::ZERO, B256::ZERO);
            header.timestamp = Some((EPOCH + blocks[number].0) as u64);
            header
        };
        let (start, mut cadence) = (Instant::now() + SECOND * 100, Cadence::default());
        let at = |time: f64| start + Duration::from_secs_f64(time);
        cadence.learn_from(&(0..=4).map(header).collect::<Vec<_>>());
        let (mut time, mut known, mut polls, mut delays) = (blocks[4].1 + 0.1, 4, 0, Vec::new());
        while known + 1 < blocks.len() {
            let head = blocks.partition_point(|block| block.1 <= time) - 1;
            let clock = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(EPOCH + time);
            cadence.polled(&header(head), at(time), clock);
            if known >= 14 {
                polls += 1;
                delays.extend(blocks[known + 1..=head].iter().map(|block| time - block.1));
            }
            known = head;
            time += 0.02 + cadence.pause(at(time + 0.02)).as_secs_f64();
            if let Some(next) = blocks.get(known + 1).filter(|next| socket && next.1 < time) {
                time = next.1;
                cadence.signalled(at(time));
            }
        }
        delays.sort_by(f64::total_cmp);
        (f64::from(polls) / delays.len() as f64, delays[delays.len() / 2], delays[delays.len() - 1])
    }

    /// Slots of twelve seconds, of which one in fifty is missed, and blocks 1 to 4 seconds late.
    fn ethereum(clock_error: f64) -> Vec<(f64, f64)> {
        let mut rng = fastrand::Rng::with_seed(1);
        let slots = (0..500).filter(|slot| slot % 50 != 49).map(|slot| f64::from(slot) * 12.0);
        slots.map(|slot| (slot + clock_error, slot + 1.0 + 1.5 * (rng.f64() + rng.f64()))).collect()
    }

    #[test]
    fn a_twelve_second_block_takes_a_few_polls_whatever_the_clock_says() {
        for clock_error in [0.0, -8.0, 8.0, -1e6] {
            let (polls, median, _) = follow(&ethereum(clock_error), false);
            assert!(polls <= 5.0 && median < 0.7, "{clock_error}: {polls} polls, {median} s");
        }
    }

    #[test]
    fn with_a_socket_it_takes_about_one() {
        let (polls, median, _) = follow(&ethereum(0.0), true);
        assert!(polls < 1.2 && median == 0.0, "{polls} polls, {median} s");
    }

    #[test]
    fn quick_chains_are_not_kept_waiting() {
        for block_time in [0.25, 1.0, 1.5, 2.0, 5.0] {
            let times = (0..300).map(|at| f64::from(at) * block_time);
            let (_, median, worst) = follow(&times.map(|t| (t, t)).collect::<Vec<_>>(), false);
            assert!(median < 0.5 && worst < 1.1, "{block_time}: {median} s, {worst} s at worst");
        }
    }

    #[test]
    fn timestamps_that_run_ahead_of_the_clock_are_not_believed() {
        let blocks: Vec<_> =
            (0..100).map(|at| (f64::from(at) * 12.0 + 99.0, f64::from(at))).collect();
        assert!(follow(&blocks, false).2 < 1.1);
    }

    #[test]
    fn blocks_that_come_at_any_time_are_polled_for_steadily() {
        let (mut rng, mut time) = (fastrand::Rng::with_seed(2), 0.0);
        let times = (0..300).map(|_| {
            time -= 30.0 * rng.f64().ln();
            (time, time)
        });
        let (polls, median, _) = follow(&times.collect::<Vec<_>>(), false);
        assert!(polls < 60.0 && median < 0.5, "{polls} polls, {median} s");
    }
}
