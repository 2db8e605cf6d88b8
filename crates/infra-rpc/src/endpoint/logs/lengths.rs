//! Whether an answer of `eth_getLogs` was cut off, as some nodes do without a word.

use std::sync::Mutex;

use prism_domain::{BlockNumber, ports::SourceFault};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Answer, Wanted};
use crate::{
    endpoint::{Endpoint, Terms, Weight, retry::TrackRecord},
    integrity::{Rules, inconsistent},
    lock,
};

/// How many blocks before one are searched for an answer that is longer than its own.
const NEIGHBOURS: u64 = 4;

#[derive(Default)]
pub(super) struct Lengths(Mutex<State>);

#[derive(Default)]
struct State {
    longest: usize,
    cut_off_at: Option<usize>,
}

pub(super) enum Length {
    /// The endpoint has given a longer answer.
    Trusted,
    /// It has given none, so this one has to be checked.
    Longest,
    /// It was seen to cut answers off at this length.
    Cut,
}

/// An answer whose logs are all in one block, and which `eth_getLogs` therefore can't check.
pub(super) struct Unchecked {
    pub block: BlockNumber,
    pub logs: usize,
}

impl Lengths {
    pub(super) fn judge(&self, logs: usize) -> Length {
        let mut state = lock(&self.0);
        let longest = state.longest;
        state.longest = longest.max(logs);
        state.cut_off_at.take_if(|most| *most < logs);
        // No node cuts an answer down to one log.
        if logs < longest || logs <= 1 {
            return Length::Trusted;
        }
        if state.cut_off_at == Some(logs) { Length::Cut } else { Length::Longest }
    }

    pub(super) fn note_cut(&self, logs: usize) {
        lock(&self.0).cut_off_at = Some(logs);
    }

    pub(super) fn cut_off_at(&self) -> Option<usize> {
        lock(&self.0).cut_off_at
    }
}

impl Endpoint {
    /// Compares the answer's unchecked blocks with their receipts.
    pub(super) async fn check_lengths(
        &self,
        answer: &mut Answer,
        wanted: &Wanted<'_>,
        rules: Rules,
    ) -> Result<(), SourceFault> {
        for unchecked in std::mem::take(&mut answer.unchecked) {
            let Some(known) = answer.blocks.get_mut(&unchecked.block) else { continue };
            let whole = match self.serves_no_receipts() {
                true => None,
                false => Some(self.read_whole(unchecked.block, wanted, rules).await),
            };
            match whole {
                Some(Ok(whole)) if whole.id == known.id => {
                    let served = known.logs.iter().filter(|log| wanted.matches(log)).count();
                    if served < whole.logs.len() && !answer.is_pieced {
                        self.link.logs.lengths.note_cut(unchecked.logs);
                    }
                    known.logs = whole.logs;
                }
                Some(Ok(_)) => {
                    return inconsistent(format!("block {} changed meanwhile", unchecked.block));
                }
                Some(Err(fault @ SourceFault::Inconsistent(_))) => return Err(fault),
                Some(Err(fault)) if self.may_yet_serve_receipts(&fault) => {
                    if !self.gives_a_longer_answer(&unchecked).await {
                        return Err(fault);
                    }
                }
                _ => self.check_length_without_receipts(&unchecked).await?,
            }
        }
        Ok(())
    }

    /// Some endpoints answer null to every request for receipts.
    fn may_yet_serve_receipts(&self, fault: &SourceFault) -> bool {
        let is_null = matches!(fault, SourceFault::Missing(_));
        self.link.receipts.were_served() || !(is_null || self.serves_no_receipts())
    }

    /// Caps are round numbers.
    async fn check_length_without_receipts(&self, answer: &Unchecked) -> Result<(), SourceFault> {
        let Unchecked { block, logs } = *answer;
        if !(logs % 10 == 0 || logs % 32 == 0) || self.gives_a_longer_answer(answer).await {
            return Ok(());
        }
        // The next attempt asks for less.
        self.link.logs.lengths.note_cut(logs);
        inconsistent(format!(
            "its {logs} logs of block {block} may be cut off, and it has no receipts to check them by"
        ))
    }

    /// All logs around the block should be more than those that were wanted.
    async fn gives_a_longer_answer(&self, &Unchecked { block, logs }: &Unchecked) -> bool {
        let [from, to] = [block.saturating_sub(NEIGHBOURS), block].map(|it| format!("{it:#x}"));
        let (params, terms) = (
            json!([{ "fromBlock": from, "toBlock": to }]),
            Terms::new(Weight::LogRange, TrackRecord::Untried),
        );
        let all = self.call::<Vec<IgnoredAny>>("eth_getLogs", &params, terms).await;
        let length = all.map_or(0, |all| all.len());
        self.link.logs.lengths.judge(length);
        length > logs
    }
}
