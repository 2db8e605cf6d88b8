use std::{ops::Range, path::Path};

use prism_domain::{
    BlockNumber, ChainId,
    internal::{BlockSet, BlocksPerFile, IndexSettings, table_ranges},
};
use prism_engine::{ChainFiles, ExportJob};

use super::{
    chosen_networks, rpc_flag,
    run::{identify, name_for},
};
use crate::{
    Prism,
    cli::{ExportArgs, Project},
    config::{Config, Network},
    display::job_progress,
    error::Error,
    terminal::Terminal,
};

pub(super) async fn run(args: ExportArgs, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let project = Project { config: args.config.clone(), database_url: None };
    let has_config = project.has_config() || args.rpc.is_empty() || args.network.is_some();
    let config = if has_config {
        project.config_with_rpc_hint(prism)?
    } else {
        Config::empty(Path::new(""))
    };
    let (lake, from) = (config.lake_at(&args.out)?, args.from.0);
    let configured = config.exports.iter().find(|it| it.lake.place() == lake.place());
    let size =
        args.blocks_per_file.map(|it| it.0).or(configured.map(|it| it.target.blocks_per_file));
    let size = size.unwrap_or_default();
    let asked = whole_files(from..args.to.map_or(u64::MAX, |to| to.0 + 1), size)?;
    let network = network(&args, &config).await?;
    let start = network.start_block.number().filter(|start| *start <= from);
    let tables = table_ranges(&network.index, &network.contracts, start.unwrap_or(0), size);
    if tables.is_empty() {
        return Err(Error::Usage(format!(
            "`{}` has no table to export; give --index",
            network.name
        )));
    }

    let files =
        ChainFiles::open(&network, start, prism.source_for(&network)?, lake.clone()).await?;
    let last_final = files.last_final();
    let blocks = asked.start..asked.end.min(size.round_down(last_final + 1));
    let tables =
        tables.into_iter().map(|(table, range)| (table, BlockSet::from(range).within(&blocks)));
    let job = ExportJob::plan(files, &*lake, tables.collect(), size, args.shard).await?;
    let (skipped, mut on_progress) =
        (job.skipped, job_progress(&network.name, job.blocks(), terminal));
    let written = job.run(&mut on_progress).await?;
    drop(on_progress);
    if !blocks.is_empty() {
        let (first, last) = (blocks.start, blocks.end - 1);
        terminal.say(format_args!(
            "blocks {first} to {last}: files written: {written}, already there: {skipped}"
        ));
    }
    match blocks.is_empty() || (args.to.is_some() && blocks.end < asked.end) {
        true => Err(Error::Failed(format!(
            "the last final block is {last_final}, so the files of {size} blocks from block {} on have to wait",
            blocks.end.max(asked.start)
        ))),
        false => Ok(()),
    }
}

/// Warns of the blocks at either end that fill no file.
fn whole_files(
    blocks: Range<BlockNumber>,
    size: BlocksPerFile,
) -> Result<Range<BlockNumber>, Error> {
    let (whole, wider) = (size.inside(blocks.clone()), size.around(blocks.clone()));
    if blocks.is_empty() {
        return Err(Error::Usage("--to is below --from".into()));
    }
    if whole.is_empty() {
        return Err(Error::Usage(format!(
            "a file has {size} blocks and starts at a multiple of that, so none fits; \
             give --from {} --to {}, or another --blocks-per-file",
            wider.start,
            wider.end - 1
        )));
    }
    for rest in [blocks.start..whole.start, whole.end..blocks.end] {
        if !rest.is_empty() && rest.end < u64::MAX {
            tracing::warn!(
                "blocks {} to {} fill no file of {size}, and are left out",
                rest.start,
                rest.end - 1
            );
        }
    }
    Ok(whole)
}

/// The config's, with what the flags change of it.
async fn network(args: &ExportArgs, config: &Config) -> Result<Network, Error> {
    let (mut candidates, rpc) =
        (chosen_networks(config, args.network.as_ref())?, rpc_flag(&args.rpc)?);
    let (mut chain_id, names) =
        (None::<ChainId>, Vec::from_iter(candidates.iter().map(|it| it.name.as_str())));
    if candidates.len() != 1 && !args.rpc.is_empty() {
        chain_id = Some(identify(&rpc).await?);
        candidates.retain(|it| it.chain_id == chain_id);
    }
    let mut network = match (&candidates[..], chain_id) {
        ([only], _) => (*only).clone(),
        (_, Some(chain_id)) if names.is_empty() => Network::new(name_for(chain_id)?, rpc.clone()),
        _ => return Err(Error::Usage(format!("give --network, as one of {}", names.join(", ")))),
    };
    if !args.rpc.is_empty() {
        network.rpc.endpoints = rpc.endpoints;
    }
    network.rpc.skip_checks.extend(&args.skip_checks);
    if !args.index.is_empty() {
        let entries = Vec::from_iter(args.index.iter().map(|entry| entry.0));
        network.index = IndexSettings::new(&entries, network.index.large_transfer_threshold);
    }
    Ok(network)
}
