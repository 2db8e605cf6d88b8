//! What `prism status` and the API say about networks, contracts, streams and exports.

use std::{
    collections::BTreeSet,
    ops::Range,
    time::{Duration, SystemTime},
};

use prism_domain::{
    Name,
    internal::{
        Activity, Attendance, Checkpoint, Coverage, DerivedStatus, Duty, ExportStatus, Gap,
        NetworkRegistry, NetworkStatus, Roster, StreamRegistry, StreamStatus,
    },
    ports::StoreError,
};
use prism_infra_postgres::Database;
use serde::Serialize;

/// A follower that has not reported for this long is gone.
const SILENT_FOR: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub(crate) struct Report {
    pub networks: Vec<NetworkReport>,
    pub streams: Vec<StreamReport>,
    pub exports: Vec<ExportReport>,
}

#[derive(Serialize)]
pub(crate) struct ExportReport {
    pub name: String,
    pub network: String,
    /// The first block for which some table has yet to get its file.
    pub next_block: Option<u64>,
    pub lag: u64,
    pub failures: u64,
    pub error: Option<String>,
    /// The instance that writes it.
    pub owner: Option<String>,
    /// Whether it has left the config.
    pub is_removed: bool,
}

#[derive(Serialize)]
pub(crate) struct StreamReport {
    pub name: String,
    pub network: String,
    pub delivery: &'static str,
    /// The last block that it has sent.
    pub block: Option<u64>,
    pub epoch: u64,
    pub lag: u64,
    /// How many blocks behind its cursor have late events that are yet to be sent.
    pub history_blocks: u64,
    /// How many skipped messages could still be sent.
    pub dead_letters: u64,
    pub failures: u64,
    pub error: Option<String>,
    /// The instance that sends it.
    pub owner: Option<String>,
    /// Whether it has left the config. Its cursor is kept, and it has no lag.
    pub is_removed: bool,
}

#[derive(Serialize)]
pub(crate) struct ContractReport {
    pub name: String,
    pub start_block: u64,
    pub end_block: Option<u64>,
    /// The last block that its tables cover.
    pub block: Option<u64>,
    pub undecoded_logs: u64,
    /// False once it has left the config.
    pub is_followed: bool,
}

