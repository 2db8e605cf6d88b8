use std::time::SystemTime;

use super::ConfiguredStart;
use super::{BlockNumber, Epoch, Name, NetworkSpec, Position, ReorgSource};

/// What a network's follower is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// Storing blocks well behind the head.
    Backfilling,
    /// Storing blocks as they are mined.
    Following,
    /// Unable to go on for now, and trying again.
    Waiting,
    /// Unable to go on until the node or the operator acts.
    Halted,
    /// The end block is stored.
    Finished,
    /// The process has stopped.
    Stopped,
}

impl Activity {
    /// Every activity.
    pub const ALL: &[Self] = &[
        Self::Backfilling,
        Self::Following,
        Self::Waiting,
        Self::Halted,
        Self::Finished,
        Self::Stopped,
    ];

    /// The word that `prism status` shows.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Backfilling => "backfilling",
            Self::Following => "following",
            Self::Waiting => "waiting",
            Self::Halted => "halted",
            Self::Finished => "finished",
            Self::Stopped => "stopped",
        }
    }
}

/// A follower's activity and, when it is not making progress, the cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    /// What it is doing.
    pub activity: Activity,
    /// The block that it is waiting for.
    pub block: Option<BlockNumber>,
    /// The endpoint that it is waiting on, without its secrets.
    pub endpoint: Option<String>,
    /// Why it is waiting or halted.
    pub reason: Option<String>,
}

impl From<Activity> for Condition {
    fn from(activity: Activity) -> Self {
        Self { activity, block: None, endpoint: None, reason: None }
    }
}

/// A network as the store has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredNetwork {
    /// What was recorded before its first block.
    pub spec: NetworkSpec,
    /// How far it has come.
    pub position: Position,
    /// The start that its config had last; `None` if only the first release has seen that.
    pub configured_start: Option<ConfiguredStart>,
}

impl StoredNetwork {
    /// Whether it has never had a block.
    pub fn is_unused(&self) -> bool {
        self.position.tip.is_none() && self.position.epoch == Epoch(0)
    }
}

/// A reorg without its lists of hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReorgSummary {
    /// The network's epoch from this reorg on.
    pub epoch: Epoch,
    /// The last block kept.
    pub fork_block: BlockNumber,
    /// How many blocks were deleted.
    pub depth: u64,
    /// What revealed it.
    pub source: ReorgSource,
    /// When it was rolled back.
    pub detected_at: SystemTime,
}

/// What `prism status` shows for a network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkStatus {
    /// The network's name.
    pub name: Name,
    /// `None` until an endpoint has answered for the first time.
    pub stored: Option<StoredNetwork>,
    /// Its follower's last report.
    pub condition: Condition,
    /// When that report was made. A live follower repeats it every few seconds.
    pub reported_at: SystemTime,
    /// Its newest reorg.
    pub last_reorg: Option<ReorgSummary>,
}
