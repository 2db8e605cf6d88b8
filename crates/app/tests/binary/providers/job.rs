//! A backfill and a reorg through a provider, on default settings, and the fewest calls for them.

use std::{ops::RangeInclusive, time::Duration};

use prism_domain::Address;
use prism_testkit::{SimBlock, SimChain, SimEvent, SimNode, Tables, Traffic};

use crate::expected_events::{Kind, TRANSFER};
use crate::{
    project::Project,
    support::{
        DEFAULT_TABLES, TestDatabase,
        provider::{BLOCK_RECEIPTS, LOGS, ONE_RECEIPT, Plan, Provider},
    },
};

/// prism may make this many times the fewest calls, and this many more to find the limits.
const MULTIPLE: u64 = 5;
const ALLOWANCE: u64 = 100;
/// With no blocks to store, the headers of these two stretches still prove what is final.
const WINDOW: u64 = 256;
const UNFINALIZED: u64 = 20;
/// Only a run that is stuck takes this long.
const DEADLINE: Duration = Duration::from_secs(240);

#[derive(Debug, Clone, Copy)]
pub(super) enum Job {
    WholeBlocks,
    /// The events of a contract with this many addresses, and no blocks.
    Listed(u64),
    /// Likewise, of any address.
    Anyone,
    /// Likewise, of a factory's children.
    Children,
}

impl Job {
    fn kind(self) -> Option<Kind> {
        match self {
            Self::WholeBlocks => None,
            Self::Listed(_) => Some(Kind::Coin),
            Self::Anyone => Some(Kind::Any),
            Self::Children => Some(Kind::Pool),
        }
    }

    /// The config, with these further keys for the network.
    pub(super) fn config(self, url: &str, settings: &str) -> String {
        let network = format!("name: test, rpc: {url}, start_block: 0, {settings}");
        let contract = match (self, self.kind()) {
            (_, None) => return format!("networks: {{ {network} }}"),
            (Self::Listed(count), _) => {
                // Only token 0 emits anything. Two more events make topics a dimension too.
                let all = (1..count).map(|at| Traffic::account(1_000 + at));
                let all = all.chain([Traffic::token(0)]).map(|it| it.to_string());
                let addresses = all.collect::<Vec<_>>().join(", ");
                let events = format!("[{TRANSFER}, 'event Ping()', 'event Pong()']");
                format!("{{ name: Coin, address: [{addresses}], events: {events} }}")
            }
            (_, Some(kind)) => kind.config(""),
        };
        format!("networks: {{ index: [], {network} }}\ncontracts: [{contract}]")
    }

    /// With full knowledge of the limits and no bad luck; `None` if no requests would do.
    pub(super) fn fewest_calls(self, plan: &Plan, blocks: &[&SimBlock]) -> Option<u64> {
        let whole = |block: &SimBlock| match plan.has(BLOCK_RECEIPTS) {
            true => Some(2),
            false => plan.has(ONE_RECEIPT).then_some(1 + block.transactions.len() as u64),
        };
        let all_whole = blocks.iter().map(|block| whole(block)).sum::<Option<u64>>();
        let pieces = |count: u64, limit: Option<(usize, _)>| {
            count.div_ceil(limit.map_or(1_000, |(most, _)| most as u64))
        };
        let by_filter = |pieces: u64, is_ours: &dyn Fn(Address) -> bool| {
            ranges(plan, blocks, pieces, is_ours, &whole).filter(|_| plan.has(LOGS))
        };
        let by_topic = |topics| {
            let pieces = pieces(topics, plan.topics_in_a_filter);
            by_filter(pieces, &|_| true).filter(|_| plan.demands_an_address.is_none())
        };
        let by_address = |addresses, topics, is_ours: &dyn Fn(Address) -> bool| {
            let addresses = pieces(addresses, plan.addresses_in_a_filter);
            by_filter(addresses * pieces(topics, plan.topics_in_a_filter), is_ours)
        };
        let by_logs = match self {
            Self::WholeBlocks => return all_whole,
            Self::Anyone => [by_topic(1), None],
            Self::Listed(count) => {
                [by_topic(3), by_address(count, 3, &|it| it == Traffic::token(0))]
            }
            Self::Children => {
                let announcements = by_address(1, 1, &|_| false)?;
                [by_topic(1), by_address(4, 1, &|_| true)].map(|it| Some(it? + announcements))
            }
        };
        let headers = (blocks.len() as u64).min(WINDOW + UNFINALIZED);
        by_logs.into_iter().flatten().map(|calls| calls + headers).chain(all_whole).min()
    }
}

