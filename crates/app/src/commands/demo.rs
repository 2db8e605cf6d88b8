//! The real pipeline, against a simulated node in the same process.

use std::time::{Duration, SystemTime};

use prism_domain::{BlockNumber, internal::NetworkRegistry};
use prism_engine::{Audit, Progress};
use prism_testkit::{SimChain, SimNode};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::stored_network;
use crate::{
    Prism,
    cli::DemoArgs,
    config::Config,
    error::Error,
    service::Service,
    storage::{Storage, temporary_home},
    terminal::Terminal,
};

const BLOCK_TIME: Duration = Duration::from_millis(700);
/// About how long a demo with an end block spends on mining.
const SHOW_TIME: Duration = Duration::from_secs(4);
const BLOCKS_BETWEEN_REORGS: u64 = 9;
const FINALITY_LAG: u64 = 12;

pub(super) async fn run(
    args: DemoArgs,
    prism: &Prism,
    terminal: &Terminal,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let folder = temporary_home("prism-demo-")?;
    let node = SimNode::start(SimChain::new(2026)).await?;
    node.update(|chain| chain.mine(1));
    let end_block = args.blocks.map(|end| end.to_string()).unwrap_or_default();
    // The simulated node runs no contracts, so its tokens can't be asked for their names.
    let yaml = format!(
        "networks: {{ name: demo, rpc: {}, ws: {}, read_tokens: false, start_block: 1, end_block: '{end_block}' }}",
        node.url(),
        node.ws_url()
    );
    let mut config = Config::parse(&yaml, folder.path(), &Default::default(), &prism.sink_types)
        .map_err(|mistake| Error::Failed(mistake.message))?;
    config.listen_as_the_environment_says()?;
    if args.database_url.is_some() {
        config.database_url = Config::without_file(args.database_url.as_deref())?.database_url;
        config.schema =
            format!("demo_{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis());
        tracing::info!("the demo's tables are in schema {}", config.schema);
    }

    let storage = Storage::prepare(&config).await?;
    let outcome = show(prism, &config, &storage, &node, terminal, stop).await;
    if let Some(server) = storage.private {
        server.destroy();
    }
    outcome
}

async fn show(
    prism: &Prism,
    config: &Config,
    storage: &Storage,
    node: &SimNode,
    terminal: &Terminal,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let (service, end) =
        (Service::new(prism, config.clone(), storage, terminal)?, config.networks[0].end_block);
    let progress = service.progress().swap_remove(0);
    let mining = async {
        mine(node, progress, end).await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = service.run(stop.cancelled(), futures_util::stream::empty()) => outcome?,
        () = mining => {}
    }
    let Some(end) = end.filter(|_| !stop.is_cancelled()) else { return Ok(()) };

    let network = &config.networks[0];
    let stored = stored_network(&storage.database, &network.name).await?;
    let store = storage.database.chain(stored.spec.chain_id);
    let (source, on_progress) = (prism.source_for(network)?, &mut |_, _: &_| ());
    let audit = Audit { network: &stored, source, store: &store, on_progress };
    match audit.run(1..=end, &[]).await?.len() {
        0 => terminal.say(format_args!(
            "blocks stored: {end}; reorgs repaired: {}; the tables equal the chain",
            stored.position.epoch
        )),
        differing => {
            return Err(Error::Failed(format!("blocks that differ from the chain: {differing}")));
        }
    }
    Ok(())
}

/// Mines up to `end`, replacing the newest blocks now and then, once prism has stored them.
async fn mine(node: &SimNode, mut progress: watch::Receiver<Progress>, end: Option<BlockNumber>) {
    let block_time = end.map_or(BLOCK_TIME, |end| (SHOW_TIME / end as u32).min(BLOCK_TIME));
    let spacing = end.map_or(BLOCKS_BETWEEN_REORGS, |end| {
        BLOCKS_BETWEEN_REORGS.max(end / 10).min(end / 2).max(1)
    });
    for height in 1..end.unwrap_or(u64::MAX) {
        let depth =
            if height % spacing == 0 { (1 + (height / spacing + 1) % 3).min(height) } else { 0 };
        if depth > 0 {
            let head = node.chain().head().hash;
            let _ = progress
                .wait_for(|now| {
                    now.position.and_then(|at| at.tip).is_some_and(|tip| tip.hash == head)
                })
                .await;
        }
        tokio::time::sleep(block_time).await;
        if depth > 0 {
            tracing::info!(
                "the simulated chain replaces its blocks from {} on",
                height - depth + 1
            );
        }
        node.update(|chain| {
            chain.reorg(depth, depth + 1);
            chain.finalized = Some(height.saturating_sub(FINALITY_LAG));
        });
    }
}
