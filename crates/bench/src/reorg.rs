//! A deep reorg under a running prism.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use crate::{
    Error, Result,
    node::REORG_DEPTH,
    rig::{Rig, quantile},
};

/// Longer than a reorg and its blocks take, so that looking doesn't slow them.
const LOOK_EVERY: Duration = Duration::from_secs(3);

/// When the rows that `selection` finds were committed, in seconds since 1970.
async fn committed(rig: &Rig, selection: &str) -> Result<f64> {
    let query = format!("SELECT extract(epoch FROM pg_xact_commit_timestamp(xmin)) {selection}");
    for _ in 0..20 {
        if let Ok(seconds) = rig.query("prism", &query).await?.parse() {
            return Ok(seconds);
        }
        sleep(LOOK_EVERY).await;
    }
    Err(Error::Failed("prism did not follow the node".into()))
}

/// Returns when it was committed.
pub(crate) async fn await_block(rig: &Rig, number: u64) -> Result<f64> {
    committed(rig, &format!("FROM blocks WHERE block_number = {number}")).await
}

/// Has a running prism that is at `head` go through reorgs. Returns the seconds until each was
/// committed, and those from there until its branch was stored.
pub(crate) async fn cause(rig: &mut Rig, head: u64, runs: usize) -> Result<(Vec<f64>, Vec<f64>)> {
    let (mut undone, mut redone) = (Vec::new(), Vec::new());
    for epoch in 1..=runs as u64 {
        rig.node.mine_branch().await?;
        let switched = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        rig.node.switch_branch().await?;
        sleep(LOOK_EVERY).await;
        let reorg = format!("FROM reorgs WHERE epoch = {epoch} AND depth = {REORG_DEPTH}");
        let rolled_back = committed(rig, &reorg).await?;
        undone.push(rolled_back - switched);
        redone.push(await_block(rig, head + epoch).await? - rolled_back);
    }
    Ok((undone, redone))
}

/// On a database that holds `stored` blocks.
pub(crate) async fn measure(rig: &mut Rig, stored: u64, runs: usize) -> Result {
    let head = stored + REORG_DEPTH;
    rig.configure(&format!("ws: {}, read_tokens: false", rig.node.ws_url), "")?;
    rig.node.set_head(head).await?;
    let _prism = rig.prism("run").spawn()?;
    await_block(rig, head).await?;

    let (undone, redone) = cause(rig, head, runs).await?;
    let ratios = Vec::from_iter(undone.iter().zip(&redone).map(|(undo, redo)| undo / redo));
    let [lowest, ratio, highest] = [0.0, 0.5, 1.0].map(|at| quantile(ratios.clone(), at));
    let [undone, redone] = [undone, redone].map(|seconds| quantile(seconds, 0.5) * 1e3);
    println!(
        "a reorg of {REORG_DEPTH} blocks: committed after {undone:.0} ms, its blocks {redone:.0} ms later; ratio {ratio:.2} ({lowest:.2} to {highest:.2})"
    );
    Ok(())
}
