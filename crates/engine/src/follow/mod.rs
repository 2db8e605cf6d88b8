//! Keeping one network's tables equal to its chain.

mod cadence;
mod callbacks;
mod feed;
mod finality;
mod follower;
mod lookahead;
mod polling;
mod signals;

pub use cadence::SHORTEST_PAUSE;
pub use callbacks::Callbacks;
pub(crate) use feed::Feed;
pub use follower::{Follower, Wiring};
use polling::Polling;
pub use signals::Inbox;
pub(crate) use signals::supervise;
