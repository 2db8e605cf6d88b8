//! What networks cost while their chains stand still.

use std::{fs, time::Duration};

use prism_testkit::{SimChain, SimNode};
use tokio::time::sleep;

use crate::{Error, Result, rig::Rig};

const NETWORKS: u64 = 50;
const HEAD: u64 = 100;
const SECONDS: u64 = 60;
/// The unit of times in `/proc`.
const TICKS_PER_SECOND: u64 = 100;

/// The processor time of a process and of its children, living or not.
fn ticks(pid: &str) -> u64 {
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let stat = read("stat");
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let own: u64 = after_name.split(' ').skip(11).take(4).flat_map(str::parse::<u64>).sum();
    own + read(&format!("task/{pid}/children")).split_whitespace().map(ticks).sum::<u64>()
}

pub(crate) async fn measure(rig: &Rig) -> Result {
    let (mut nodes, mut networks) = (Vec::new(), Vec::new());
    for chain_id in 1_000..1_000 + NETWORKS {
        let mut chain = SimChain::new(chain_id);
        chain.mine(HEAD);
        (chain.chain_id, chain.finalized) = (chain_id, Some(HEAD / 2));
        let node = SimNode::start(chain).await?;
        networks.push(format!("{{ name: chain{chain_id}, rpc: {} }}", node.url()));
        nodes.push(node);
    }
    rig.reset().await?;
    rig.write_config(&format!("networks: [{}]", networks.join(", ")))?;
    let prism = rig.prism("run").env("RUST_LOG", "error").spawn()?;
    // Long enough for the work that follows the first blocks, such as building indexes.
    sleep(Duration::from_secs(SECONDS / 2)).await;
    let following = format!("SELECT count(*) FROM networks WHERE tip_block = {HEAD}");
    if rig.query("prism", &following).await? != NETWORKS.to_string() {
        return Err(Error::Failed("prism does not follow every network".into()));
    }

    let pids = [prism.id().unwrap_or_default().to_string(), rig.postgres_pid()?];
    let spent = || pids.each_ref().map(|pid| ticks(pid));
    let requests = || nodes.iter().map(SimNode::requests).sum::<usize>();
    let (before, requests_before) = (spent(), requests());
    sleep(Duration::from_secs(SECONDS)).await;
    let (after, requests) = (spent(), requests() - requests_before);
    let [own, postgres] = [0, 1].map(|process| {
        after[process].saturating_sub(before[process]) as f64 / (TICKS_PER_SECOND * SECONDS) as f64
    });
    println!(
        "{NETWORKS} idle networks: prism takes {own:.3} of a core, and PostgreSQL {postgres:.3}; {:.1} requests a second",
        requests as f64 / SECONDS as f64
    );
    Ok(())
}
