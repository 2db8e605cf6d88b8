//! `prism export` beside cryo, and the size of a database that is pruned.

use std::{fs, path::Path, process::Stdio, time::Duration};

use tokio::{process::Command, time::sleep};

use crate::{
    Error, Result,
    rig::{Cost, Rig, measure, quantile},
};

const BLOCKS_PER_FILE: u64 = 250;
/// Nothing of the node's last blocks is final.
const UNFINAL: u64 = 64;
/// cryo's own build for Python runs the same code as its command.
const CRYO: &str = "import cryo, sys
rpc, out, blocks, size = sys.argv[1:]
cryo.freeze(['blocks', 'transactions', 'logs'], blocks=[f'0:{blocks}'], rpc=rpc, output_dir=out, chunk_size=int(size), verbose=False)";

fn bytes_in(folder: &Path) -> Result<u64> {
    let size = |entry: std::io::Result<fs::DirEntry>| match entry?.path() {
        path if path.is_dir() => bytes_in(&path),
        path => Ok(path.metadata()?.len()),
    };
    fs::read_dir(folder)?.map(size).sum()
}

pub(crate) async fn export(rig: &mut Rig, python: &Path, blocks: u64, runs: usize) -> Result {
    rig.node.set_head(blocks + UNFINAL).await?;
    rig.configure("index: [transactions, logs]", "")?;
    let (mut ours, mut theirs, mut sizes) = (Vec::new(), Vec::new(), [0, 0]);
    for _ in 0..runs {
        let outs = [tempfile::tempdir()?, tempfile::tempdir()?];
        let mut prism = rig.prism(&format!(
            "export --from 0 --to {} --blocks-per-file {BLOCKS_PER_FILE}",
            blocks - 1
        ));
        prism.arg("--out").arg(outs[0].path());
        ours.push(measure(prism).await?);
        let mut cryo = Command::new(python);
        cryo.args(["-c", CRYO, &rig.node.url]).arg(outs[1].path()).stdout(Stdio::null());
        cryo.args([blocks, BLOCKS_PER_FILE].map(|number| number.to_string()));
        theirs.push(measure(cryo).await?);
        sizes = [bytes_in(outs[0].path())?, bytes_in(outs[1].path())?];
        // It ends well even if its requests fail.
        let files = fs::read_dir(&outs[1])?.flatten().filter(|it| it.path().is_file()).count();
        if files as u64 != 3 * blocks.div_ceil(BLOCKS_PER_FILE) {
            return Err(Error::Failed(format!("cryo wrote only {files} files")));
        }
    }
    for ((name, costs), size) in [("prism export", &ours), ("cryo", &theirs)].into_iter().zip(sizes)
    {
        let each = |value: fn(&Cost) -> f64| Vec::from_iter(costs.iter().map(value));
        let (seconds, peak) =
            (quantile(each(|it| it.seconds), 0.5), quantile(each(|it| it.peak_megabytes), 1.0));
        let (rate, size) = (blocks as f64 / seconds, size / blocks / 1_000);
        println!(
            "{name}: {seconds:.2} s, {rate:.0} blocks/s, peak {peak:.0} MB, {size} kB a block"
        );
    }
    let ratios = Vec::from_iter(ours.iter().zip(&theirs).map(|(a, b)| b.seconds / a.seconds));
    let [lowest, ratio, highest] = [0.0, 0.5, 1.0].map(|at| quantile(ratios.clone(), at));
    println!("prism export has {ratio:.2} times cryo's rate ({lowest:.2} to {highest:.2})");
    Ok(())
}

/// A tenth of `blocks` is kept, and the head moves by a quarter of that at a time.
pub(crate) async fn retention(rig: &mut Rig, blocks: u64) -> Result {
    let (kept, mut sizes) = (blocks / 10, Vec::new());
    rig.reset().await?;
    rig.node.set_head(1).await?;
    rig.configure(&format!("retain: {kept}, poll_interval_ms: 100, read_tokens: false"), "")?;
    let _prism = rig.prism("run").spawn()?;
    for head in (1..=40).map(|quarter| quarter * kept / 4) {
        rig.node.set_head(head).await?;
        let due = head.saturating_sub((kept * 3 / 2).max(UNFINAL + kept / 2));
        let is_level = format!("SELECT tip_block = {head} AND swept_before >= {due} FROM networks");
        let mut attempts = 0..600;
        while rig.query("prism", &is_level).await? != "t" {
            attempts.next().ok_or_else(|| Error::Failed("pruning did not keep up".into()))?;
            sleep(Duration::from_millis(100)).await;
        }
        if head % kept == 0 {
            let size = "SELECT pg_database_size('prism') / 1000000 || ' (' || pg_total_relation_size('accounts') / 1000000 || ')'";
            sizes.push(rig.query("prism", size).await?);
        }
    }
    println!(
        "with retain: {kept}, MB after each {kept} blocks (of them `accounts`): {}",
        sizes.join(", ")
    );
    Ok(())
}
