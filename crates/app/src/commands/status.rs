use std::time::{Duration, SystemTime};

use prism_domain::{Activity, NetworkStatus, ports::NetworkRegistry};
use serde::Serialize;

use crate::{cli::StatusArgs, error::Error, storage::Storage, terminal::Terminal};

/// A follower that has not reported for this long is gone.
const SILENT_FOR: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Report {
    networks: Vec<NetworkReport>,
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
}

#[derive(Serialize)]
struct ReorgReport {
    epoch: u64,
    fork_block: u64,
    depth: u64,
    source: &'static str,
    detected_at: String,
}

pub(super) async fn run(args: StatusArgs, terminal: &Terminal) -> Result<(), Error> {
    let storage = Storage::existing(&args.project.config_if_any()?).await?;
    let report = Report {
        networks: storage.database.statuses().await?.into_iter().map(NetworkReport::from).collect(),
    };
    if args.json {
        terminal.say(serde_json::to_string_pretty(&report).map_err(std::io::Error::from)?);
        return Ok(());
    }
    if report.networks.is_empty() {
        terminal.say("no network has been indexed yet");
    }
    for network in &report.networks {
        network.print(terminal);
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
        if let Some(reason) = &self.reason {
            let block =
                self.waiting_for_block.map(|block| format!("block {block}: ")).unwrap_or_default();
            let endpoint =
                self.endpoint.as_ref().map(|endpoint| format!("{endpoint}: ")).unwrap_or_default();
            line("why", format!("{block}{endpoint}{reason}"));
        }
    }
}
