//! What a derived table of balances costs.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    Error, Result,
    rig::{self, Rig, quantile},
};

pub(crate) const BALANCES: &str = "tables:
  - name: balances
    query: |
      SELECT chain_id, block_number, token_address, to_address AS holder, amount FROM token_transfers WHERE standard = 'erc20'
      UNION ALL
      SELECT chain_id, block_number, token_address, from_address, -amount FROM token_transfers WHERE standard = 'erc20'
    key: [token_address, holder]
    columns: { balance: sum(amount), moves: count(*), last_moved: max(block_number) }
    indexes: [[token_address, balance]]";
const SAMPLES: u64 = 100;
const REORG_DEPTH: u64 = 16;

pub(crate) async fn measure(rig: &mut Rig, blocks: u64, runs: usize) -> Result {
    let (mut times, mut shares) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        rig.reset().await?;
        let without = rig.index(blocks, "", "").await?.seconds;
        rig.reset().await?;
        let with = rig.index(blocks, "", BALANCES).await?.seconds;
        times.push(with);
        shares.push(100.0 * without / with);
    }
    let size = |pattern| {
        format!(
            "SELECT div(sum(pg_total_relation_size(oid)), 1000 * {blocks}) FROM pg_class WHERE relkind = 'r' AND relname ~ '{pattern}'"
        )
    };
    let [lowest, share, highest] = [0.0, 0.5, 1.0].map(|at| quantile(shares.clone(), at));
    println!(
        "with balances: {:.2} s, {share:.0}% of the rate without ({lowest:.0} to {highest:.0}); {} kB a block of rows, and {} kB of journal",
        quantile(times, 0.5),
        rig.query("prism", &size("^balances.[0-9]+$")).await?,
        rig.query("prism", &size("^balances.*journal$")).await?,
    );
    for stored in [blocks / 10, blocks] {
        rig.reset().await?;
        rig.index(stored + SAMPLES, "", "").await?;
        let without = roll_back(rig, stored).await?;
        rig.reset().await?;
        rig.index(stored, "", BALANCES).await?;
        let rows = rig.query("prism", "SELECT count(*) FROM derived.balances").await?;
        let (delays, with) = (follow(rig, stored).await?, roll_back(rig, stored).await?);
        let [p50, p99] = [0.5, 0.99].map(|at| quantile(delays.clone(), at));
        println!(
            "on {rows} balances: a block is derived p50 {p50:.0} ms, p99 {p99:.0} ms after it is stored; {REORG_DEPTH} blocks roll back in {with:.0} ms, and in {without:.0} ms with no balances"
        );
    }
    Ok(())
}

/// The median milliseconds of the rollbacks that lead most of the way back to `stored`.
async fn roll_back(rig: &Rig, stored: u64) -> Result<f64> {
    let mut times = Vec::new();
    for kept in (1..=SAMPLES / REORG_DEPTH).map(|count| stored + SAMPLES - count * REORG_DEPTH) {
        let rollback = rig.prism(&format!("rollback --network bench --to {kept} --yes"));
        times.push(rig::measure(rollback).await?.seconds * 1e3);
    }
    Ok(quantile(times, 0.5))
}

/// The milliseconds from each new block's commit to that of its balances.
async fn follow(rig: &mut Rig, stored: u64) -> Result<Vec<f64>> {
    rig.configure(&format!("ws: {}, read_tokens: false", rig.node.ws_url), BALANCES)?;
    let (_prism, mut delays) = (rig.prism("run").spawn()?, Vec::new());
    sleep(Duration::from_secs(2)).await;
    for number in stored + 1..=stored + SAMPLES {
        rig.node.set_head(number).await?;
        let delay = format!(
            "SELECT 1000 * extract(epoch FROM pg_xact_commit_timestamp(d.xmin) - pg_xact_commit_timestamp(b.xmin))
             FROM derived_builds d, blocks b WHERE block_number = {number} AND next_block > {number}"
        );
        let mut found = None;
        for _ in 0..100 {
            sleep(Duration::from_millis(120)).await;
            found = rig.query("prism", &delay).await?.parse::<f64>().ok();
            if found.is_some() {
                break;
            }
        }
        delays.push(found.ok_or_else(|| Error::Failed("the balances did not follow".into()))?);
    }
    Ok(delays)
}
