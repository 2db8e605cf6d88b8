//! The testkit's node in a process of its own, told what to do a line at a time.

use std::{mem::take, process::Stdio, sync::Arc, time::Duration};

use prism_testkit::{Effect, Fault, SimBlock, SimChain, SimNode, Traffic};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::{Error, Result};

/// As on Ethereum.
const FINALITY_LAG: u64 = 64;
/// The deepest that finality allows.
pub(crate) const REORG_DEPTH: u64 = FINALITY_LAG;

/// Renders every reply first, and then serves until standard input ends.
pub(crate) async fn serve(blocks: u64) -> Result {
    let mut chain = SimChain::new(1);
    (chain.traffic, chain.has_traces) = (Traffic::Mainnet, true);
    chain.mine(blocks);
    let all = chain.blocks().to_vec();
    let node = SimNode::start(chain).await?;
    println!("{} {}", node.url(), node.ws_url());
    let mut other_branch = Vec::new();
    for line in std::io::stdin().lines() {
        let line = line?;
        let (order, number) = line.split_once(' ').unwrap_or((&line, ""));
        let number = number.parse().unwrap_or_default();
        match order {
            "head" => node.update(|chain| {
                let is_kept = |block: &&Arc<SimBlock>| {
                    block.number <= number && block.hash == all[block.number as usize].hash
                };
                let kept = chain.blocks().iter().rfind(is_kept).map_or(0, |block| block.number);
                chain.fork(chain.head().number - kept);
                chain.restore(all[kept as usize + 1..=number as usize].to_vec());
                chain.finalized = Some(number.saturating_sub(FINALITY_LAG));
            }),
            "branch" => {
                let mut chain = SimChain::clone(&node.chain());
                chain.reorg(REORG_DEPTH, REORG_DEPTH + 1);
                other_branch = chain.fork(REORG_DEPTH + 1);
            }
            "switch" => drop(node.update(|chain| chain.restore(take(&mut other_branch)))),
            "delay" if number == 0 => node.heal(),
            "delay" => node.inject(Fault::always(Effect::Delay(Duration::from_millis(number)))),
            _ => {}
        }
        println!("{}", node.requests());
    }
    Ok(())
}

pub(crate) struct Node {
    pub url: String,
    pub ws_url: String,
    orders: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

fn gone() -> Error {
    Error::Failed("the node has stopped".into())
}

impl Node {
    pub(crate) async fn start(blocks: u64) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--prism", "-", "--serve", &blocks.to_string()]);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (orders, replies) = process.stdin.take().zip(process.stdout.take()).ok_or_else(gone)?;
        let mut replies = BufReader::new(replies).lines();
        let urls = replies.next_line().await?.ok_or_else(gone)?;
        let (url, ws_url) = urls.split_once(' ').ok_or_else(gone)?;
        Ok(Self { url: url.into(), ws_url: ws_url.into(), orders, replies, _process: process })
    }

    /// Makes `number` the head, and announces it.
    pub(crate) async fn set_head(&mut self, number: u64) -> Result {
        self.order(&format!("head {number}")).await.map(drop)
    }

    /// Renders a rival to the newest blocks, longer by one, and keeps it aside.
    pub(crate) async fn mine_branch(&mut self) -> Result {
        self.order("branch").await.map(drop)
    }

    /// Replaces the newest blocks with the branch that is aside.
    pub(crate) async fn switch_branch(&mut self) -> Result {
        self.order("switch").await.map(drop)
    }

    pub(crate) async fn set_delay(&mut self, milliseconds: u64) -> Result {
        self.order(&format!("delay {milliseconds}")).await.map(drop)
    }

    /// How many HTTP requests it has had.
    pub(crate) async fn requests(&mut self) -> Result<u64> {
        self.order("count").await
    }

    async fn order(&mut self, line: &str) -> Result<u64> {
        self.orders.write_all(format!("{line}\n").as_bytes()).await?;
        self.replies.next_line().await?.and_then(|reply| reply.parse().ok()).ok_or_else(gone)
    }
}
