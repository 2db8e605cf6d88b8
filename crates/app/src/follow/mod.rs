//! Keeping one network's tables equal to its chain.

mod cadence;
mod callbacks;
mod feed;
mod finality;
mod follower;
mod lookahead;
mod pacing;
mod polling;
mod progress;
mod registration;
mod report;
mod signals;
mod tally;
mod task;

pub(crate) use cadence::SHORTEST_PAUSE;
pub(crate) use callbacks::{Callbacks, CommandCallback};
pub(crate) use feed::Feed;
pub(crate) use follower::{Follower, Wiring};
pub(crate) use pacing::{Backoff, Complaints, Pace, patiently};
use polling::Polling;
pub(crate) use progress::{Progress, failure_condition};
pub(crate) use registration::{ChainClaims, register, resolve};
use report::persist;
pub(crate) use report::{Meter, display};
pub(crate) use signals::Inbox;
pub(crate) use tally::Tally;
pub(crate) use task::NetworkTask;