/// The calls for `blocks` in ranges as long as `plan` allows, at `pieces` calls each. A block with
/// too many logs is read whole.
fn ranges(
    plan: &Plan,
    blocks: &[&SimBlock],
    pieces: u64,
    is_ours: &dyn Fn(Address) -> bool,
    whole: &dyn Fn(&SimBlock) -> Option<u64>,
) -> Option<u64> {
    let most_blocks = plan.blocks_in_a_range.map_or(u64::MAX, |(most, _)| most);
    let most_logs = plan.logs_in_an_answer.map_or(usize::MAX, |(most, _)| most);
    let most_logs = most_logs.min(plan.cuts_off_logs_at.unwrap_or(usize::MAX));
    let (mut calls, mut range) = (0, None);
    for block in blocks {
        let events = block.transactions.iter().flat_map(|tx| &tx.events);
        let logs = events.filter(|event| match event {
            SimEvent::Erc20 { token, .. } | SimEvent::Erc721 { token, .. } => is_ours(*token),
            _ => false,
        });
        let logs = logs.count();
        match &mut range {
            _ if logs > most_logs => (calls, range) = (calls + whole(block)?, None),
            Some((length, sum)) if *length < most_blocks && *sum + logs <= most_logs => {
                (*length, *sum) = (*length + 1, *sum + logs);
            }
            _ => (calls, range) = (calls + pieces, Some((1, logs))),
        }
    }
    Some(calls)
}

pub(super) fn chain(seed: u64, length: u64) -> SimChain {
    let mut chain = SimChain::new(seed);
    chain.mine(length);
    chain.finalized = Some(length.saturating_sub(UNFINALIZED));
    chain
}

pub(super) fn blocks(chain: &SimChain, range: RangeInclusive<u64>) -> Vec<&SimBlock> {
    range.map(|number| &**chain.block(number).unwrap()).collect()
}

/// Indexes `chain`, and then a reorg of `depth` blocks, and fails unless the tables equal the chain
/// after few enough calls.
pub(super) async fn gets_there(job: Job, plan: Plan, chain: SimChain, depth: u64, name: &str) {
    let (db, node) = (TestDatabase::new().await, SimNode::start(chain).await.unwrap());
    let provider = Provider::start(node.url(), plan.clone(), depth).await;
    let (project, mut fewest, mut first) = (Project::new(&db), 0, 0);
    let case = format!("{name}: {job:?}, {plan:?}");
    for _ in 0..2 {
        let (chain, started) = (node.chain(), std::time::Instant::now());
        let end = chain.head().number;
        fewest += job.fewest_calls(&plan, &blocks(&chain, first..=end)).unwrap();
        project.write("prism.yaml", job.config(&provider.url, &format!("end_block: {end}")));
        let mut prism = project.start("run");
        assert_eq!(prism.exit_code_within(DEADLINE).await, Some(0), "{case}");
        let methods = ["eth_getBlockByNumber", LOGS, BLOCK_RECEIPTS, ONE_RECEIPT];
        let [blocks, logs, receipts, single] = methods.map(|method| node.calls(method).len());
        println!(
            "{} calls of {fewest} at fewest ({blocks} blocks, {logs} logs, {receipts}+{single} receipts), {:.1?}, {case}",
            provider.calls(),
            started.elapsed()
        );
        match job.kind() {
            None => db.assert_holds(&chain, 0, &DEFAULT_TABLES).await,
            Some(kind) => {
                let (mut expected, stored) =
                    (Tables::default(), db.dump(31337, &[kind.table()]).await);
                kind.expect(&chain, 0..=end, &mut expected);
                assert!(!expected.0.is_empty(), "{case}: the chain has no such event");
                assert_eq!(stored.difference_from(&expected), None, "{case}");
            }
        }
        node.update(|chain| chain.reorg(depth, depth + 1));
        first = end + 1 - depth;
    }
    assert_eq!(db.text("SELECT depth FROM reorgs").await, depth.to_string(), "{case}");
    // The search for the fork reads a header for each block that it drops.
    let (calls, fewest) = (provider.calls(), fewest + depth);
    assert!(
        calls <= fewest * MULTIPLE + ALLOWANCE,
        "{calls} calls where {fewest} would do, {case}"
    );
}
