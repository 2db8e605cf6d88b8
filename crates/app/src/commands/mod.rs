//! What each command does.

mod check;
mod completions;
mod demo;
mod drop;
mod export;
mod init;
mod migrate;
mod project;
mod prune;
mod reindex;
mod replay;
mod resend;
mod rollback;
mod run;
mod skip;
mod status;
mod stream_choice;
mod verify;
mod verify_export;

use std::io::{self, IsTerminal};

use futures_util::FutureExt;
use prism_domain::{
    Name,
    internal::{NetworkRegistry, StoredNetwork, suggest},
};
use prism_infra_rpc::RpcConfig;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    Prism,
    cli::{Cli, Command, Project},
    config::{Config, HttpUrl, Network, json_schema},
    error::Error,
    storage::Storage,
    terminal::Terminal,
};

pub(crate) async fn dispatch(cli: Cli, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let reloads = matches!(&cli.command, Command::Run(args) if args.rpc.is_empty());
    let stop = stop_on_signal(reloads)?;
    let open = async |project: &Project| Storage::existing(&project.config_if_any(prism)?).await;
    let interruptible = match cli.command {
        Command::Run(args) => return run::run(args, prism, terminal, &stop).await,
        Command::Demo(args) => return demo::run(args, prism, terminal, &stop).await,
        Command::Init { config } => return init::run(&config, prism, terminal),
        Command::Schema => {
            terminal.say(format_args!("{:#}", json_schema(&prism.sink_types)));
            return Ok(());
        }
        Command::Completions { shell } => {
            completions::run(shell, terminal);
            return Ok(());
        }
        Command::Check(project) => {
            check::run(project.config(prism)?, prism, terminal).boxed_local()
        }
        Command::Status(args) => async move {
            status::run(args.json, &args.project.config_if_any(prism)?, terminal).await
        }
        .boxed_local(),
        Command::Verify(args) => match args.export.clone() {
            Some(export) => verify_export::run(export, args, prism, terminal).boxed_local(),
            None => verify::run(args, prism, terminal).boxed_local(),
        },
        Command::Export(args) => export::run(args, prism, terminal).boxed_local(),
        Command::Prune(args) => prune::run(args, prism, terminal).boxed_local(),
        Command::Rollback(args) => {
            async move { rollback::run(&open(&args.project).await?, args, terminal).await }
                .boxed_local()
        }
        Command::Replay(args) => {
            async move { replay::run(&args.project.config_if_any(prism)?, args, terminal).await }
                .boxed_local()
        }
        Command::Skip(args) => {
            async move { skip::run(&open(&args.project).await?, args, terminal).await }
                .boxed_local()
        }
        Command::Resend(args) => {
            async move { resend::run(&open(&args.project).await?, args, terminal).await }
                .boxed_local()
        }
        Command::Reindex(args) => reindex::run(args, prism, terminal).boxed_local(),
        Command::Drop(args) => {
            async move { drop::run(&open(&args.project).await?, args, terminal).await }
                .boxed_local()
        }
        Command::Migrate(project) => migrate::run(project, prism, terminal).boxed_local(),
    };
    stop.run_until_cancelled(interruptible)
        .await
        .unwrap_or_else(|| Err(Error::Failed("interrupted before it was done".into())))
}

/// Cancelled by SIGTERM, by Ctrl-C or, unless the command `reloads` on that, by SIGHUP.
fn stop_on_signal(reloads: bool) -> Result<CancellationToken, Error> {
    let stop = CancellationToken::new();
    let hangup = Some(SignalKind::hangup()).filter(|hangup| !reloads && !is_ignored(*hangup));
    for kind in [SignalKind::terminate(), SignalKind::interrupt()].into_iter().chain(hangup) {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            stop.cancel();
        });
    }
    Ok(stop)
}

/// Whether prism was started with `kind` ignored, as `nohup` does with a hang-up. Listening for it
/// would undo that.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()) {
        Some(mask) => mask & (1 << (kind.as_raw_value() - 1)) != 0,
        // With no /proc, the best sign is that `nohup` takes standard error off the terminal.
        None => !io::stderr().is_terminal(),
    }
}

fn rpc_flag(urls: &[String]) -> Result<RpcConfig, Error> {
    let endpoints =
        urls.iter().map(|url| url.parse().map(|HttpUrl(url)| url.into())).collect::<Result<_, _>>();
    Ok(RpcConfig::new(endpoints.map_err(|error| Error::Usage(format!("--rpc: {error}")))?))
}

/// Those of `config` that `--network` leaves: the one that it names, or all.
fn chosen_networks<'a>(config: &'a Config, name: Option<&Name>) -> Result<Vec<&'a Network>, Error> {
    let names = Vec::from_iter(config.networks.iter().map(|network| network.name.as_str()));
    if let Some(name) = name.filter(|name| !names.contains(&name.as_str())) {
        let advice = suggest(name.as_str(), &names);
        return Err(Error::Usage(format!("the config has no network `{name}`; {advice}")));
    }
    Ok(config.networks.iter().filter(|it| name.is_none_or(|name| *name == it.name)).collect())
}

async fn stored_network(
    registry: &dyn NetworkRegistry,
    name: &Name,
) -> Result<StoredNetwork, Error> {
    let networks = registry.networks().await?;
    let names: Vec<_> = networks.iter().map(|network| network.spec.name.as_str()).collect();
    let unknown = || {
        Error::Usage(format!("no network `{name}` is stored; {}", suggest(name.as_str(), &names)))
    };
    networks.iter().find(|network| network.spec.name == *name).cloned().ok_or_else(unknown)
}

async fn confirm(terminal: &Terminal, plan: String) -> Result<(), Error> {
    if !io::stdin().is_terminal() {
        return Err(Error::Usage(format!("{plan} Add --yes to go ahead")));
    }
    terminal.say(format_args!("{plan} Go ahead? [y/N]"));
    // A thread that nobody joins, so that Ctrl-C needn't wait for a line.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().lines().next()));
    match answer.await {
        Ok(Some(Ok(line))) if matches!(line.trim().to_lowercase().as_str(), "y" | "yes") => Ok(()),
        _ => Err(Error::Failed("nothing was changed".into())),
    }
}
