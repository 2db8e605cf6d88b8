use std::ops::Range;

use crate::BlockNumber;

/// What a derived table is doing on one network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DerivedState {
    /// It takes in the blocks of its sources.
    Following,
    /// A new one is being built, while readers have the old.
    Rebuilding,
    /// It will be built once its sources' history is filled.
    Waiting,
    /// It, or its successor, can't go on.
    Failing,
    /// It has left the config.
    Retired,
}

impl DerivedState {
    /// Its word in `prism status`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Following => "following",
            Self::Rebuilding => "rebuilding",
            Self::Waiting => "waiting",
            Self::Failing => "failing",
            Self::Retired => "retired",
        }
    }
}

/// Where a derived table stands on one network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DerivedStatus {
    /// The table.
    pub name: String,
    /// What it is doing.
    pub state: DerivedState,
    /// The blocks over which it equals its definition. None, while its sources have changed.
    pub covered: Range<BlockNumber>,
    /// How many of its sources' blocks it, or its successor, has yet to take in.
    pub lag: u64,
    /// Whether it has nothing left to do for now, indexes included.
    pub is_done: bool,
    /// Why the last attempt failed.
    pub error: Option<String>,
    /// Whether that was the least that can be attempted.
    pub is_stuck: bool,
}
