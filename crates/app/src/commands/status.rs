use std::time::{Duration, SystemTime};

use prism_domain::{
    Activity, Checkpoint, NetworkStatus, StreamStatus,
    ports::{NetworkRegistry, StreamRegistry},
};
use serde::Serialize;

use crate::{error::Error, storage::Storage, terminal::Terminal};

/// A follower that has not reported for this long is gone.
const SILENT_FOR: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Report {
    networks: Vec<NetworkReport>,
    streams: Vec<StreamReport>,
}

#[derive(Serialize)]
struct StreamReport {
    name: String,
    network: String,
    delivery: &'static str,
    /// The last block that it has sent.
    block: Option<u64>,
    epoch: u64,
    lag: u64,
    failures: u64,
    error: Option<String>,
}

#[derive(Serialize)]
struct ContractReport {
    name: String,
    start_block: u64,
    /// The last block that its tables cover.
    block: Option<u64>,
    undecoded_logs: u64,
}

#[derive(Serialize)]
struct NetworkReport {
    name: String,
    chain_id: Option<u64>,
    state: &'static str,
    halted: bool,
    start_block: Option<u64>,
    tip_block: Option<u64>,
    head_block: Option<u64>,
    lag: Option<u64>,
    finalized_block: Option<u64>,
    epoch: u64,
    waiting_for_block: Option<u64>,
    endpoint: Option<String>,
    reason: Option<String>,
    last_reorg: Option<ReorgReport>,
    contracts: Vec<ContractReport>,
}

#[derive(Serialize)]
struct ReorgReport {
    epoch: u64,
    fork_block: u64,
    depth: u64,
    source: &'static str,
    detected_at: String,
}

pub(super) async fn run(json: bool, storage: &Storage, terminal: &Terminal) -> Result<(), Error> {
    let database = &storage.database;
    let mut report = Report {
        networks: Vec::new(),
        streams: database.stream_statuses().await?.into_iter().map(StreamReport::from).collect(),
    };
    for status in database.statuses().await? {
        let checkpoints = match &status.stored {
            Some(stored) => database.chain(stored.spec.chain_id).checkpoints().await?.1,
            None => Vec::new(),
        };
        report.networks.push(NetworkReport {
            contracts: checkpoints.into_iter().map(ContractReport::from).collect(),
            ..status.into()
        });
    }
    if json {
        terminal.say(serde_json::to_string_pretty(&report).map_err(std::io::Error::from)?);
        return Ok(());
    }
    if report.networks.is_empty() {
        terminal.say("no network has been indexed yet");
    }
    for network in &report.networks {
        network.print(terminal);
    }
    for StreamReport { name, network, delivery, block, lag, failures, error, .. } in &report.streams
    {
        terminal.say(format_args!(
            "stream {name} on {network} ({delivery}): sent up to {}, lag {lag}",
            or_none(*block)
        ));
        if let Some(error) = error {
            terminal.say(format_args!("  failed {failures} times in a row: {error}"));
        }
    }
    Ok(())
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
            start_block: position.map(|position| position.start_block),
            tip_block: position.and_then(|position| Some(position.tip?.number)),
            head_block: position.and_then(|position| position.head),
            lag: position.and_then(|position| {
                Some((position.head? + 1).saturating_sub(position.next_block()))
            }),
            finalized_block: position.and_then(|position| position.finalized),
            epoch: position.map_or(0, |position| position.epoch.0),
            contracts: Vec::new(),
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
        StreamStatus { stream, network, delivery, cursor, lag, failures, error }: StreamStatus,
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
            failures,
            error,
        }
    }
}

impl From<Checkpoint> for ContractReport {
    fn from(
        Checkpoint { contract, start_block, next_block, undecoded_logs, .. }: Checkpoint,
    ) -> Self {
        Self {
            name: contract.to_string(),
            start_block,
            block: (next_block > start_block).then(|| next_block - 1),
            undecoded_logs,
        }
    }
}

fn or_none(number: Option<u64>) -> String {
    number.map_or("none".to_owned(), |number| number.to_string())
}

impl NetworkReport {
    fn print(&self, terminal: &Terminal) {
        let chain = self.chain_id.map(|id| format!(" (chain {id})")).unwrap_or_default();
        terminal.say(format_args!("{}{chain}: {}", self.name, self.state));
        let line = |label: &str, text: String| terminal.say(format_args!("  {label:<11}{text}"));
        line(
            "tip",
            format!(
                "{}, head {}, lag {}",
                or_none(self.tip_block),
                or_none(self.head_block),
                or_none(self.lag)
            ),
        );
        line("finalized", or_none(self.finalized_block));
        if let Some(ReorgReport { epoch, fork_block, depth, source, detected_at }) =
            &self.last_reorg
        {
            line(
                "last reorg",
                format!(
                    "depth {depth} after block {fork_block}, at {detected_at} ({source}, epoch {epoch})"
                ),
            );
        }
        for ContractReport { name, block, undecoded_logs, .. } in &self.contracts {
            line(
                "contract",
                format!("{name} up to {}, {undecoded_logs} logs undecoded", or_none(*block)),
            );
        }
        if let Some(reason) = &self.reason {
            let block =
                self.waiting_for_block.map(|block| format!("block {block}: ")).unwrap_or_default();
            let endpoint =
                self.endpoint.as_ref().map(|endpoint| format!("{endpoint}: ")).unwrap_or_default();
            line("why", format!("{block}{endpoint}{reason}"));
        }
    }
}