/// A row of `coverage`, and what it still lacks below.
#[derive(Serialize)]
pub(crate) struct CoverageReport {
    pub name: String,
    pub is_contract: bool,
    /// `None` while it is whole in no block.
    pub first_block: Option<u64>,
    pub last_block: Option<u64>,
    /// The block that it is to start at.
    pub start_block: u64,
    /// How many blocks of history have yet to be searched for it.
    pub blocks_left: u64,
    /// `None` until there is a rate to go by.
    pub seconds_left: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct TableReport {
    pub name: String,
    pub state: &'static str,
    /// As in `coverage`.
    pub first_block: Option<u64>,
    pub last_block: Option<u64>,
    pub lag: u64,
    pub error: Option<String>,
}

impl From<DerivedStatus> for TableReport {
    fn from(DerivedStatus { name, state, covered, lag, error, .. }: DerivedStatus) -> Self {
        let (first_block, last_block) = (covered.clone().next(), covered.clone().next_back());
        Self { name, state: state.as_str(), first_block, last_block, lag, error }
    }
}

#[derive(Serialize)]
pub(crate) struct NetworkReport {
    pub name: String,
    pub chain_id: Option<u64>,
    pub state: &'static str,
    pub halted: bool,
    /// The instance that follows it.
    pub owner: Option<String>,
    pub start_block: Option<u64>,
    /// `None` if nothing is pruned.
    pub pruned_before: Option<u64>,
    pub tip_block: Option<u64>,
    pub head_block: Option<u64>,
    pub lag: Option<u64>,
    pub finalized_block: Option<u64>,
    pub epoch: u64,
    pub waiting_for_block: Option<u64>,
    pub endpoint: Option<String>,
    pub reason: Option<String>,
    pub last_reorg: Option<ReorgReport>,
    pub contracts: Vec<ContractReport>,
    pub coverage: Vec<CoverageReport>,
    /// The derived ones.
    pub tables: Vec<TableReport>,
}

#[derive(Serialize)]
pub(crate) struct ReorgReport {
    pub epoch: u64,
    pub fork_block: u64,
    pub depth: u64,
    pub source: &'static str,
    pub detected_at: String,
}

impl Report {
    /// With no networks. `configured` is what the reader's own config has. Other instances may have more.
    pub(crate) async fn of_readers(
        database: &Database,
        roster: &Roster,
        configured: &BTreeSet<Duty>,
    ) -> Result<Self, StoreError> {
        let running = roster.instances.values().filter(|it| it.attendance != Attendance::Absent);
        let wanted = BTreeSet::from_iter(running.flat_map(|it| &it.duties).chain(configured));
        // Whether it has left the config, and its owner.
        let standing = |name: &Name, network: &Name| {
            let following = Duty { network: network.clone(), stream: None };
            let duty = Duty { stream: Some(name.clone()), ..following.clone() };
            // With no config of its network at hand, nothing is known.
            let is_removed = wanted.contains(&following) && !wanted.contains(&duty);
            (is_removed, roster.owner_of(&duty).filter(|_| !is_removed).map(str::to_owned))
        };
        let stream = |mut status: StreamStatus| {
            let (is_removed, owner) = standing(&status.stream, &status.network);
            if is_removed {
                (status.lag, status.history, status.failures, status.error) = <_>::default();
            }
            StreamReport { is_removed, owner, ..status.into() }
        };
        let export = |ExportStatus { export, network, next_block, lag, failures, error }| {
            let (is_removed, owner) = standing(&export, &network);
            let (lag, failures, error) =
                if is_removed { <_>::default() } else { (lag, failures, error) };
            let (name, network) = (export.to_string(), network.to_string());
            ExportReport { name, network, next_block, lag, failures, error, owner, is_removed }
        };
        let (streams, exports) =
            tokio::try_join!(database.stream_statuses(), database.export_statuses())?;
        Ok(Self {
            networks: Vec::new(),
            streams: streams.into_iter().map(stream).collect(),
            exports: exports.into_iter().map(export).collect(),
        })
    }

