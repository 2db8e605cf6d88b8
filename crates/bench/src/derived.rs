//! What a derived table of balances costs.

use std::time::Duration;

use tokio::{process::Child, time::sleep};

use crate::{
    Error, Result,
    node::REORG_DEPTH,
    reorg,
    rig::{Rig, quantile},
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
const SAMPLES: u64 = 90;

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
        "with balances: {:.2} s, {share:.1}% of the rate without ({lowest:.0} to {highest:.0}); {} kB a block of rows, and {} kB of journal",
        quantile(times, 0.5),
        rig.query("prism", &size("^balances.[0-9]+$")).await?,
        rig.query("prism", &size("^balances.*journal$")).await?,
    );
    let [short, long] = [blocks / 10, blocks].map(|head| head.max(SAMPLES + 1));
    for head in [short, long] {
        let prism = start(rig, head - SAMPLES, BALANCES).await?;
        println!("at block {head}, {}", costs(rig, head, runs).await?);
        drop(prism);
        let _prism = start(rig, head - SAMPLES, "").await?;
        rig.node.set_head(head).await?;
        reorg::await_block(rig, head).await?;
        println!("at block {head}, on no balances: {}", reorganize(rig, head, runs).await?);
    }
    // On the longer chain, a reorg has more to restore: more of its holders had a balance before.
    let _prism = start(rig, short - SAMPLES, BALANCES).await?;
    let strangers = format!(
        "INSERT INTO derived.balances
         SELECT chain_id, token_address, substr(sha256(holder || int8send(n)), 1, 20), balance + n, moves, last_moved
         FROM derived.balances, generate_series(1, {}) n",
        9 * short / (short - SAMPLES),
    );
    rig.query("prism", &strangers).await?;
    println!("at block {short}, with strangers added, {}", costs(rig, short, runs).await?);
    Ok(())
}

/// Words what the blocks up to `head` cost, and then reorgs.
async fn costs(rig: &mut Rig, head: u64, runs: usize) -> Result<String> {
    let delays = follow(rig, head - SAMPLES).await?;
    let [p50, p99] = [0.5, 0.99].map(|at| quantile(delays.clone(), at));
    let rows = rig.query("prism", "SELECT count(*) FROM derived.balances").await?;
    Ok(format!(
        "on {rows} balances: a block is derived p50 {p50:.0} ms, p99 {p99:.0} ms after it is stored; {}",
        reorganize(rig, head, runs).await?
    ))
}

/// A prism that follows the node, on a new database that holds `stored` blocks.
async fn start(rig: &mut Rig, stored: u64, tables: &str) -> Result<Child> {
    rig.reset().await?;
    rig.index(stored, "", tables).await?;
    rig.configure(&format!("ws: {}, read_tokens: false", rig.node.ws_url), tables)?;
    Ok(rig.prism("run").spawn()?)
}

/// Words how long reorgs take to commit.
async fn reorganize(rig: &mut Rig, head: u64, runs: usize) -> Result<String> {
    let (undone, _) = reorg::cause(rig, head, runs).await?;
    let [lowest, median, highest] = [0.0, 0.5, 1.0].map(|at| quantile(undone.clone(), at) * 1e3);
    Ok(format!(
        "a reorg of {REORG_DEPTH} blocks takes {median:.0} ms ({lowest:.0} to {highest:.0})"
    ))
}

/// The milliseconds from each new block's commit to that of its balances.
async fn follow(rig: &mut Rig, stored: u64) -> Result<Vec<f64>> {
    let mut delays = Vec::new();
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
