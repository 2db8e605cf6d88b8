use std::{collections::BTreeMap, time::Duration};

use indicatif::HumanDuration;

use crate::{
    config::Config,
    error::Error,
    status::{
        ContractReport, CoverageReport, ExportReport, NetworkReport, ReorgReport, Report,
        StreamReport, TableReport,
    },
    storage::Storage,
    terminal::Terminal,
};

pub(super) async fn run(json: bool, config: &Config, terminal: &Terminal) -> Result<(), Error> {
    let storage = Storage::existing(config).await?;
    let report = Report::read(&storage.database, &config.duties()).await?;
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
    for stream in &report.streams {
        stream.print(terminal);
    }
    for export in &report.exports {
        export.print(terminal);
    }
    Ok(())
}

fn or_none(number: Option<u64>) -> String {
    number.map_or("none".to_owned(), |number| number.to_string())
}

fn state_and_owner(is_removed: bool, lag: u64, owner: Option<&str>) -> String {
    let state = if is_removed { "removed from the config".into() } else { format!("lag {lag}") };
    let owner = owner.map(|owner| format!(", owner {owner}")).unwrap_or_default();
    format!("{state}{owner}")
}

fn print_failures(failures: u64, error: Option<&str>, terminal: &Terminal) {
    if let Some(error) = error {
        terminal.say(format_args!("  failed {failures} times in a row: {error}"));
    }
}

impl StreamReport {
    fn print(&self, terminal: &Terminal) {
        let Self { name, network, delivery, history_blocks, dead_letters, .. } = self;
        let state = state_and_owner(self.is_removed, self.lag, self.owner.as_deref());
        terminal.say(format_args!(
            "stream {name} on {network} ({delivery}): sent up to {}, {state}",
            or_none(self.block)
        ));
        if *history_blocks > 0 {
            terminal.say(format_args!(
                "  has yet to send late events of {history_blocks} earlier blocks"
            ));
        }
        if *dead_letters > 0 {
            terminal.say(format_args!(
                "  has {dead_letters} in `dead_letters`, which `prism resend` sends again"
            ));
        }
        print_failures(self.failures, self.error.as_deref(), terminal);
    }
}

impl ExportReport {
    fn print(&self, terminal: &Terminal) {
        let (name, network, next) = (&self.name, &self.network, or_none(self.next_block));
        let state = state_and_owner(self.is_removed, self.lag, self.owner.as_deref());
        terminal.say(format_args!("export {name} on {network}: next block {next}, {state}"));
        print_failures(self.failures, self.error.as_deref(), terminal);
    }
}

impl CoverageReport {
    fn describe(&self) -> String {
        let whole = match self.first_block.zip(self.last_block) {
            Some((first, last)) => format!("blocks {first} to {last}"),
            None => "no block yet".to_owned(),
        };
        if self.blocks_left == 0 {
            return whole;
        }
        let time = self
            .seconds_left
            .map(|left| format!(", about {}", HumanDuration(Duration::from_secs(left))));
        format!(
            "{whole}; {} more down to {}{}",
            self.blocks_left,
            self.start_block,
            time.unwrap_or_default()
        )
    }
}

impl NetworkReport {
    fn print(&self, terminal: &Terminal) {
        let chain = self.chain_id.map(|id| format!(" (chain {id})")).unwrap_or_default();
        terminal.say(format_args!("{}{chain}: {}", self.name, self.state));
        let line = |label: &str, text: String| terminal.say(format_args!("  {label:<11}{text}"));
        let [tip, head, lag] = [self.tip_block, self.head_block, self.lag].map(or_none);
        line("tip", format!("{tip}, head {head}, lag {lag}"));
        line("finalized", or_none(self.finalized_block));
        if let Some(block) = self.pruned_before {
            line("pruned", format!("all before {block}"));
        }
        if let Some(owner) = &self.owner {
            line("owner", owner.clone());
        }
        if let Some(ReorgReport { epoch, fork_block, depth, source, detected_at }) =
            &self.last_reorg
        {
            let cause = format!("{source}, epoch {epoch}");
            let text =
                format!("depth {depth} after block {fork_block}, at {detected_at} ({cause})");
            line("last reorg", text);
        }
        for ContractReport { name, block, undecoded_logs, is_followed, .. } in &self.contracts {
            let (block, note) =
                (or_none(*block), if *is_followed { "" } else { ", not in the config" });
            line(
                "contract",
                format!("{name} up to {block}, {undecoded_logs} logs undecoded{note}"),
            );
        }
        let mut by_state = BTreeMap::<_, Vec<_>>::new();
        for it in &self.coverage {
            by_state.entry((it.blocks_left > 0, it.describe())).or_default().push(&*it.name);
        }
        for ((is_filling, state), names) in by_state {
            line(
                if is_filling { "filling" } else { "covered" },
                format!("{}: {state}", names.join(", ")),
            );
        }
        for TableReport { name, state, first_block, last_block, lag, error } in &self.tables {
            let covered = first_block
                .zip(*last_block)
                .map(|(first, last)| format!(", blocks {first} to {last}"));
            line("derived", format!("{name}: {state}{}, lag {lag}", covered.unwrap_or_default()));
            error.iter().for_each(|error| line("", error.clone()));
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