    /// `configured` is as for the readers.
    pub(crate) async fn read(
        database: &Database,
        configured: &BTreeSet<Duty>,
    ) -> Result<Self, StoreError> {
        let (roster, statuses) = tokio::try_join!(database.roster(), database.statuses())?;
        let mut report = Self::of_readers(database, &roster, configured).await?;
        let owner = |network: &Name| {
            roster.owner_of(&Duty { network: network.clone(), stream: None }).map(str::to_owned)
        };
        for status in statuses {
            let (coverage, tables) =
                match status.stored.as_ref().map(|it| database.chain(it.spec.chain_id)) {
                    Some(store) => {
                        let (coverage, tables) =
                            tokio::try_join!(store.coverage.coverage(), store.derived.statuses())?;
                        (Some(coverage), tables)
                    }
                    None => (None, Vec::new()),
                };
            report.networks.push(NetworkReport {
                contracts: coverage.iter().flat_map(|it| &it.checkpoints).map(contract).collect(),
                coverage: coverage.iter().flat_map(covered).collect(),
                tables: tables.into_iter().map(Into::into).collect(),
                owner: owner(&status.name),
                ..status.into()
            });
        }
        Ok(report)
    }
}

impl From<NetworkStatus> for NetworkReport {
    fn from(
        NetworkStatus { name, stored, mut condition, reported_at, last_reorg }: NetworkStatus,
    ) -> Self {
        let silent =
            SystemTime::now().duration_since(reported_at).is_ok_and(|age| age > SILENT_FOR);
        if silent && !matches!(condition.activity, Activity::Halted | Activity::Finished) {
            condition = Activity::Stopped.into();
        }
        let position = stored.as_ref().map(|stored| stored.position);
        Self {
            name: name.to_string(),
            chain_id: stored.map(|stored| stored.spec.chain_id.0),
            state: condition.activity.as_str(),
            halted: condition.activity == Activity::Halted,
            owner: None,
            start_block: position.map(|position| position.start_block),
            pruned_before: position.map(|position| position.pruned_before).filter(|it| *it > 0),
            tip_block: position.and_then(|position| Some(position.tip?.number)),
            head_block: position.and_then(|position| position.head),
            lag: position.and_then(|position| position.lag()),
            finalized_block: position.and_then(|position| position.finalized),
            epoch: position.map_or(0, |position| position.epoch.0),
            contracts: Vec::new(),
            coverage: Vec::new(),
            tables: Vec::new(),
            waiting_for_block: condition.block,
            endpoint: condition.endpoint,
            reason: condition.reason,
            last_reorg: last_reorg.map(|reorg| ReorgReport {
                epoch: reorg.epoch.0,
                fork_block: reorg.fork_block,
                depth: reorg.depth,
                source: reorg.source.as_str(),
                detected_at: humantime::format_rfc3339_seconds(reorg.detected_at).to_string(),
            }),
        }
    }
}

impl From<StreamStatus> for StreamReport {
    fn from(
        StreamStatus {
            stream,
            network,
            delivery,
            cursor,
            lag,
            history,
            dead_letters,
            failures,
            error,
        }: StreamStatus,
    ) -> Self {
        let (name, network, delivery) =
            (stream.to_string(), network.to_string(), delivery.as_str());
        Self {
            name,
            network,
            delivery,
            block: cursor.next_block.checked_sub(1),
            epoch: cursor.epoch.0,
            lag,
            history_blocks: history,
            dead_letters,
            failures,
            error,
            owner: None,
            is_removed: false,
        }
    }
}

fn contract(it: &Checkpoint) -> ContractReport {
    let Checkpoint { start_block, next_block, undecoded_logs, .. } = *it;
    let block = (next_block > start_block).then(|| next_block - 1);
    ContractReport {
        name: it.contract.to_string(),
        start_block,
        end_block: it.definition.as_ref().and_then(|it| it.end_block),
        block,
        undecoded_logs,
        is_followed: !it.is_retired,
    }
}

fn covered(coverage: &Coverage) -> Vec<CoverageReport> {
    let (network, position) = (&coverage.network, &coverage.network.position);
    let report = |name: &str, is_contract, start_block, whole: Range<u64>, gaps: Vec<&Gap>| {
        let times: Option<Vec<_>> = gaps.iter().map(|gap| gap.time_left).collect();
        CoverageReport {
            name: name.to_owned(),
            is_contract,
            first_block: whole.clone().next(),
            last_block: whole.clone().next_back(),
            start_block,
            blocks_left: gaps.iter().map(|gap| gap.unfilled_end - gap.blocks.start).sum(),
            seconds_left: times
                .map(|all| all.iter().map(Duration::as_secs_f64).sum::<f64>().ceil() as u64),
        }
    };
    // Headers alone are not kept whole.
    let tables =
        network.spec.index.names().into_iter().filter(|_| network.spec.index.needs_bodies());
    let tables = tables.map(|name| {
        let whole = coverage.table_whole_from(name)..position.next_block();
        report(name, false, position.history_from, whole, coverage.gaps_of_table(name).collect())
    });
    let contracts = coverage.checkpoints.iter().map(|it| {
        let (name, whole) = (it.contract.as_str(), coverage.contract_whole_from(it)..it.next_block);
        report(name, true, it.start_block, whole, coverage.gaps_of_contract(name).collect())
    });
    tables.chain(contracts).collect()
}
