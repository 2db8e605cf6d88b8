//! Where a network, its contracts and its streams stand.

use std::{collections::BTreeMap, ops::Range};

use prism_domain::{
    BlockNumber, ChainError, Epoch, Name, Position,
    internal::{Activity, Condition, Cursor, Gap},
    ports::{SourceError, SourceFault},
};

use crate::NetworkSettings;

/// Where a contract stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ContractProgress {
    /// Its start, and the first block that its tables don't cover, as of `epoch`.
    pub covered: Range<BlockNumber>,
    pub epoch: Epoch,
    /// Whether it has caught up. With an end block, it also has to have its indexes.
    pub level: bool,
    /// Whether it has reached an end block of its own.
    pub has_ended: bool,
    /// Whether its safe distance keeps it from the end block.
    pub short_of_end: bool,
    pub trouble: Option<Condition>,
}

/// Where the filling of gaps stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HistoryProgress {
    /// That of the definitions which it has seen.
    pub revision: u64,
    /// The gaps that it has yet to fill.
    pub gaps: Vec<Gap>,
    /// With the history of tables, and with that of contracts.
    pub troubles: [Option<Condition>; 2],
}

/// What the reader of tokens is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TokenReading {
    #[default]
    Off,
    Running,
    /// A run that is about to end waits for it.
    Ending,
}

/// What a relay's step found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Relayed {
    /// The network's position when it read.
    pub position: Position,
    /// The cursor after the step.
    pub cursor: Cursor,
    /// Whether there was nothing to do.
    pub idle: bool,
    /// Whether it will have more to send, once history is filled.
    pub owes_history: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    /// The follower's own.
    pub follower: Condition,
    /// `None` until the network is registered.
    pub position: Option<Position>,
    pub contracts: BTreeMap<Name, ContractProgress>,
    /// `None` until this instance's config is registered, and the gaps are read.
    pub history: Option<HistoryProgress>,
    pub tokens: TokenReading,
    pub streams: BTreeMap<Name, Relayed>,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            follower: Activity::Waiting.into(),
            position: None,
            contracts: BTreeMap::new(),
            history: None,
            tokens: TokenReading::Off,
            streams: BTreeMap::new(),
        }
    }
}

impl Progress {
    /// The contract that is furthest from having caught up.
    pub fn straggler(&self) -> Option<(&Name, &ContractProgress)> {
        self.contracts
            .iter()
            .filter(|(_, contract)| !contract.level)
            .min_by_key(|(_, contract)| contract.covered.end)
    }

    /// A contract that alone keeps a run with an end block from ending.
    fn held_back(&self) -> Option<(&Name, &ContractProgress)> {
        self.contracts.iter().find(|(_, contract)| {
            contract.short_of_end && self.follower.activity == Activity::Finished
        })
    }

    /// The follower's condition or, while that has nothing to report, a contract's.
    pub fn condition(&self) -> Condition {
        if !matches!(
            self.follower.activity,
            Activity::Backfilling | Activity::Following | Activity::Finished
        ) {
            return self.follower.clone();
        }
        match self
            .contracts
            .iter()
            .find_map(|(name, contract)| Some((name, contract.trouble.clone()?)))
        {
            Some((name, trouble)) => Condition {
                reason: trouble.reason.map(|reason| format!("contract `{name}`: {reason}")),
                ..trouble
            },
            None if self.straggler().is_some() => {
                Condition { activity: Activity::Backfilling, ..self.follower.clone() }
            }
            None if self.history.as_ref().is_some_and(|it| !it.gaps.is_empty()) => self.filling(),
            None => self.held_back().map_or(self.follower.clone(), |(name, contract)| {
                let reason = format!(
                    "contract `{name}` keeps its `reorg_safe_distance`, so the head has to move on"
                );
                Condition {
                    activity: Activity::Waiting,
                    block: Some(contract.covered.end),
                    endpoint: None,
                    reason: Some(reason),
                }
            }),
        }
    }

    /// A network that fills history follows the chain all the same.
    fn filling(&self) -> Condition {
        let trouble = self
            .history
            .as_ref()
            .and_then(|history| history.troubles.iter().find_map(Option::clone));
        let activity = match (self.follower.activity, &trouble) {
            (Activity::Finished, Some(trouble)) => trouble.activity,
            (Activity::Finished, None) => Activity::Backfilling,
            (activity, _) => activity,
        };
        Condition { activity, ..trouble.unwrap_or(self.follower.clone()) }
    }

    /// Whether all up to the end block is stored, and sent to each of `streams`.
    pub fn is_complete(&self, network: &NetworkSettings, streams: &[Name]) -> bool {
        let Some((position, end)) = self.position.zip(network.end_block) else { return false };
        let is_indexed = |name| {
            self.contracts.get(name).is_some_and(|it: &ContractProgress| {
                it.level && it.epoch == position.epoch && (it.covered.end > end || it.has_ended)
            })
        };
        let is_sent = |name| {
            self.streams.get(name).is_some_and(|it: &Relayed| {
                it.idle
                    && !it.owes_history
                    && it.position.revision >= position.revision
                    && it.cursor.epoch == position.epoch
                    && it.cursor.next_block > end
                    && it.position.finalized >= position.finalized
            })
        };
        self.follower.activity == Activity::Finished
            && position.next_block() > end
            && (self.history.as_ref())
                .is_some_and(|it| it.gaps.is_empty() && it.revision == position.revision)
            && network.contracts.iter().all(|it| is_indexed(&it.name))
            && streams.iter().all(is_sent)
    }

    /// Whether it is halted, and `streams` have sent what they can.
    pub fn is_halted(&self, streams: &[Name]) -> bool {
        let has_drained = |name| {
            self.streams.get(name).is_some_and(|it: &Relayed| {
                it.idle && it.position.tip == self.position.and_then(|at| at.tip)
            })
        };
        self.condition().activity == Activity::Halted && streams.iter().all(has_drained)
    }
}

/// What to tell the operator about a failure to get `block`.
pub(crate) fn failure_condition(error: ChainError, block: Option<BlockNumber>) -> Condition {
    let (activity, endpoint, reason) = match error {
        ChainError::Source(SourceError { endpoint, fault }) => {
            let lasting = matches!(fault, SourceFault::Unsupported(_));
            (
                if lasting { Activity::Halted } else { Activity::Waiting },
                Some(endpoint),
                fault.to_string(),
            )
        }
        ChainError::Store(error) => (Activity::Waiting, None, error.to_string()),
    };
    Condition { activity, block, endpoint, reason: Some(reason) }
}
